"""A linear layer for inference, dense or one for each expert. Its weight is quantized once, and only that is kept."""

import torch.nn.functional as F
from torch import Tensor, nn

from harness.precision.dense_products import product
from harness.precision.grouped_products import grouped_product
from harness.precision.narrow_weight import narrow_weight
from harness.precision.quantizers import Quantized
from harness.precision.recipe import INPUT, Recipe

_BLOCK_KERNEL_ROWS = 16  # cuBLAS takes any number of rows only with one scale for a tensor or a row


class FrozenLinear(nn.Module):
    data: Tensor
    scales: Tensor
    tensor_scale: Tensor | None
    laid_out: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, recipe: Recipe) -> None:
        super().__init__()
        self.bias, self.recipe, self.outputs = bias, recipe, weight.size(-2)
        quantized, laid_out = narrow_weight(recipe.in_whole_tiles(weight), recipe)
        for name, tensor in (quantized._asdict() | {"laid_out": laid_out}).items():
            self.register_buffer(name, None if tensor is None else tensor.contiguous())

    def forward(self, x: Tensor, ends: Tensor | None = None) -> Tensor:
        weight, kernels = Quantized(self.data, self.scales, self.tensor_scale), self.recipe.kernels
        if ends is not None:
            return grouped_product(self.recipe.quantize(x, INPUT, None), weight, ends, kernels, True, self.laid_out)
        rows = x.flatten(0, -2)
        spare = 0 if kernels.dense in ("tensor", "row") else -len(rows) % _BLOCK_KERNEL_ROWS
        quantized = self.recipe.quantize(F.pad(rows, (0, 0, 0, spare)) if spare else rows, INPUT, None)
        y = product(quantized, weight, kernels.dense, True, self.laid_out)
        y = y[: len(rows), : self.outputs].unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias
