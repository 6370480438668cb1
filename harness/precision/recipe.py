"""How a precision treats each operand of a linear layer's three products."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.config.support import ALIGNMENT, Kernels
from harness.precision import quantizers
from harness.precision.quantizers import E4M3, NVFP4_BLOCK, Quantized

INPUT, WEIGHT, GRADIENT = range(3)
FP8_BLOCK = 128


@dataclass(frozen=True)
class Recipe:
    scaling: str
    gradient_dtype: torch.dtype
    kernels: Kernels

    def dtype(self, role: int) -> torch.dtype:
        return self.gradient_dtype if role == GRADIENT else E4M3

    def current_scale(self, x: Tensor, role: int) -> Tensor | None:
        """Under current scaling, the one scale of `x` and of its transpose. Finding it takes a pass over `x`."""
        return quantizers.fitting_scale(x, self.dtype(role)) if self.scaling == "current" else None

    def quantize(
        self, x: Tensor, role: int, delayed: Tensor | None, over_tokens: bool = False, scale: Tensor | None = None
    ) -> Quantized:
        """Quantize for a product over the last dimension of `x`, which for the weight gradient is the tokens."""
        dtype = self.dtype(role)
        if self.scaling == "nvfp4":
            rotated = quantizers.hadamard_rotation(x) if over_tokens else x
            return quantizers.nvfp4(rotated, NVFP4_BLOCK if role == WEIGHT else 1, stochastic=role == GRADIENT)
        if self.scaling == "mx":
            return quantizers.mx(x, dtype)
        if self.scaling == "block":
            return quantizers.per_tile(x, dtype, FP8_BLOCK if role == WEIGHT else 1, FP8_BLOCK)
        if self.scaling == "row":
            return quantizers.per_tile(x, dtype, 1, x.size(-1))
        return quantizers.per_tensor(x, dtype, scale if delayed is None else delayed[role])

    def in_whole_tiles(self, weight: Tensor) -> Tensor:
        """A dense weight with rows of zeros up to the end of its last tile of block scales, or else itself."""
        spare = -len(weight) % ALIGNMENT["block"] if self.scaling == "block" and weight.dim() == 2 else 0
        return F.pad(weight, (0, 0, 0, spare)) if spare else weight
