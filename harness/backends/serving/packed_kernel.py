"""Attention of a packed pass, in Triton, as in FlashAttention-2.

The pass holds pieces of prompts end to end, and a token's position says how many tokens before it are its prompt's.
Only the first piece can continue a prompt, whose earlier keys and values are read from a ring.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.backends.serving.decode_kernel import padded_tile

_QUERY_TILE_BYTES, _KEY_TILE_BYTES = 32768, 16384  # with two stages, they fit in 99 KiB of shared memory
_NOTHING_SEEN = tl.constexpr(-1e30)  # finite, since a query may see no key of a block


@triton.jit
def _take_in(
    queries: tl.tensor, k: tl.tensor, v: tl.tensor, seen: tl.tensor,
    peak: tl.tensor, weight: tl.tensor, total: tl.tensor, scale: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    scores = tl.dot(queries, tl.trans(k.to(queries.dtype)), input_precision="ieee") * scale
    scores = tl.where(seen, scores, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    kept, shares = tl.exp(peak - new_peak), tl.exp(scores - new_peak[:, None])
    total = tl.dot(shares.to(queries.dtype), v.to(queries.dtype), total * kept[:, None], input_precision="ieee")
    return new_peak, weight * kept + tl.sum(shares, 1), total


# Triton would compile again for a size that is 1 or a multiple of 16, in the measured window.
@triton.jit(do_not_specialize=["width", "capacity", "window"])
def attend_to_pieces(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, keys: tl.tensor, values: tl.tensor, positions: tl.tensor, out: tl.tensor,
    key_head_step: tl.tensor, key_step: tl.tensor, value_head_step: tl.tensor, value_step: tl.tensor,
    width: tl.tensor, capacity: tl.tensor, window: tl.tensor, scale: tl.tensor,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, DIM: tl.constexpr, DIM_TILE: tl.constexpr,
    VALUE_DIM: tl.constexpr, VALUE_TILE: tl.constexpr, QUERIES: tl.constexpr, BLOCK: tl.constexpr,
    sinks: tl.tensor = None,
) -> None:  # fmt: skip
    """One head's tile of queries. Places count from the pass's first token, so those in the ring are negative."""
    first, head = tl.program_id(0) * QUERIES, tl.program_id(1).to(tl.int64)
    key_head, rows = head // (HEADS // KEY_HEADS), first + tl.arange(0, QUERIES)
    features, value_features = tl.arange(0, DIM_TILE)[None, :], tl.arange(0, VALUE_TILE)[None, :]
    real, cells = (rows < width)[:, None], (rows.to(tl.int64) * HEADS + head)[:, None]
    queries = tl.load(q + cells * DIM + features, mask=real & (features < DIM), other=0.0)
    oldest = rows - tl.minimum(tl.load(positions + rows, mask=rows < width, other=0).to(tl.int32), window - 1)
    lowest, cached = tl.min(oldest, 0), tl.load(positions).to(tl.int32)

    peak = tl.full([QUERIES], _NOTHING_SEEN, tl.float32)
    weight = tl.zeros([QUERIES], tl.float32)
    total = tl.zeros([QUERIES, VALUE_TILE], tl.float32)
    for start in range(lowest, 0, BLOCK):
        at = start + tl.arange(0, BLOCK)
        place, filled = ((cached + at) % capacity).to(tl.int64)[:, None], (at < 0)[:, None]
        key_cells = key_head * key_head_step + place * key_step + features
        value_cells = key_head * value_head_step + place * value_step + value_features
        old_k = tl.load(keys + key_cells, mask=filled & (features < DIM), other=0.0)
        old_v = tl.load(values + value_cells, mask=filled & (value_features < VALUE_DIM), other=0.0)
        seen = (at[None, :] >= oldest[:, None]) & (at < 0)[None, :]
        peak, weight, total = _take_in(queries, old_k, old_v, seen, peak, weight, total, scale)
    for start in range(tl.maximum(lowest, 0), tl.minimum(first + QUERIES, width), BLOCK):
        at = start + tl.arange(0, BLOCK)
        place, filled = (at.to(tl.int64) * KEY_HEADS + key_head)[:, None], (at < width)[:, None]
        new_k = tl.load(k + place * DIM + features, mask=filled & (features < DIM), other=0.0)
        new_v = tl.load(v + place * VALUE_DIM + value_features, mask=filled & (value_features < VALUE_DIM), other=0.0)
        seen = (at[None, :] >= oldest[:, None]) & (at[None, :] <= rows[:, None])
        peak, weight, total = _take_in(queries, new_k, new_v, seen, peak, weight, total, scale)

    if sinks is not None:
        weight += tl.exp(tl.load(sinks + head).to(tl.float32) - peak)
    mixed = (total / tl.where(real, weight[:, None], 1.0)).to(out.dtype.element_ty)
    tl.store(out + cells * VALUE_DIM + value_features, mixed, mask=real & (value_features < VALUE_DIM))


def attend(
    q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, positions: Tensor,
    window: int, scale: float, sinks: Tensor | None = None,
) -> Tensor:  # fmt: skip
    (width, heads, dim), (_, key_heads, value_dim) = q.shape, v.shape
    q, k, v = (x.contiguous() for x in (q, k, v))
    out = torch.empty(width, heads, value_dim, dtype=q.dtype, device=q.device)
    row_bytes = padded_tile(max(dim, value_dim)) * q.element_size()
    tile = min(_QUERY_TILE_BYTES // row_bytes, 256 // q.element_size())
    queries, block = padded_tile(tile), padded_tile(min(_KEY_TILE_BYTES // row_bytes, tile // 2))
    attend_to_pieces[triton.cdiv(width, queries), heads](
        q, k, v, keys, values, positions, out, *keys.stride()[:2], *values.stride()[:2],
        width, keys.size(1), window, scale,
        HEADS=heads, KEY_HEADS=key_heads, DIM=dim, DIM_TILE=padded_tile(dim),
        VALUE_DIM=value_dim, VALUE_TILE=padded_tile(value_dim), QUERIES=queries, BLOCK=block, sinks=sinks,
        num_warps=8 if queries * row_bytes >= _QUERY_TILE_BYTES else 4, num_stages=2,
    )  # fmt: skip
    return out
