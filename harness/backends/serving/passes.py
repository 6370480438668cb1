"""A block's two passes in inference: over whole prompts, and over one new token of each request."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.backends.serving.caches import Cache, DeltaState, Latents, NoCache, decode_attention, in_cache_format
from harness.backends.serving.latent_decode import latent_attention
from harness.models.decoder import Mixture
from harness.models.delta_rule import delta_rule_step, delta_rule_with_state
from harness.models.rope import Rotation

Join = Callable[[Tensor], Tensor]  # sums the tensor-parallel ranks' partial results


def prefill_block(
    block: Any, x: Tensor, rotation: Rotation | None, cache: Cache, join: Join
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Also gives what to store. The caller stores it, as compiled code could copy the whole cache to do so."""
    mixer = block.attention
    if isinstance(cache, NoCache):
        return feed_forward(block.feed_forward, x, join)[0], ()
    if isinstance(cache, Latents):
        q, rotary_q, *cached = mixer.project(x, rotation)
        x = feed_forward(block.feed_forward, x + join(mixer.attend(q, rotary_q, *cached)), join)[0]
        return x, (in_cache_format(torch.cat(cached, dim=-1), cache.latents.dtype),)
    if isinstance(cache, DeltaState):
        inputs, gate, ba = mixer.project(x)
        read, state = delta_rule_with_state(*mixer.rule_operands(mixer.conv(inputs), ba))
        kept = cache.recent.size(1)
        update, remembered = mixer.after_rule(read, gate), (state, F.pad(inputs, (0, 0, kept, 0))[:, x.size(1) :])
    else:
        q, k, v, gate = mixer.project(x, rotation)
        update = mixer.after_core(mixer.core(q, k, v), gate)
        remembered = tuple(in_cache_format(new.transpose(1, 2), cache.keys.dtype) for new in (k, v))  # type: ignore[assignment]
    return feed_forward(block.feed_forward, x + join(update), join)[0], remembered


def decode_block(
    block: Any, x: Tensor, rotation: Rotation | None, cache: Cache, positions: Tensor, join: Join
) -> tuple[Tensor, Tensor | None]:
    """x is [row, 1, feature], and the cache has as many slots. Also gives the experts that were chosen."""
    mixer = block.attention
    if isinstance(cache, NoCache):
        return feed_forward(block.feed_forward, x, join)
    if isinstance(cache, DeltaState):
        inputs, gate, ba = mixer.project(x)
        window = torch.cat([cache.recent, inputs], dim=1)
        convolved = (window.float() * mixer.conv.weight.float().T).sum(dim=1, keepdim=True)
        read, state = delta_rule_step(cache.state, *mixer.rule_operands(convolved, ba))
        cache.state.copy_(state)
        cache.recent.copy_(window[:, 1:])
        update = mixer.after_rule(read, gate)
    elif isinstance(cache, Latents):
        q, rotary_q, latent, rotary_k = mixer.project(x, rotation)
        new = in_cache_format(torch.cat([latent, rotary_k], dim=-1), cache.latents.dtype)
        absorbed = mixer.absorb(q[:, 0], rotary_q[:, 0])
        mixed = latent_attention(absorbed, new, cache.latents, positions, latent.size(-1), mixer.scale)
        update = mixer.after_absorbed(mixed)
    else:
        q, k, v, gate = mixer.project(x, rotation)
        k, v = (in_cache_format(new[:, 0], cache.keys.dtype) for new in (k, v))
        mixed = decode_attention(q[:, 0], k, v, cache.keys, cache.values, positions, getattr(mixer.core, "sinks", None))
        update = mixer.after_core(mixed.view(len(x), 1, -1), gate)
    return feed_forward(block.feed_forward, x + join(update), join)


def feed_forward(layer: Any, x: Tensor, join: Join) -> tuple[Tensor, Tensor | None]:
    if layer is None:
        return x, None
    if not isinstance(layer, Mixture):
        return x + join(layer(x)[0]), None
    normed = layer.norm(x).view(1, -1, x.size(-1))  # as one sequence, so that balanced routing deals across requests
    chosen, weights, _ = layer.router.choose(normed)
    return x + join(layer.mix(normed, chosen, weights)).view_as(x), chosen
