"""A block's pass over packed pieces of prompts.

The block is compiled in parts around the attention and the cache, which alone know a prompt's length.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.backends.serving.caches import Cache, DeltaState, KeyValues, Latents, in_cache_format
from harness.backends.serving.packed_attention import packed_attention
from harness.backends.serving.packing import Packed
from harness.backends.serving.passes import Join, feed_forward
from harness.backends.transforms import Forward
from harness.models.delta_rule import CHUNK, packed_delta_rule
from harness.models.rope import Rotation


class PackedBlocks:
    def __init__(self, compiled: Callable[[Forward], Forward], join: Join) -> None:
        self._join = join
        self._project, self._project_latents = compiled(_project), compiled(_project_latents)
        self._delta_net, self._finish = compiled(_delta_net), compiled(_finish)

    def __call__(self, block: Any, x: Tensor, rotation: Rotation | None, cache: Cache, packed: Packed) -> Tensor:
        """x is [1, token, feature]. It also fills the cache."""
        mixer, slot, mixed, gate = block.attention, packed.first.slot, None, None
        if isinstance(cache, KeyValues):
            q, k, v, gate, *stored = self._project(mixer, x, rotation, cache.keys.dtype)
            capacity, sinks = cache.keys.size(2), getattr(mixer.core, "sinks", None)
            rings = cache.keys[slot], cache.values[slot]  # a ring is as long as its layer's window
            mixed = packed_attention(q, k, v, *rings, packed.positions, capacity, q.size(-1) ** -0.5, sinks)
            cache.store_packed(packed.cells(capacity), *stored)
        elif isinstance(cache, Latents):
            q, k, v, new = self._project_latents(mixer, x, rotation, cache.latents.dtype)
            capacity = cache.latents.size(1)
            # Projecting the earlier latents up again takes fewer FLOPs than a chunk's absorbed attention would.
            earlier = cache.latents[slot, : max(packed.first.start, 1)].to(x.dtype)
            rings = (y.transpose(0, 1) for y in _by_head(mixer, *earlier.split(mixer.latent_widths, dim=-1)))  # type: ignore[assignment]
            mixed = packed_attention(q, k, v, *rings, packed.positions, capacity, mixer.scale)
            cache.store_packed(packed.cells(capacity), new)
        elif isinstance(cache, DeltaState):
            entering = cache.state[slot].clone(), cache.recent[slot].clone()  # compiled code gets no view of a cache
            mixed, gate, states, inputs = self._delta_net(mixer, x, *entering, packed.positions, packed.real)
            back = torch.arange(-cache.recent.size(1), 0, device=x.device)
            recent = inputs[packed.last_rows[:, None] + 1 + cache.recent.size(1) + back]
            own = (packed.filled[:, None] + back >= 0)[..., None]
            cache.store(packed.slots, states[packed.last_rows // CHUNK], recent.where(own, 0))
        return self._finish(block, x, mixed, gate, type(cache), packed.real, self._join)


def _project(mixer: Any, x: Tensor, rotation: Rotation | None, dtype: torch.dtype) -> tuple[Any, ...]:
    *heads, gate = mixer.project(x, rotation)
    q, k, v = (y[0].contiguous() for y in heads)
    return q, k, v, gate, in_cache_format(k, dtype), in_cache_format(v, dtype)


def _project_latents(mixer: Any, x: Tensor, rotation: Rotation, dtype: torch.dtype) -> tuple[Tensor, ...]:
    q, rotary_q, latent, rotary_k = (y[0] for y in mixer.project(x, rotation))
    k, v = _by_head(mixer, latent, rotary_k)
    stored = in_cache_format(torch.cat([latent, rotary_k], dim=-1), dtype)
    return torch.cat([q, rotary_q], dim=-1), k, v.contiguous(), stored


def _by_head(mixer: Any, latent: Tensor, rotary_k: Tensor) -> tuple[Tensor, Tensor]:
    """Keys and values, [token, head, feature]."""
    projected = torch.nn.functional.linear(latent, mixer.kv_up.weight)
    k, v = projected.unflatten(-1, (mixer.heads, -1)).split(mixer.key_and_value_widths, dim=-1)
    return torch.cat([k, rotary_k[:, None].expand(-1, mixer.heads, -1)], dim=-1), v


def _delta_net(
    mixer: Any, x: Tensor, state: Tensor, recent: Tensor, positions: Tensor, real: Tensor
) -> tuple[Tensor, ...]:
    """Also the state after each chunk of the rule, and the convolution's inputs, with the earlier ones in front."""
    new, gate, ba = mixer.project(x)
    inputs, kept = torch.cat([recent, new[0]]), len(recent)
    convolved = sum(
        inputs[shift : shift + x.size(1)].float().where(positions[:, None] >= kept - shift, 0) * tap
        for shift, tap in enumerate(mixer.conv.weight.float().unbind(1))
    )
    q, k, v, log_decay, beta = mixer.rule_operands(convolved[None], ba)  # type: ignore[index]
    operands = q, k, v, log_decay.where(real, 0), beta.where(real, 0)  # so padding leaves the state as it is
    read, states = packed_delta_rule(*operands, state, positions[::CHUNK] > 0)
    return read, gate, states, inputs


def _finish(block: Any, x: Tensor, mixed: Any, gate: Tensor | None, kind: type, real: Tensor, join: Join) -> Tensor:
    """Padding is kept at zero, where it cannot raise the scale of a quantized tensor."""
    mixer = block.attention
    if kind is DeltaState:
        x = x + join(mixer.after_rule(mixed.where(real[..., None], 0), gate))
    elif mixed is not None:
        mixed = mixed.flatten(1)[None].where(real, 0)
        x = x + join(mixer.out(mixed) if kind is Latents else mixer.after_core(mixed, gate))
    return feed_forward(block.feed_forward, x.where(real, 0), join)[0].where(real, 0)
