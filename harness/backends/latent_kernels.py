"""Chooses how the torch backend runs latent attention, whose values are narrower than its queries and keys."""

import torch
from torch import nn
from torch.backends.cuda import SDPAParams, can_use_cudnn_attention

from harness.config.spec import Spec
from harness.models.latent_attention import LatentAttention

_PROBED_POSITIONS = 128


def choose_latent_kernel(model: nn.Module, spec: Spec, device: torch.device) -> dict[str, bool]:
    """Stops the padding of heads where cuDNN does without it, and gives the entry for a result's `method`."""
    layers = [module for module in model.modules() if isinstance(module, LatentAttention)]
    if not layers:
        return {}
    padded = spec.model.v_head_dim != spec.model.head_dim and not _cudnn_takes_both_widths(spec, device)
    for layer in layers:
        layer.pads_heads = padded
    return {"attention_heads_padded": padded}


def _cudnn_takes_both_widths(spec: Spec, device: torch.device) -> bool:
    if device.type != "cuda" or spec.train.attention == "flash" or spec.fine_tunes:
        return False
    dtype, widths = getattr(torch, spec.precision.dtype), (spec.model.head_dim,) * 2 + (spec.model.v_head_dim,)
    q, k, v = (
        torch.empty(1, 1, _PROBED_POSITIONS, width, dtype=dtype, device=device, requires_grad=not spec.serves)
        for width in widths
    )
    return can_use_cudnn_attention(SDPAParams(q, k, v, None, 0.0, True, False))
