"""Chooses the kernel of attention with a window or sinks, for sequences of one length."""

import functools

import torch
from torch import nn

from harness.backends.transforms import compile_whole
from harness.models.decoder import Attention, CausalAttention
from harness.models.windowed_attention import WindowedCore, fused_attention, window_mask


def use_window_kernels(model: nn.Module, length: int, device: torch.device) -> dict[str, str]:
    """Gives the entry of `method` that names it, which is empty if every layer runs on SDPA."""
    described = {}
    fused = functools.cache(
        lambda window: functools.partial(compile_whole(fused_attention), mask=window_mask(length, window, device))
    )
    for attention in [module for module in model.modules() if isinstance(module, Attention)]:
        if not isinstance(core := attention.core, WindowedCore):
            continue
        if core.part.is_causal_attention(length):
            attention.core = CausalAttention()
        elif device.type == "cuda":
            core.kernel, described = fused(core.part.visible(length)), {"attention_kernel": "flex"}
        else:
            described = {"attention_kernel": "plain"}
    return described
