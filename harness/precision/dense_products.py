"""a [M, K] times the transpose of b [N, K], from quantized operands to bf16."""

from typing import Any

import torch
from torch import Tensor

from harness.precision.quantizers import E4M3, MX_BLOCK, NVFP4_BLOCK, Quantized, dequantize, e8m0_codes
from harness.precision.scale_layout import repeated, swizzled


def product(
    a: Quantized, b: Quantized, kernel: str, fast_accumulation: bool = False, b_laid_out: Tensor | None = None
) -> Tensor:
    """`b_laid_out` saves laying out the scales of a weight that never changes."""
    if kernel == "emulated":
        return emulated_mm(dequantize(a), dequantize(b))
    options: dict[str, Any] = {"out_dtype": torch.bfloat16, "use_fast_accum": fast_accumulation}
    if kernel == "tensor":
        return tensor_scaled_mm(a.data, b.data, a.scales, b.scales, **options)
    if kernel == "row":
        return torch._scaled_mm(a.data, b.data.T, a.scales.reshape(-1, 1), b.scales.reshape(1, -1), **options)
    if kernel == "block":
        return block_scaled_mm(a.data, b.data, a.scales, b.scales)
    b_laid_out = laid_out_scales(b, kernel) if b_laid_out is None else b_laid_out
    result = block_scaled_mm(a.data, b.data, laid_out_scales(a, kernel), b_laid_out)
    if kernel == "mx":
        return result
    assert a.tensor_scale is not None and b.tensor_scale is not None
    return (result.float() * (a.tensor_scale * b.tensor_scale)).bfloat16()


def tensor_scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, **options: Any) -> Tensor:
    return torch._scaled_mm(a, b.T, a_scale.reshape(()), b_scale.reshape(()), **options)


def laid_out_scales(x: Quantized, kernel: str) -> Tensor | None:
    """For the kernels that read one-byte scales in a layout of their own."""
    return swizzled(mx_codes(x) if kernel == "mx" else nvfp4_codes(x)) if kernel in ("mx", "nvfp4") else None


def mx_codes(x: Quantized) -> Tensor:
    """Power-of-two scales of any tile shape, as one E8M0 code for each 32 values."""
    return repeated(e8m0_codes(x.scales), x.data.size(-2), x.data.size(-1) // MX_BLOCK)


def nvfp4_codes(x: Quantized) -> Tensor:
    return repeated(x.scales.view(torch.uint8), x.data.size(-2), 2 * x.data.size(-1) // NVFP4_BLOCK)


@torch.library.custom_op("harness::emulated_mm", mutates_args=())
def emulated_mm(a: Tensor, b: Tensor) -> Tensor:
    """An operator of its own, so that the profiler can count it."""
    return (a @ b.T).bfloat16()


@torch.library.custom_op("harness::block_scaled_mm", mutates_args=())
def block_scaled_mm(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    """Hidden from the compiler, which knows neither the scales' exact strides nor arithmetic on these dtypes."""
    a, b = a.contiguous(), b.contiguous()
    if a_scales.dtype == torch.float32:
        a_scales, b_scales = _outer_major(a_scales), _fp8_block_scales(b_scales, len(b)).T
    else:
        scale_dtype = E4M3 if a.dtype == torch.uint8 else torch.float8_e8m0fnu
        a_scales, b_scales = (scales.contiguous().view(scale_dtype) for scales in (a_scales, b_scales))
    if a.dtype == torch.uint8:
        a, b = a.view(torch.float4_e2m1fn_x2), b.view(torch.float4_e2m1fn_x2)
    return torch._scaled_mm(a, b.T, a_scales, b_scales, out_dtype=torch.bfloat16)


def _outer_major(scales: Tensor) -> Tensor:
    return scales.T.contiguous().T


def _fp8_block_scales(scales: Tensor, rows: int) -> Tensor:
    # cuBLAS wants a row of tile scales padded to 16 bytes, and torch._scaled_mm refuses the padding.
    if len(scales) != rows and scales.size(1) % 4 == 0:
        return scales.contiguous()
    return _outer_major(repeated(scales, rows, scales.size(1)))


def _product_shape(a: Tensor, b: Tensor, *_: Tensor) -> Tensor:
    return a.new_empty(len(a), len(b), dtype=torch.bfloat16)


emulated_mm.register_fake(_product_shape)
block_scaled_mm.register_fake(_product_shape)
