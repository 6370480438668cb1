"""`train.quantize_once` on the `torch` backend: a step's passes share one quantization of each weight."""

from typing import Any

import torch
from torch import Tensor

from harness.backends.sharding import Whole
from harness.backends.transforms import compile_whole
from harness.estimate.kept_in_a_step import keeps_transpose
from harness.precision.linear import QuantizedLinear
from harness.precision.narrow_weight import NarrowWeight, StepWeight, narrow_weight
from harness.precision.quantizers import E4M3, Quantized, encoding_scale, per_tensor
from harness.precision.recipe import WEIGHT, Recipe

_MOST_SHAPES = 64  # each is compiled for, and torch would stop at 8


def _layouts(master: Tensor, recipe: Recipe) -> list[Tensor]:
    """Rounded to bf16 first, as the weight that a pass would quantize for itself is."""
    weight = recipe.in_whole_tiles(master.bfloat16())
    return [weight, weight.mT] if keeps_transpose(recipe.scaling, *master.shape[-2:]) else [weight]


def _by_tile(master: Tensor, recipe: Recipe) -> list[tuple[Any, ...]]:
    """In plain tuples, as torch 2.11 cannot give back nested named ones from compiled code."""
    narrow = [narrow_weight(weight, recipe) for weight in _layouts(master, recipe)]
    return [(*each.quantized, each.laid_out) for each in narrow]


def _by_tensor(master: Tensor, recipe: Recipe, scale: Tensor) -> list[Tensor]:
    return [per_tensor(weight, E4M3, scale).data for weight in _layouts(master, recipe)]


class StepWeights:
    """`layers` gives each one's number of experts, or 0. Their quantized weights take the place of the bf16 copies."""

    def __init__(self, layers: dict[QuantizedLinear, int], weights: Whole, compiled: bool) -> None:
        self._layers = layers
        for layer in layers:
            weights.use_master(layer)
        one_scale = next(iter(layers)).recipe.scaling in ("current", "delayed")
        self._amaxes = weights.watch_amaxes([layer.weight for layer in layers]) if one_scale else None
        quantize: Any = _by_tensor if one_scale else _by_tile
        self._quantize = compile_whole(quantize, emulate_precision_casts=True) if compiled else quantize

    @torch.no_grad()
    def renew(self) -> None:
        scales = [] if self._amaxes is None else self._tensor_scales(self._amaxes.bfloat16())
        with torch._dynamo.config.patch(recompile_limit=_MOST_SHAPES):
            for index, (layer, experts) in enumerate(self._layers.items()):
                master, amax = layer.weight.detach(), None
                master = master.unflatten(0, (experts, -1)) if experts else master
                if scales:
                    scale, inverse, amax = scales[index]
                    codes = self._quantize(master, layer.recipe, scale)
                    narrow = [NarrowWeight(Quantized(each, inverse.view([1] * master.dim()))) for each in codes]
                else:
                    parts = self._quantize(master, layer.recipe)
                    narrow = [NarrowWeight(Quantized(*quantized), laid_out) for *quantized, laid_out in parts]
                layer.step_weight = StepWeight(narrow[0], narrow[1] if narrow[1:] else None, amax)

    def _tensor_scales(self, amaxes: Tensor) -> list[tuple[Tensor, ...]]:
        """Each layer's scale, its inverse and its amax. They are worked out together, which leaves a kernel a layer."""
        delayed = [layer.delayed_scales[WEIGHT] for layer in self._layers if layer.delayed_scales is not None]
        scales = torch.stack(delayed) if delayed else encoding_scale(amaxes.float(), torch.finfo(E4M3).max)
        return list(zip(*map(_apart, (scales, scales.reciprocal(), amaxes)), strict=True))


def _apart(values: Tensor) -> list[Tensor]:
    """Each in memory of its own, as cuBLAS and compiled code want their operands aligned."""
    scalars = [values.new_empty(()) for _ in range(len(values))]
    torch._foreach_copy_(scalars, values.unbind())
    return scalars
