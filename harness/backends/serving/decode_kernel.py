"""One new token's attention over a cache, in Triton, split along the positions as in Flash-Decoding.

Lengths are read on the device, so one captured launch serves every step and reads only what is filled.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 64
_WANTED_PROGRAMS, _MAX_SPLITS = 512, 32  # a few programs for each multiprocessor
_SMALLEST_DOT = 16


@triton.jit
def attend_to_part(
    q: tl.tensor, keys: tl.tensor, values: tl.tensor, positions: tl.tensor,
    sums: tl.tensor, peaks: tl.tensor, weights: tl.tensor, capacity: tl.tensor, scale: tl.tensor,
    GROUP: tl.constexpr, GROUP_TILE: tl.constexpr, DIM: tl.constexpr, DIM_TILE: tl.constexpr,
    SPLITS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The query heads that share one key head, against one share of the positions before the new token."""
    row, split = tl.program_id(0), tl.program_id(2)
    key_head = (row * tl.num_programs(1) + tl.program_id(1)).to(tl.int64)
    length = tl.load(positions + row).to(tl.int32)
    share = tl.cdiv(length, SPLITS * BLOCK) * BLOCK
    first = split * share
    last = tl.minimum(first + share, length)
    members, features = tl.arange(0, GROUP_TILE), tl.arange(0, DIM_TILE)
    heads, real = key_head * GROUP + members, (members < GROUP)[:, None] & (features < DIM)[None, :]
    queries = tl.load(q + heads[:, None] * DIM + features[None, :], mask=real, other=0.0)

    peak = tl.full([GROUP_TILE], float("-inf"), tl.float32)
    weight = tl.zeros([GROUP_TILE], tl.float32)
    total = tl.zeros([GROUP_TILE, DIM_TILE], tl.float32)
    for start in range(first, last, BLOCK):
        at = start + tl.arange(0, BLOCK)
        cells = (key_head * capacity + at)[:, None] * DIM + features[None, :]
        filled = (at < last)[:, None] & (features < DIM)[None, :]
        k = tl.load(keys + cells, mask=filled, other=0.0).to(queries.dtype)
        v = tl.load(values + cells, mask=filled, other=0.0).to(queries.dtype)
        scores = tl.dot(queries, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where((at < last)[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        kept, shares = tl.exp(peak - new_peak), tl.exp(scores - new_peak[:, None])
        weight = weight * kept + tl.sum(shares, 1)
        total = total * kept[:, None] + tl.dot(shares.to(v.dtype), v, input_precision="ieee")
        peak = new_peak

    parts = heads * SPLITS + split
    tl.store(sums + parts[:, None] * DIM + features[None, :], total, mask=real)
    tl.store(peaks + parts, peak, mask=members < GROUP)
    tl.store(weights + parts, weight, mask=members < GROUP)


@triton.jit
def join_parts(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, keys: tl.tensor, values: tl.tensor, positions: tl.tensor,
    sums: tl.tensor, peaks: tl.tensor, weights: tl.tensor, out: tl.tensor, capacity: tl.tensor, scale: tl.tensor,
    GROUP: tl.constexpr, DIM: tl.constexpr, DIM_TILE: tl.constexpr, SPLITS: tl.constexpr,
) -> None:  # fmt: skip
    """Joins one head's parts with the new token's own term, and appends that token to the cache."""
    row = tl.program_id(0)
    head = (row * tl.num_programs(1) + tl.program_id(1)).to(tl.int64)
    key_head, features = head // GROUP, tl.arange(0, DIM_TILE)
    real = features < DIM
    query = tl.load(q + head * DIM + features, mask=real, other=0.0).to(tl.float32)
    key = tl.load(k + key_head * DIM + features, mask=real, other=0.0)
    value = tl.load(v + key_head * DIM + features, mask=real, other=0.0)
    cells = (key_head * capacity + tl.load(positions + row)) * DIM + features
    if head % GROUP == 0:
        tl.store(keys + cells, key, mask=real)
        tl.store(values + cells, value, mask=real)

    parts = head * SPLITS + tl.arange(0, SPLITS)
    own_score, part_peaks = tl.sum(query * key.to(tl.float32), 0) * scale, tl.load(peaks + parts)
    peak = tl.maximum(tl.max(part_peaks, 0), own_score)
    own, kept = tl.exp(own_score - peak), tl.exp(part_peaks - peak)
    part_sums = tl.load(sums + parts[:, None] * DIM + features[None, :], mask=real[None, :], other=0.0)
    total = tl.sum(part_sums * kept[:, None], 0) + own * value.to(tl.float32)
    weight = tl.sum(tl.load(weights + parts) * kept, 0) + own
    tl.store(out + head * DIM + features, (total / weight).to(out.dtype.element_ty), mask=real)


def append_and_attend(q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, positions: Tensor) -> Tensor:
    (rows, heads, dim), (_, key_heads, capacity, _) = q.shape, keys.shape
    q, k, v, positions = (x.contiguous() for x in (q, k, v, positions))
    splits, group = position_splits(rows * key_heads, capacity), heads // key_heads
    sums = q.new_empty(rows, heads, splits, dim, dtype=torch.float32)
    peaks, weights = (q.new_empty(rows, heads, splits, dtype=torch.float32) for _ in range(2))
    out = torch.empty_like(q)
    sizes = {"GROUP": group, "DIM": dim, "DIM_TILE": padded_tile(dim), "SPLITS": splits}
    # Each stage of the pipeline holds a block of keys and one of values, in as little as 99 KiB of shared memory.
    block = min(_BLOCK, max(16384 // (padded_tile(dim) * q.element_size()), _SMALLEST_DOT))
    attend_to_part[rows, key_heads, splits](
        q, keys, values, positions, sums, peaks, weights, capacity, dim**-0.5,
        GROUP_TILE=padded_tile(group), BLOCK=block, **sizes,
    )  # fmt: skip
    join_parts[rows, heads](q, k, v, keys, values, positions, sums, peaks, weights, out, capacity, dim**-0.5, **sizes)
    return out


def position_splits(programs: int, capacity: int) -> int:
    """The shares into which the positions are cut, so that `programs` for each share fill the GPU."""
    wanted = min(triton.cdiv(_WANTED_PROGRAMS, programs), triton.cdiv(capacity, _BLOCK), _MAX_SPLITS)
    return triton.next_power_of_2(wanted)


def padded_tile(size: int) -> int:
    return max(triton.next_power_of_2(size), _SMALLEST_DOT)
