"""Causal attention that stays inside each example of a pack, over [row, position, head, feature] tensors.

On a GPU it is FlashAttention's varlen kernel. That has neither fp32 nor sinks, which go to FlexAttention. A CPU is
given the mask itself.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from harness.data.batch import Packing
from harness.models.windowed_attention import fused_attention, mask_from, masked_attention

# torch 2.11 shares key heads unasked, and later releases want to be told.
_SHARING_KEY_HEADS: dict[str, Any] = (
    {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
)


def packed_kernel(device_type: str, dtype: torch.dtype, has_sinks: bool) -> str:
    if device_type != "cuda":
        return "plain"
    return "flex" if has_sinks or dtype == torch.float32 else "flash"


def packed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    packing: Packing,
    window: int = 0,
    sinks: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    kernel = packed_kernel(q.device.type, q.dtype, sinks is not None)
    if kernel == "flash":
        return _varlen_attention(q, k, v, packing, window, scale)
    places = torch.arange(q.size(1), device=q.device)
    first_keys = places - (packing.positions.clamp(max=window - 1) if window else packing.positions)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    if kernel == "flex":
        attend = _flex_attention if torch.compiler.is_compiling() else _compiled_flex_attention()
        return attend(q, k, v, sinks, first_keys, scale).transpose(1, 2)
    visible = ((places >= first_keys[..., None]) & (places <= places[:, None]))[:, None]
    if sinks is not None:
        return masked_attention(q, k, v, sinks, visible[:, None]).transpose(1, 2)
    return F.scaled_dot_product_attention(q, k, v, visible, scale=scale, enable_gqa=True).transpose(1, 2)


def _varlen_attention(q: Tensor, k: Tensor, v: Tensor, packing: Packing, window: int, scale: float | None) -> Tensor:
    boundaries, longest = packing.boundaries, packing.longest
    mixed = varlen_attn(
        q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), boundaries, boundaries, longest, longest,
        scale=scale, window_size=(window - 1, 0), **_SHARING_KEY_HEADS,
    )  # fmt: skip
    assert isinstance(mixed, Tensor)
    return mixed.unflatten(0, q.shape[:2])


def _flex_attention(
    q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, first_keys: Tensor, scale: float | None
) -> Tensor:
    return fused_attention(q, k, v, sinks, mask_from(first_keys), scale)


@functools.cache
def _compiled_flex_attention() -> Callable[..., Tensor]:
    return torch.compile(_flex_attention, fullgraph=True, dynamic=False)
