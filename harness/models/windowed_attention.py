"""Attention over a sliding window, with a learned sink for each head.

A sink is one more logit in a head's softmax, with no value, so the head can attend to nothing. That only scales the
ordinary output, by sigmoid(logsumexp of the scores - sink), which lets a fused kernel that knows nothing of sinks do
the rest. On a GPU that kernel is FlexAttention, whose block mask skips the tiles outside the window. It has no backward
pass on a CPU, where the plain kernel forms all the scores.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from harness.architecture.parts.windowed_attention import WindowedAttention

_TILE = 128  # FlexAttention's default


class WindowedCore(nn.Module):
    """Attention over [batch, position, head, feature] tensors. A backend may swap its kernel."""

    def __init__(self, part: WindowedAttention) -> None:
        super().__init__()
        self.part = part
        self.sinks = nn.Parameter(torch.empty(part.model.heads)) if part.model.attention_sinks else None
        self.kernel: Callable[..., Tensor] = functools.partial(plain_attention, window=part.window)

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.kernel(*(x.transpose(1, 2) for x in (q, k, v)), self.sinks).transpose(1, 2).flatten(2)


def plain_attention(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, window: int) -> Tensor:
    length = q.size(2)
    visible = torch.ones(length, length, dtype=torch.bool, device=q.device).tril().triu(1 - (window or length))
    return masked_attention(q, k, v, sinks, visible)


def masked_attention(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, visible: Tensor) -> Tensor:
    scores = (q.unflatten(1, (k.size(1), -1)) @ k[:, :, None].mT).float() * q.size(-1) ** -0.5
    return (
        softmax_with_sinks(scores.masked_fill(~visible, -torch.inf), sinks)
        .to(v.dtype)
        .matmul(v[:, :, None])
        .flatten(1, 2)
    )


def softmax_with_sinks(scores: Tensor, sinks: Tensor | None) -> Tensor:
    """Of [batch, key head, query head within it, query, key] scores."""
    if sinks is None:
        return scores.softmax(dim=-1)
    column = sinks.to(scores.dtype).view(*scores.shape[1:3], 1, 1).expand(*scores.shape[:-1], 1)
    return torch.cat([scores, column], dim=-1).softmax(dim=-1)[..., :-1]


def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, mask: BlockMask, scale: float | None = None
) -> Tensor:
    """It is fused only once it is compiled."""
    mixed, extra = flex_attention(
        q, k, v, block_mask=mask, scale=scale, enable_gqa=True, return_aux=AuxRequest(lse=True)
    )
    if sinks is None:
        return mixed
    assert extra.lse is not None
    return (mixed * (extra.lse - sinks[:, None]).sigmoid()[..., None]).to(q.dtype)


def window_mask(length: int, window: int, device: torch.device) -> BlockMask:
    """It is worked out by tiles, since `create_block_mask` would form the mask of every pair of positions."""
    tiles = torch.arange(0, length, _TILE)
    apart = (tiles[:, None] - tiles)[None, None]
    nearest, farthest = apart - (_TILE - 1), apart + (_TILE - 1)
    inside = tiles + _TILE <= length
    whole = (nearest >= 0) & (farthest < window) & inside[:, None]
    partial = (farthest >= 0) & (nearest < window) & ~whole

    def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < window)

    return BlockMask.from_kv_blocks(*_listed(partial), *_listed(whole), _TILE, sees, (length, length)).to(device)


def mask_from(first_keys: Tensor) -> BlockMask:
    """Each query of [row, position] sees the keys from its first one up to itself. First keys never fall."""
    length = first_keys.size(1)
    tiles = torch.arange(0, length, _TILE, device=first_keys.device)
    # The kernel asks about the positions past the end of its last tile too.
    padded = first_keys[:, torch.arange(len(tiles) * _TILE, device=tiles.device).clamp(max=length - 1)]
    earliest, latest = (padded[:, None, place::_TILE, None] for place in (0, _TILE - 1))
    whole = (tiles < tiles[:, None]) & (tiles >= latest) & (tiles + _TILE <= length)[:, None]
    partial = (tiles <= tiles[:, None]) & (tiles + _TILE > earliest) & ~whole

    def sees(row: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (key >= padded[row, query])

    return BlockMask.from_kv_blocks(*_listed(partial), *_listed(whole), _TILE, sees, (length, length))


def _listed(tiles: Tensor) -> tuple[Tensor, Tensor]:
    return tiles.sum(dim=-1, dtype=torch.int32), tiles.int().argsort(descending=True, stable=True).int()
