"""Each layer's KV cache or recurrent state for the requests in flight, allocated once with a slot for each."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.architecture.parts.attention import Attention
from harness.architecture.parts.delta_net import DeltaNet
from harness.architecture.parts.latent_attention import LatentAttention
from harness.architecture.parts.windowed_attention import WindowedAttention
from harness.architecture.whole import architecture_of
from harness.backends.serving.packing import Cells
from harness.config.spec import ModelSpec, Spec
from harness.models.windowed_attention import softmax_with_sinks
from harness.precision.quantizers import E4M3

_E4M3_MAX = torch.finfo(E4M3).max


class KeyValues(NamedTuple):
    """A ring: position p lies at p modulo the capacity, so a windowed layer's has room for its window alone."""

    keys: Tensor  # [slot, key head, position, feature]
    values: Tensor

    def store(self, slots: Tensor, k: Tensor, v: Tensor) -> None:
        """Whole prompts, [request, key head, position, feature], already in the cache's format."""
        length, capacity = k.size(2), self.keys.size(2)
        for cache, new in zip(self, map(_indexable, (k, v)), strict=True):
            kept = new[:, :, -capacity:].roll(length % capacity, dims=2) if length > capacity else new
            _indexable(cache)[slots, :, :length] = kept

    def store_packed(self, cells: Cells, k: Tensor, v: Tensor) -> None:
        """A packed pass's tokens, [token, key head, feature]."""
        for cache, new in zip(self, (k, v), strict=True):
            _indexable(cache)[cells.slots, :, cells.places] = _indexable(new)[cells.rows]

    def written_at_rest(self, slot: int) -> list[Tensor]:
        """What a decode step overwrites in a slot that takes no part in it."""
        return [cache[slot, :, 0] for cache in self]


class DeltaState(NamedTuple):
    state: Tensor  # [slot, value head, key feature, value feature], fp32
    recent: Tensor  # [slot, position, channel]: the convolution's last inputs

    def store(self, slots: Tensor, state: Tensor, recent: Tensor) -> None:
        self.state[slots], self.recent[slots] = state, recent

    def written_at_rest(self, slot: int) -> list[Tensor]:
        return [self.state[slot], self.recent[slot]]


class Latents(NamedTuple):
    latents: Tensor  # [slot, position, feature]: the latent, then the rotary key

    def store(self, slots: Tensor, new: Tensor) -> None:
        _indexable(self.latents)[slots, : new.size(1)] = _indexable(new)

    def store_packed(self, cells: Cells, new: Tensor) -> None:
        _indexable(self.latents)[cells.slots, cells.places] = _indexable(new)[cells.rows]

    def written_at_rest(self, slot: int) -> list[Tensor]:
        return [self.latents[slot, 0]]

    def append(self, positions: Tensor, new: Tensor) -> None:
        """One token for each slot, [slot, 1, feature]."""
        _indexable(self.latents).scatter_(1, positions[:, None, None].expand_as(new), _indexable(new))


class NoCache(NamedTuple):
    """Of a layer with no mixer."""

    def store(self, slots: Tensor) -> None:
        pass

    def written_at_rest(self, slot: int) -> list[Tensor]:
        return []


Cache = KeyValues | DeltaState | Latents | NoCache
_CACHE_OF: dict[type, Callable[..., Cache]] = {
    Attention: KeyValues,
    WindowedAttention: KeyValues,
    DeltaNet: DeltaState,
    LatentAttention: Latents,
}


def allocate(spec: Spec, model: ModelSpec, layer: int, device: torch.device, positions: int = 0) -> Cache:
    if (mixer := architecture_of(model).layers[layer].mixer) is None:
        return NoCache()
    plain, slots = getattr(torch, spec.precision.dtype), spec.infer.concurrency
    dtypes = {"kv_cache": E4M3 if spec.infer.kv_cache == "fp8" else plain, "float32": torch.float32, "plain": plain}
    declared = mixer.cache(positions or spec.infer.positions)
    return _CACHE_OF[type(mixer)](
        *(torch.zeros(slots, *shape, dtype=dtypes[kind], device=device) for shape, kind in declared)
    )


def in_cache_format(x: Tensor, dtype: torch.dtype) -> Tensor:
    """FP8 has a scale of 1 and saturates, as in vLLM without calibration."""
    return x.clamp(-_E4M3_MAX, _E4M3_MAX).to(E4M3) if dtype == E4M3 else x


def _indexable(x: Tensor) -> Tensor:
    return x.view(torch.uint8) if x.dtype == E4M3 else x


def attend_on_cpu(
    q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, positions: Tensor, sinks: Tensor | None = None
) -> Tensor:
    rows, places, cells = torch.arange(len(q)), positions.tolist(), positions % keys.size(2)
    _indexable(keys)[rows, :, cells], _indexable(values)[rows, :, cells] = _indexable(k), _indexable(v)
    length = min(max(places) + 1, keys.size(2))
    mask = None if min(places) + 1 >= length else (torch.arange(length) <= positions[:, None])[:, None, None]
    grouped = q.unflatten(1, (keys.size(1), -1))  # heads that share keys take the place of positions
    keys, values = (cache[:, :, :length].to(q.dtype) for cache in (keys, values))
    if sinks is not None:
        scores = (grouped @ keys.mT).float() * q.size(-1) ** -0.5
        scores = scores if mask is None else scores.masked_fill(~mask, -torch.inf)
        return (softmax_with_sinks(scores[:, :, :, None], sinks)[:, :, :, 0].to(q.dtype) @ values).reshape(q.shape)
    return F.scaled_dot_product_attention(grouped, keys, values, attn_mask=mask).reshape(q.shape).contiguous()


def _attend_on_gpu(*operands: Tensor) -> Tensor:
    from harness.backends.serving.decode_kernel import append_and_attend  # a CPU's torch comes without Triton

    return append_and_attend(*operands)


# One new token a row, [row, head, feature], is written at its position and attends to the cache up to there.
# torch.library.custom_op would add about 50 microseconds to each call.
_library = torch.library.Library("harness", "FRAGMENT")
_library.define(
    "decode_attention(Tensor q, Tensor k, Tensor v, Tensor(a!) keys, Tensor(b!) values, Tensor positions, "
    "Tensor? sinks=None) -> Tensor"
)
_library.impl("decode_attention", attend_on_cpu, "CPU")
_library.impl("decode_attention", _attend_on_gpu, "CUDA")
torch.library.register_fake("harness::decode_attention", lambda q, *_: q.new_empty(q.shape), lib=_library)
decode_attention = torch.ops.harness.decode_attention.default
