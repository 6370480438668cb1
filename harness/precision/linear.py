"""A linear layer, dense or one for each expert, whose forward and both backward products are quantized."""

from typing import Any

import torch
from torch import Tensor, nn

from harness.precision.dense_products import product
from harness.precision.grouped_products import grouped_product
from harness.precision.quantizers import Quantized
from harness.precision.recipe import GRADIENT, INPUT, WEIGHT, Recipe

# The operators that do a quantized product's arithmetic, as the profiler names them.
PRODUCT_OPERATORS = (
    "aten::_scaled_mm", "aten::_scaled_grouped_mm", "harness::emulated_mm", "harness::emulated_grouped_mm",
)  # fmt: skip


def _multiply(a: Quantized, b: Quantized, ends: Tensor | None, recipe: Recipe, forward: bool = False) -> Tensor:
    # As in Transformer Engine, only the forward product may accumulate in reduced precision.
    if ends is None:
        return product(a, b, recipe.kernels.dense, fast_accumulation=forward)
    return grouped_product(a, b, ends, recipe.kernels, fast_accumulation=forward)


class _QuantizedProducts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, ends: Tensor | None, delayed: Tensor | None, probe: Any, recipe: Recipe
    ) -> Tensor:
        x_scale, weight_scale = recipe.current_scale(x, INPUT), recipe.current_scale(weight, WEIGHT)
        # The input is kept in its narrow form, unless the compiler makes that from what it keeps anyway.
        # The weight is not, so that FSDP can free it until the backward pass.
        kept = recipe.quantize(x.T, INPUT, delayed, over_tokens=True, scale=x_scale)
        x_amax = None if delayed is None else x.abs().amax()
        ctx.save_for_backward(weight, weight_scale, ends, delayed, x_amax, kept.data, kept.scales, kept.tensor_scale)
        ctx.recipe = recipe
        narrow_x = recipe.quantize(x, INPUT, delayed, scale=x_scale)
        return _multiply(narrow_x, recipe.quantize(weight, WEIGHT, delayed, scale=weight_scale), ends, recipe, True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, weight_scale, ends, delayed, x_amax, *kept = ctx.saved_tensors
        recipe: Recipe = ctx.recipe
        scale = recipe.current_scale(gradient, GRADIENT)
        by_features = recipe.quantize(gradient, GRADIENT, delayed, scale=scale)
        narrow_weight = recipe.quantize(weight.transpose(-2, -1), WEIGHT, delayed, scale=weight_scale)
        x_gradient = _multiply(by_features, narrow_weight, ends, recipe)
        by_tokens = recipe.quantize(gradient.T, GRADIENT, delayed, over_tokens=True, scale=scale)
        weight_gradient = _multiply(by_tokens, Quantized(*kept), ends, recipe)
        amax = None if delayed is None else torch.stack([x_amax, weight.abs().amax(), gradient.abs().amax()]).float()
        return x_gradient, weight_gradient, None, None, amax, None


class QuantizedLinear(nn.Module):
    """Takes over a layer's parameters under their own names."""

    def __init__(self, weight: Tensor, bias: Tensor | None, recipe: Recipe) -> None:
        super().__init__()
        self.weight, self.bias, self.recipe = weight, bias, recipe
        # Delayed scaling only. Compiled code cannot write state in a backward pass, so the largest magnitudes
        # of the input, weight and gradient leave it as the gradient of `amax_probe`.
        self.delayed_scales: Tensor | None = None
        self.amax_probe: Tensor | None = None

    def forward(self, x: Tensor, ends: Tensor | None = None) -> Tensor:
        weight = self.weight if ends is None else self.weight.unflatten(0, (len(ends), -1))
        tiled = self.recipe.in_whole_tiles(weight)
        y = _QuantizedProducts.apply(x.flatten(0, -2), tiled, ends, self.delayed_scales, self.amax_probe, self.recipe)
        y = (y if tiled is weight else y[:, : len(weight)]).unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias
