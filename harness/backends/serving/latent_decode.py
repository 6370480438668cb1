"""The operator through which a decode step of latent attention appends to its KV cache and attends to it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.backends.serving.caches import Latents


def attend_on_cpu(q: Tensor, new: Tensor, cache: Tensor, positions: Tensor, rank: int, scale: float) -> Tensor:
    Latents(cache).append(positions, new)
    length = max(positions.tolist()) + 1
    latents, mask = cache[:, None, :length].to(q.dtype), (torch.arange(length) <= positions[:, None])[:, None, None]
    mixed = F.scaled_dot_product_attention(q[:, None], latents, latents, mask, scale=scale)  # heads act as positions
    return mixed[:, 0, :, :rank].clone(memory_format=torch.contiguous_format)


def _attend_on_gpu(q: Tensor, new: Tensor, cache: Tensor, positions: Tensor, rank: int, scale: float) -> Tensor:
    from harness.backends.serving.latent_kernel import attend  # a CPU's torch comes without Triton

    Latents(cache).append(positions, new)
    return attend(q, cache, positions, rank, scale)


def _mixed_latents(q: Tensor, new: Tensor, cache: Tensor, positions: Tensor, rank: int, scale: float) -> Tensor:
    return q.new_empty(*q.shape[:2], rank)


# Absorbed queries, [row, head, feature], give each head's weighted sum of the first `rank` features of the cache.
_library = torch.library.Library("harness", "FRAGMENT")
_library.define(
    "latent_attention(Tensor q, Tensor new, Tensor(a!) cache, Tensor positions, int rank, float scale) -> Tensor"
)
_library.impl("latent_attention", attend_on_cpu, "CPU")
_library.impl("latent_attention", _attend_on_gpu, "CUDA")
torch.library.register_fake("harness::latent_attention", _mixed_latents, lib=_library)
latent_attention = torch.ops.harness.latent_attention.default
