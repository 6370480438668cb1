"""Rotary position embedding, in the half-split layout of Hugging Face checkpoints."""

import math

import torch
from torch import Tensor

from harness.config.spec import ModelSpec

Rotation = tuple[Tensor, Tensor]  # cosines and sines in fp32, each [position, 1, rotary_dim / 2], or in packs one a row


def rotation_table(spec: ModelSpec, length: int, device: torch.device) -> Rotation:
    exponents = torch.arange(0, spec.rotary_dim, 2, device=device, dtype=torch.float32) / spec.rotary_dim
    frequencies = 1 / spec.rope_theta**exponents
    if spec.uses_yarn:
        stretched = frequencies / (spec.rope_scaling_factor or 1)
        frequencies = torch.lerp(frequencies, stretched, _yarn_ramp(spec, device))
    elif spec.rope_scaling_factor is not None and spec.rope_scaling == "longrope":
        divisors = spec.longrope_long if length > spec.rope_original_positions else spec.longrope_short
        frequencies = frequencies / torch.tensor(list(map(float, divisors)), device=device)
    elif spec.rope_scaling_factor is not None:
        # Llama 3: slow rotations are stretched, fast ones kept, and those between are blended.
        turns = spec.rope_original_positions * frequencies / (2 * math.pi)
        low, high = spec.rope_low_freq_factor, spec.rope_high_freq_factor
        kept = ((turns - low) / (high - low)).clamp(0, 1)
        frequencies = torch.lerp(frequencies / spec.rope_scaling_factor, frequencies, kept)
    angles = torch.arange(length, device=device, dtype=torch.float32)[:, None, None] * frequencies
    return angles.cos() * spec.rotation_gain, angles.sin() * spec.rotation_gain


def _yarn_ramp(spec: ModelSpec, device: torch.device) -> Tensor:
    """How far each rotation is stretched: not at all if it turns `beta_fast` times in the original context."""

    def pair_that_turns(times: float) -> float:
        return spec.rotary_dim / 2 * math.log(spec.rope_original_positions / (2 * math.pi * times), spec.rope_theta)

    low, high = pair_that_turns(spec.yarn_beta_fast), pair_that_turns(spec.yarn_beta_slow)
    low, high = (math.floor(low), math.ceil(high)) if spec.yarn_truncate else (low, high)
    low, high = max(low, 0), min(high, spec.rotary_dim - 1)
    return ((torch.arange(spec.rotary_dim // 2, device=device) - low) / (high - low or 1e-3)).clamp(0, 1)


def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    """Features beyond the table's are left as they are."""
    cos, sin = rotation
    if (width := 2 * cos.size(-1)) < x.size(-1):
        return torch.cat([rotate(x[..., :width], rotation), x[..., width:]], dim=-1)
    first, second = x.float().chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)
