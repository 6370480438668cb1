"""RoPE as one Triton kernel in each direction, which packs q, k and v into one tensor.

Inductor takes five kernels for the two, and its v is a view that keeps the unrotated q and k alive.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.models.rope import Rotation

_HEADS_A_BLOCK = 8


@triton.jit
def _rotate_heads(
    source: tl.tensor, target: tl.tensor, cos: tl.tensor, sin: tl.tensor, head_stride: tl.tensor,
    HEADS: tl.constexpr, HALF: tl.constexpr, ROTATES: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    features = tl.arange(0, WIDTH)[None, :]
    for start in range(0, HEADS, BLOCK):
        heads = start + tl.arange(0, BLOCK)[:, None]
        inside = (heads < HEADS) & (features < HALF)
        read, written = source + heads.to(tl.int64) * head_stride + features, target + heads * 2 * HALF + features
        first, second = tl.load(read, inside).to(tl.float32), tl.load(read + HALF, inside).to(tl.float32)
        if ROTATES:
            first, second = first * cos - second * sin, second * cos + first * sin
        tl.store(written, first, inside)
        tl.store(written + HALF, second, inside)


@triton.jit
def rotate_token(
    packed: tl.tensor, q: tl.tensor, k: tl.tensor, v: tl.tensor, cosines: tl.tensor, sines: tl.tensor,
    q_batch: tl.tensor, q_position: tl.tensor, q_head: tl.tensor,
    k_batch: tl.tensor, k_position: tl.tensor, k_head: tl.tensor,
    v_batch: tl.tensor, v_position: tl.tensor, v_head: tl.tensor,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HALF: tl.constexpr, SIGN: tl.constexpr,
    BLOCK: tl.constexpr, WIDTH: tl.constexpr, ANGLES_BY_ROW: tl.constexpr = False,
) -> None:  # fmt: skip
    """The nine numbers are strides."""
    position, batch = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    features = tl.arange(0, WIDTH)[None, :]
    token = batch * tl.num_programs(0) + position
    angles = (token if ANGLES_BY_ROW else position) * HALF + features
    cos, sin = tl.load(cosines + angles, features < HALF), tl.load(sines + angles, features < HALF) * SIGN
    q_out = packed + token * (HEADS + 2 * KV_HEADS) * 2 * HALF
    k_out, v_out = q_out + HEADS * 2 * HALF, q_out + (HEADS + KV_HEADS) * 2 * HALF
    q, k = q + batch * q_batch + position * q_position, k + batch * k_batch + position * k_position
    _rotate_heads(q, q_out, cos, sin, q_head, HEADS, HALF, True, BLOCK, WIDTH)
    _rotate_heads(k, k_out, cos, sin, k_head, KV_HEADS, HALF, True, BLOCK, WIDTH)
    _rotate_heads(
        v + batch * v_batch + position * v_position, v_out, cos, sin, v_head, KV_HEADS, HALF, False, BLOCK, WIDTH
    )


def _empty_pack(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return q.new_empty(*q.shape[:2], q.size(2) + k.size(2) + v.size(2), q.size(3))


@torch.library.custom_op("harness::rotate_and_pack", mutates_args=())
def rotate_and_pack(q: Tensor, k: Tensor, v: Tensor, cos: Tensor, sin: Tensor, sign: int) -> Tensor:
    """Of [batch, position, head, feature] tensors. A `sign` of -1 rotates back."""
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    packed, (batch, length, heads, width) = _empty_pack(q, k, v), q.shape
    rotate_token[length, batch](
        packed, q, k, v, cos.contiguous(), sin.contiguous(), *q.stride()[:3], *k.stride()[:3], *v.stride()[:3],
        HEADS=heads, KV_HEADS=k.size(2), HALF=width // 2, SIGN=sign,
        BLOCK=_HEADS_A_BLOCK, WIDTH=triton.next_power_of_2(width // 2), ANGLES_BY_ROW=cos.dim() == 4, num_warps=2,
    )  # fmt: skip
    return packed


rotate_and_pack.register_fake(_empty_pack)


class _RotatedHeads(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, cos: Tensor, sin: Tensor, counts: list[int]) -> tuple[Tensor, ...]:
        ctx.save_for_backward(cos, sin)
        return tuple(rotate_and_pack(*heads.split(counts, dim=2), cos, sin, 1).split(counts, dim=2))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return rotate_and_pack(*gradients, *ctx.saved_tensors, -1), None, None, None


def split_heads(attention: Any, qkv: Tensor, rotation: Rotation) -> tuple[Tensor, Tensor, Tensor]:
    """`Attention.split_heads`, for a model that rotates whole heads and has no norm on them."""
    return _RotatedHeads.apply(qkv.unflatten(-1, (-1, attention.head_dim)), *rotation, attention.head_counts)
