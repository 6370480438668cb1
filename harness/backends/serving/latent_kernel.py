"""Absorbed latent attention for one new token, in Triton, split along the positions as decode_kernel.py is.

A cached latent is both the key and the value of every head, so a program loads it once for a tile of heads.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.backends.serving.decode_kernel import padded_tile, position_splits

_HEAD_TILE = 16
_BLOCK_BYTES, _BLOCKS = 32768, (16, 64)  # a block of latents must fit shared memory for each stage of the pipeline


@triton.jit
def attend_to_latents(
    q: tl.tensor, cache: tl.tensor, positions: tl.tensor, sums: tl.tensor, peaks: tl.tensor, weights: tl.tensor,
    capacity: tl.tensor, scale: tl.tensor, HEADS: tl.constexpr, HEAD_TILE: tl.constexpr, RANK: tl.constexpr,
    RANK_TILE: tl.constexpr, ROTARY: tl.constexpr, ROTARY_TILE: tl.constexpr, SPLITS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A tile of heads against one share of the positions. Tiles come first in the grid, to meet in the L2 cache."""
    split, row = tl.program_id(1), tl.program_id(2).to(tl.int64)
    length = tl.load(positions + row).to(tl.int32) + 1
    share = tl.cdiv(length, SPLITS * BLOCK) * BLOCK
    first = split * share
    last = tl.minimum(first + share, length)
    members = tl.program_id(0) * HEAD_TILE + tl.arange(0, HEAD_TILE)
    heads, real = row * HEADS + members, members < HEADS
    latent, rotary = tl.arange(0, RANK_TILE)[None, :], RANK + tl.arange(0, ROTARY_TILE)[None, :]
    in_latent, in_rotary = latent < RANK, rotary < RANK + ROTARY
    query = q + heads[:, None] * (RANK + ROTARY)
    latent_q = tl.load(query + latent, mask=real[:, None] & in_latent, other=0.0)
    rotary_q = tl.load(query + rotary, mask=real[:, None] & in_rotary, other=0.0)

    peak = tl.full([HEAD_TILE], float("-inf"), tl.float32)
    weight = tl.zeros([HEAD_TILE], tl.float32)
    total = tl.zeros([HEAD_TILE, RANK_TILE], tl.float32)
    for start in range(first, last, BLOCK):
        at = start + tl.arange(0, BLOCK)
        cells, filled = cache + (row * capacity + at)[:, None] * (RANK + ROTARY), at < last
        latents = tl.load(cells + latent, mask=filled[:, None] & in_latent, other=0.0).to(latent_q.dtype)
        keys = tl.load(cells + rotary, mask=filled[:, None] & in_rotary, other=0.0).to(latent_q.dtype)
        scores = tl.dot(latent_q, tl.trans(latents), input_precision="ieee")
        scores += tl.dot(rotary_q, tl.trans(keys), input_precision="ieee")
        scores = tl.where(filled[None, :], scores * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        kept, shares = tl.exp(peak - new_peak), tl.exp(scores - new_peak[:, None])
        weight = weight * kept + tl.sum(shares, 1)
        total = total * kept[:, None] + tl.dot(shares.to(latents.dtype), latents, input_precision="ieee")
        peak = new_peak

    parts = heads * SPLITS + split
    tl.store(sums + parts[:, None] * RANK + latent, total, mask=real[:, None] & in_latent)
    tl.store(peaks + parts, peak, mask=real)
    tl.store(weights + parts, weight, mask=real)


@triton.jit
def join_latent_parts(
    sums: tl.tensor, peaks: tl.tensor, weights: tl.tensor, out: tl.tensor,
    RANK: tl.constexpr, RANK_TILE: tl.constexpr, SPLITS: tl.constexpr,
) -> None:  # fmt: skip
    """Joins one head's parts. The first is never empty, as the new token is in the cache."""
    head, latent = tl.program_id(0).to(tl.int64), tl.arange(0, RANK_TILE)
    parts = head * SPLITS + tl.arange(0, SPLITS)
    part_peaks = tl.load(peaks + parts)
    kept = tl.exp(part_peaks - tl.max(part_peaks, 0))
    part_sums = tl.load(sums + parts[:, None] * RANK + latent[None, :], mask=(latent < RANK)[None, :], other=0.0)
    mixed = tl.sum(part_sums * kept[:, None], 0) / tl.sum(tl.load(weights + parts) * kept, 0)
    tl.store(out + head * RANK + latent, mixed.to(out.dtype.element_ty), mask=latent < RANK)


def attend(q: Tensor, cache: Tensor, positions: Tensor, rank: int, scale: float) -> Tensor:
    """Each row's queries attend to its cache up to and including its position."""
    (rows, heads, width), capacity = q.shape, cache.size(1)
    tiles = triton.cdiv(heads, _HEAD_TILE)
    splits = position_splits(rows * tiles, capacity)
    sums = q.new_empty(rows, heads, splits, rank, dtype=torch.float32)
    peaks, weights = (q.new_empty(rows, heads, splits, dtype=torch.float32) for _ in range(2))
    out, sizes = q.new_empty(rows, heads, rank), {"RANK": rank, "RANK_TILE": padded_tile(rank), "SPLITS": splits}
    block = min(max(_BLOCK_BYTES // (padded_tile(rank) * q.element_size()), _BLOCKS[0]), _BLOCKS[1])
    attend_to_latents[tiles, splits, rows](
        q.contiguous(), cache, positions.contiguous(), sums, peaks, weights, capacity, scale, HEADS=heads,
        HEAD_TILE=_HEAD_TILE, ROTARY=width - rank, ROTARY_TILE=padded_tile(width - rank), BLOCK=block, **sizes,
    )  # fmt: skip
    join_latent_parts[(rows * heads,)](sums, peaks, weights, out, **sizes)
    return out
