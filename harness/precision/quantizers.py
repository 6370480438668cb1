"""The number formats, as Transformer Engine defines them. Blocks always run along the last dimension.

Only elementwise operations and reductions are used, so torch.compile fuses each into the kernels around it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
E2M1_MAX = 6.0
MX_BLOCK, NVFP4_BLOCK = 32, 16
_FP32_MAX, _BF16_MAX = torch.finfo(torch.float32).max, torch.finfo(torch.bfloat16).max
_MANTISSA_BITS, _MANTISSA_MASK, _EXPONENT_MASK = 23, 0x7FFFFF, 0x7F800000
_HADAMARD_NEGATIVE_ROWS = 0b1101_0111_1110_1000  # Transformer Engine's fixed random signs, row 0 in the lowest bit


class Quantized(NamedTuple):
    data: Tensor  # FP8, or two E2M1 codes in each uint8
    scales: Tensor  # one for each tile of the last two dimensions; a value is its code times its scale
    tensor_scale: Tensor | None = None  # NVFP4's second level


def _tiled(x: Tensor, rows: int, columns: int) -> Tensor:
    """[..., R, K] as [..., R / rows, rows, K / columns, columns]."""
    return x.unflatten(-1, (-1, columns)).unflatten(-3, (-1, rows))


def _magnitudes(x: Tensor) -> Tensor:
    """Compiled code rounds only what it stores, so a largest magnitude in bf16 could be two values in two kernels."""
    return (x.float() if torch.compiler.is_compiling() else x).abs()


def _tile_amax(tiles: Tensor) -> Tensor:
    return _magnitudes(tiles).amax(dim=(-3, -1), keepdim=True).float()


def _untiled(tiles: Tensor) -> Tensor:
    return tiles.flatten(-2).flatten(-3, -2)


def _saturate(scaled: Tensor, dtype: torch.dtype) -> Tensor:
    largest = torch.finfo(dtype).max
    return scaled.clamp(-largest, largest).to(dtype).contiguous()


def encoding_scale(amax: Tensor, largest_code: float | Tensor, limit: float = _BF16_MAX) -> Tensor:
    """What takes `amax` to the largest code. `number / tensor` would round twice, so both sides are tensors."""
    scale = (torch.ones_like(amax) * largest_code / amax).clamp(max=limit)
    return torch.where(amax == 0, 1.0, scale)


def fitting_scale(x: Tensor, dtype: torch.dtype) -> Tensor:
    return encoding_scale(_magnitudes(x).amax().float(), torch.finfo(dtype).max)


def per_tensor(x: Tensor, dtype: torch.dtype, scale: Tensor | None = None) -> Quantized:
    """One scale: the given one (delayed scaling), or one that fits `x` as it is now."""
    if scale is None:
        scale = fitting_scale(x, dtype)
    return Quantized(_saturate(x.float() * scale, dtype), scale.reciprocal().reshape([1] * x.dim()))


def per_tile(x: Tensor, dtype: torch.dtype, rows: int, columns: int) -> Quantized:
    """A power-of-two scale for each tile."""
    tiles = _tiled(x, rows, columns)
    scale = encoding_scale(_tile_amax(tiles), torch.finfo(dtype).max)
    scale = torch.where(scale.isnan(), scale, (scale.view(torch.int32) & _EXPONENT_MASK).view(torch.float32))
    return Quantized(_saturate(_untiled(tiles.float() * scale), dtype), _untiled(scale.reciprocal()))


def mx(x: Tensor, dtype: torch.dtype) -> Quantized:
    """MXFP8 with the scale rounded up, as Blackwell does, so that no value saturates."""
    tiles = _tiled(x, 1, MX_BLOCK)
    wanted = _tile_amax(tiles) / torch.finfo(dtype).max
    bits = wanted.view(torch.int32)
    exponent = (((bits & _EXPONENT_MASK) >> _MANTISSA_BITS) + ((bits & _MANTISSA_MASK) != 0)).clamp(max=255)
    scale = (torch.where(wanted <= 2.0**-127, 0, exponent) << _MANTISSA_BITS).view(torch.float32)
    scaled = tiles.float() / torch.where(scale == 0, 1.0, scale)
    return Quantized(_saturate(_untiled(scaled), dtype), _untiled(scale))


def e8m0_codes(powers_of_two: Tensor) -> Tensor:
    return (powers_of_two.view(torch.int32) >> _MANTISSA_BITS).to(torch.uint8)


def nvfp4(x: Tensor, rows: int = 1, stochastic: bool = False) -> Quantized:
    """`rows` is 16 for weights, whose square tiles then quantize the same way forward and transposed."""
    tiles = _tiled(x, rows, NVFP4_BLOCK)
    tile_amax, largest_scale = _tile_amax(tiles), torch.finfo(E4M3).max
    tensor_encoding = encoding_scale(tile_amax.amax(), largest_scale * E2M1_MAX, _FP32_MAX)
    tensor_scale = tensor_encoding.reciprocal()
    scales = (tile_amax * (tensor_encoding * (1 / E2M1_MAX))).clamp(max=largest_scale).to(E4M3)
    encoding = (scales.float() * tensor_scale).reciprocal().clamp(max=_FP32_MAX)
    codes = _e2m1_codes(_untiled(tiles.float() * encoding), stochastic)
    packed = (codes[..., 0::2] | (codes[..., 1::2] << 4)).contiguous()
    return Quantized(packed, _untiled(scales), tensor_scale)


def _e2m1_codes(x: Tensor, stochastic: bool) -> Tensor:
    """Codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6; bit 3 is the sign. A tie goes to the even code."""
    size = x.abs().nan_to_num(0.0).clamp(max=E2M1_MAX)  # a NaN lives on in the scales
    steps = torch.where(size < 2, size * 2, torch.where(size < 4, size, size / 2))
    if stochastic:
        whole = steps.floor()
        whole = whole + (torch.rand(steps.shape, device=x.device) < steps - whole)
    else:
        whole = steps.round()
    return (whole + 2 * (size >= 2) + 2 * (size >= 4) + 8 * (x < 0)).to(torch.uint8)


def _e2m1_values(packed: Tensor) -> Tensor:
    codes = torch.stack([packed & 15, packed >> 4], dim=-1).flatten(-2)
    code = (codes & 7).float()
    size = torch.where(code < 4, code / 2, torch.where(code < 6, code - 2, code * 2 - 8))
    return torch.where(codes > 7, -size, size)


def hadamard_rotation(x: Tensor) -> Tensor:
    """Spreads an outlier over its block of 16. It is orthogonal, so a product of two rotated tensors is unchanged."""
    index = torch.arange(NVFP4_BLOCK, device=x.device)
    shared = index[:, None] & index
    flips = (shared ^ (shared >> 1) ^ (shared >> 2) ^ (shared >> 3)) & 1
    negative_rows = (torch.full_like(index, _HADAMARD_NEGATIVE_ROWS) >> index) & 1
    matrix = (0.25 - 0.5 * (flips ^ negative_rows[:, None])).to(x.dtype)
    return (x.reshape(-1, NVFP4_BLOCK) @ matrix).view(x.shape)


def dequantize(quantized: Quantized) -> Tensor:
    """The values that the codes and scales stand for, in fp32."""
    data, scales, tensor_scale = quantized
    values = _e2m1_values(data) if data.dtype == torch.uint8 else data.float()
    tiles = _tiled(values, values.size(-2) // scales.size(-2), values.size(-1) // scales.size(-1))
    values = _untiled(tiles * scales.float()[..., :, None, :, None])
    return values if tensor_scale is None else values * tensor_scale
