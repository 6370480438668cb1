"""A weight that is quantized ahead of its products: once a step in training, and once in inference."""

from typing import NamedTuple

from torch import Tensor

from harness.precision.dense_products import laid_out_scales
from harness.precision.grouped_products import laid_out_expert_scales
from harness.precision.quantizers import Quantized
from harness.precision.recipe import WEIGHT, Recipe


class NarrowWeight(NamedTuple):
    quantized: Quantized
    laid_out: Tensor | None = None  # its scales as the kernel reads them


class StepWeight(NamedTuple):
    """What a step's passes need of a weight."""

    forward: NarrowWeight
    transposed: NarrowWeight | None  # None where transposing the codes and scales gives it
    amax: Tensor | None = None  # for delayed scaling

    def backward(self) -> NarrowWeight:
        if self.transposed is not None:
            return self.transposed
        data, scales, _ = self.forward.quantized
        return NarrowWeight(Quantized(data.mT.contiguous(), scales.mT))


def narrow_weight(weight: Tensor, recipe: Recipe) -> NarrowWeight:
    quantized = recipe.quantize(weight, WEIGHT, delayed=None)
    if weight.dim() == 2:
        laid_out = laid_out_scales(quantized, recipe.kernels.dense)
    else:
        laid_out = laid_out_expert_scales(quantized, recipe.kernels)
    if laid_out is not None and recipe.scaling in ("mx", "nvfp4"):  # a second copy would add an eighth
        quantized = quantized._replace(scales=quantized.scales.new_empty(0))
    return NarrowWeight(quantized, laid_out)
