"""Quantized products for experts, whose rows come in groups that end at `ends`.

With b [experts, N, K], the rows of a [R, K] are grouped, and the result is [R, N].
With b [N, R], as for the weight gradient, the columns of a [M, R] are grouped, and the result is [experts, M, N].
"""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.config.support import ALIGNMENT, Kernels
from harness.precision.dense_products import mx_codes, nvfp4_codes, product
from harness.precision.grouped import bounds_on_host
from harness.precision.quantizers import E4M3, MX_BLOCK, NVFP4_BLOCK, Quantized, dequantize
from harness.precision.scale_layout import TILE_COLUMNS, TILE_ROWS, repeated, swizzled, swizzled_by_column_group

_BLOCK_VALUES = {"mx": MX_BLOCK, "nvfp4": NVFP4_BLOCK}  # the kernels that read a one-byte scale for each block


def group_alignment(scaling: str, kernels: Kernels) -> int:
    """What each group's size must be a multiple of, so that no block of values or tile of scales spans two."""
    return TILE_ROWS if kernels.grouped in _BLOCK_VALUES else ALIGNMENT[scaling]


def grouped_product(
    a: Quantized,
    b: Quantized,
    ends: Tensor,
    kernels: Kernels,
    fast_accumulation: bool,
    b_laid_out: Tensor | None = None,
    kept: bool = False,
) -> Tensor:
    """`b_laid_out` saves laying out the weights' scales again. `kept` says that a backward pass may read the result."""
    if kernels.grouped == "loop":
        result = looped_mm(*a, *b, ends, kernels.dense, fast_accumulation)
    elif kernels.grouped == "emulated":
        result = emulated_grouped_mm(dequantize(a), dequantize(b), ends)
    else:
        if b.data.dim() == 2:
            a_scales, b_laid_out = (_scales_by_column_group(x, ends, kernels) for x in (a, b))
        else:
            a_scales = _row_scales(a) if kernels.grouped == "row" else swizzled(_block_codes(a, kernels))
            b_laid_out = laid_out_expert_scales(b, kernels) if b_laid_out is None else b_laid_out
        if kernels.grouped == "nvfp4":
            result = nvfp4_grouped_mm(a.data, b.data, a_scales, b_laid_out, ends, a.tensor_scale, b.tensor_scale)
        else:
            fast = fast_accumulation and kernels.grouped == "row"
            result = scaled_grouped_mm(a.data, b.data, a_scales, b_laid_out, ends, fast)
        if kernels == ("tensor", "mx"):
            result = (result.float() * (a.scales.reshape(()) * b.scales.reshape(()))).bfloat16()
    if b.data.dim() == 2:
        return result
    # The kernels leave rows past the last group unwritten, and the next scale would be taken from them.
    if kept and result.is_cuda and torch.compiler.is_compiling():  # a mask would not fuse, and take a pass of its own
        zero_spare_rows(result, ends)
        return result
    return torch.where(torch.arange(len(result), device=ends.device)[:, None] < ends[-1], result, 0)


def laid_out_expert_scales(weights: Quantized, kernels: Kernels) -> Tensor | None:
    if kernels.grouped not in ("row", *_BLOCK_VALUES):
        return None
    scales = _row_scales(weights) if kernels.grouped == "row" else swizzled(_block_codes(weights, kernels)).flatten(1)
    return scales.expand(len(weights.data), -1)


def _scales_by_column_group(x: Quantized, ends: Tensor, kernels: Kernels) -> Tensor:
    if kernels.grouped == "row":
        return _row_scales(x).repeat(len(ends))
    return swizzled_by_column_group(_block_codes(x, kernels), ends // (TILE_COLUMNS * _BLOCK_VALUES[kernels.grouped]))


def _row_scales(x: Quantized) -> Tensor:
    return repeated(x.scales, x.data.size(-2), 1).squeeze(-1)


def _block_codes(x: Quantized, kernels: Kernels) -> Tensor:
    if kernels.grouped == "nvfp4":
        return nvfp4_codes(x)
    # A whole tensor's scale is not a power of two, so it is applied after a product with scales of 1.
    return mx_codes(x._replace(scales=torch.ones_like(x.scales)) if kernels.dense == "tensor" else x)


@torch.library.custom_op("harness::scaled_grouped_mm", mutates_args=())
def scaled_grouped_mm(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, ends: Tensor, fast: bool) -> Tensor:
    a_scales, b_scales = a_scales.contiguous(), b_scales.contiguous()
    if a_scales.dtype == torch.uint8:
        a_scales, b_scales = a_scales.view(torch.float8_e8m0fnu), b_scales.view(torch.float8_e8m0fnu)
    b = b.contiguous().transpose(-2, -1)
    return torch._scaled_grouped_mm(
        a.contiguous(), b, a_scales, b_scales, ends, out_dtype=torch.bfloat16, use_fast_accum=fast
    )


@torch.library.custom_op("harness::nvfp4_grouped_mm", mutates_args=())
def nvfp4_grouped_mm(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, ends: Tensor, a_scale: Tensor, b_scale: Tensor
) -> Tensor:
    """The kernel reads a second-level scale for each group, and here all groups have the same."""
    a, b = (x.contiguous().view(torch.float4_e2m1fn_x2) for x in (a, b))
    a_levels, b_levels = (
        [blocks.contiguous().view(E4M3), whole.expand(len(ends)).contiguous()]
        for blocks, whole in ((a_scales, a_scale), (b_scales, b_scale))
    )
    levels, swizzle = [F.ScalingType.BlockWise1x16, F.ScalingType.TensorWise], F.SwizzleType.SWIZZLE_32_4_4
    return F.scaled_grouped_mm(a, b.mT, a_levels, levels, b_levels, levels, swizzle, swizzle, offs=ends)  # type: ignore[attr-defined]


@torch.library.custom_op("harness::zero_spare_rows", mutates_args=("rows",))
def zero_spare_rows(rows: Tensor, ends: Tensor) -> None:
    from harness.precision.spare_rows_kernel import zero_from  # a CPU's torch comes without Triton

    zero_from(rows, ends[-1])


@torch.library.custom_op("harness::emulated_grouped_mm", mutates_args=())
def emulated_grouped_mm(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    return F.grouped_mm(a.contiguous(), b.contiguous().transpose(-2, -1), offs=ends).bfloat16()


@torch.library.custom_op("harness::looped_mm", mutates_args=())
def looped_mm(
    a_data: Tensor,
    a_scales: Tensor,
    a_tensor_scale: Tensor | None,
    b_data: Tensor,
    b_scales: Tensor,
    b_tensor_scale: Tensor | None,
    ends: Tensor,
    kernel: str,
    fast: bool,
) -> Tensor:
    a, b = Quantized(a_data, a_scales, a_tensor_scale), Quantized(b_data, b_scales, b_tensor_scale)
    result = _empty_result(a_data, b_data, ends)
    rows = len(a_data) if b_data.dim() == 3 else _values_along(a_data, 1)
    for expert, (start, end) in enumerate(itertools.pairwise(bounds_on_host(ends, rows, math.gcd(rows, TILE_ROWS)))):
        if start == end:  # only in inference, which has no weight gradient to zero
            continue
        if b_data.dim() == 3:
            weight = Quantized(b_data[expert], b_scales[expert if len(b_scales) > 1 else 0], b_tensor_scale)
            result[start:end] = product(_part(a, 0, start, end), weight, kernel, fast)
        else:
            result[expert] = product(_part(a, 1, start, end), _part(b, 1, start, end), kernel, fast)
    return result


def _values_along(data: Tensor, dim: int) -> int:
    return data.size(dim) * (2 if dim == 1 and data.dtype == torch.uint8 else 1)


def _part(x: Quantized, dim: int, start: int, end: int) -> Quantized:
    """Values `start` to `end` along a dimension. Copies, because the kernels need aligned addresses."""
    values = _values_along(x.data, dim)

    def cut(tensor: Tensor) -> Tensor:
        if tensor.size(dim) == 1:
            return tensor
        each = values // tensor.size(dim)
        return tensor.narrow(dim, start // each, (end - start) // each).clone(memory_format=torch.contiguous_format)

    return Quantized(cut(x.data), cut(x.scales), x.tensor_scale)


def _empty_result(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    shape = (len(a), b.size(1)) if b.dim() == 3 else (len(ends), len(a), len(b))
    return a.new_empty(shape, dtype=torch.bfloat16)


scaled_grouped_mm.register_fake(lambda a, b, a_scales, b_scales, ends, fast: _empty_result(a, b, ends))
nvfp4_grouped_mm.register_fake(lambda a, b, a_scales, b_scales, ends, *_: _empty_result(a, b, ends))
emulated_grouped_mm.register_fake(_empty_result)
looped_mm.register_fake(lambda *arguments: _empty_result(arguments[0], arguments[3], arguments[6]))
