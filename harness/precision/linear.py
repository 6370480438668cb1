"""A linear layer, dense or one for each expert, whose forward and backward products are quantized."""

from typing import Any

import torch
from torch import Tensor, nn

from harness.precision.dense_products import product
from harness.precision.gradient_sum import sum_gradient, sum_scaled_grouped_product, sum_scaled_product
from harness.precision.grouped_products import grouped_product
from harness.precision.narrow_weight import NarrowWeight, StepWeight, narrow_weight
from harness.precision.quantizers import Quantized
from harness.precision.recipe import GRADIENT, INPUT, WEIGHT, Recipe

# The operators that do a quantized product's arithmetic, as the profiler names them.
PRODUCT_OPERATORS = (
    "aten::_scaled_mm", "aten::_scaled_grouped_mm", "harness::emulated_mm", "harness::emulated_grouped_mm",
    "aten::_scaled_grouped_mm_v2", "harness::sum_scaled_grouped_product",
)  # fmt: skip


def _multiply(a: Quantized, b: NarrowWeight, ends: Tensor | None, recipe: Recipe, forward: bool = False) -> Tensor:
    # As in Transformer Engine, only the forward product may accumulate in reduced precision.
    if ends is None:
        return product(a, b.quantized, recipe.kernels.dense, forward, b.laid_out)
    return grouped_product(a, b.quantized, ends, recipe.kernels, forward, b.laid_out, kept=forward)


def _sum_weight_gradient(layer: "QuantizedLinear", handle: Tensor, a: Quantized, b: Quantized, ends: Any) -> Tensor:
    dense, grouped = layer.recipe.kernels
    if layer.fuses_wgrad and ends is None and dense == "tensor":
        return sum_scaled_product(handle, a.data, b.data, a.scales, b.scales)
    if layer.fuses_wgrad and ends is not None and dense in ("tensor", "row") and grouped != "loop":
        return sum_scaled_grouped_product(handle, a.data, b.data, a.scales, b.scales, ends)
    return sum_gradient(handle, _multiply(a, NarrowWeight(b), ends, layer.recipe)[: len(layer.weight)])


class _QuantizedProducts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Any, ends: Tensor | None, probe: Any, handle: Any, layer: "QuantizedLinear"
    ) -> Tensor:
        """`weight` is None if the layer has quantized it for the step."""
        recipe, delayed, ready = layer.recipe, layer.delayed_scales, layer.ready_weight()
        x_scale = recipe.current_scale(x, INPUT)
        weight_scale = None if ready is not None else recipe.current_scale(weight, WEIGHT)
        # The input is kept in its narrow form, unless the compiler makes that from what it keeps anyway.
        # The weight is not, so that FSDP can free it until the backward pass.
        ctx.trains = handle is not None or ctx.needs_input_grad[1]
        kept = recipe.quantize(x.T, INPUT, delayed, over_tokens=True, scale=x_scale) if ctx.trains else ()
        x_amax = None if delayed is None else x.abs().amax()
        ctx.save_for_backward(weight, weight_scale, ends, handle, x_amax, *kept)
        ctx.layer = layer
        if ready is None:
            narrow = NarrowWeight(recipe.quantize(weight, WEIGHT, delayed, scale=weight_scale))
        else:
            narrow = ready.forward
        return _multiply(recipe.quantize(x, INPUT, delayed, scale=x_scale), narrow, ends, recipe, forward=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, weight_scale, ends, handle, x_amax, *kept = ctx.saved_tensors
        recipe, delayed, ready = ctx.layer.recipe, ctx.layer.delayed_scales, ctx.layer.ready_weight()
        scale = recipe.current_scale(gradient, GRADIENT)
        by_features = recipe.quantize(gradient, GRADIENT, delayed, scale=scale)
        if ready is None:
            narrow = NarrowWeight(recipe.quantize(weight.mT, WEIGHT, delayed, scale=weight_scale))
        else:
            narrow = ready.backward()
        x_gradient = _multiply(by_features, narrow, ends, recipe)
        if ctx.trains:
            by_tokens = recipe.quantize(gradient.T, GRADIENT, delayed, over_tokens=True, scale=scale)
        amax = None
        if delayed is not None:
            weight_amax = weight.abs().amax() if ready is None else ready.amax
            amax = torch.stack([x_amax, weight_amax, gradient.abs().amax()]).float()
        if not ctx.trains:
            return x_gradient, None, None, amax, None, None
        if handle is None:
            weight_gradient = _multiply(by_tokens, NarrowWeight(Quantized(*kept)), ends, recipe)
            return x_gradient, weight_gradient, None, amax, None, None
        summed = _sum_weight_gradient(ctx.layer, handle, by_tokens, Quantized(*kept), ends)
        return x_gradient, None, None, amax, summed, None


class QuantizedLinear(nn.Module):
    """Takes over a layer's parameters under their own names."""

    def __init__(self, weight: Tensor, bias: Tensor | None, recipe: Recipe) -> None:
        super().__init__()
        self.weight, self.bias, self.recipe = weight, bias, recipe
        # Delayed scaling only. Compiled code cannot write state in a backward pass, so the largest magnitudes
        # of the input, weight and gradient leave it as the gradient of `amax_probe`.
        self.delayed_scales: Tensor | None = None
        self.amax_probe: Tensor | None = None
        # Set for a step. With the handle of a GradientSum, the weight's gradient goes there and not to autograd.
        self.handle: Tensor | None = None
        self.fuses_wgrad = False
        self.step_weight: StepWeight | None = None  # which needs a handle, unless the weight is frozen

    def ready_weight(self) -> StepWeight | None:
        return self.step_weight

    @torch.no_grad()
    def quantized_for_good(self, weight: Tensor, experts: int) -> StepWeight:
        """A frozen weight, for both of its GEMMs. Transposing it in each pass would cost more than the copy does."""
        weight = self.recipe.in_whole_tiles(weight.unflatten(0, (experts, -1)) if experts else weight)
        forward, transposed = (narrow_weight(each, self.recipe) for each in (weight, weight.mT))
        return StepWeight(forward, transposed, weight.abs().amax())

    def forward(self, x: Tensor, ends: Tensor | None = None) -> Tensor:
        weight = None
        if self.ready_weight() is None:
            weight = (self.weight if self.handle is None else self.weight.detach()).to(x.dtype)
            weight = self.recipe.in_whole_tiles(weight if ends is None else weight.unflatten(0, (len(ends), -1)))
        y = _QuantizedProducts.apply(x.flatten(0, -2), weight, ends, self.amax_probe, self.handle, self)
        y = (y[:, : len(self.weight)] if y.size(1) > len(self.weight) else y).unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias
