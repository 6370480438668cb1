"""The two things that Megatron's Mamba mixer takes from mamba-ssm, in plain torch, for a rank with no GPU."""

import sys
import types
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.data.batch import Packing
from harness.models.delta_net import causal_convolution
from harness.models.mamba import GroupedNorm, scan_operands
from harness.models.mamba_scan import chunked_scan


class _Norm(GroupedNorm):
    def __init__(self, width: int, eps: float, group_size: int, dtype: torch.dtype, **_: Any) -> None:
        super().__init__(width, eps, group_size)
        self.to(dtype)


def convolve_and_scan(
    zxbcdt: Tensor, taps: Tensor, bias: Tensor, step_bias: Tensor, rate: Tensor,
    *, D: Tensor, ngroups: int, seq_idx: Tensor | None = None, **_: Any,
) -> Tensor:  # fmt: skip
    """mamba-ssm's `mamba_split_conv1d_scan_combined`, as Megatron calls it."""
    width = zxbcdt.size(-1) - len(taps) - len(rate)
    gate, xbc, raw_step = zxbcdt.split([width, len(taps), len(rate)], dim=-1)
    packing = None if seq_idx is None else _packing(seq_idx)
    convolved = causal_convolution(xbc, taps, bias, packing.positions if packing else None)
    x, step, b, c = scan_operands(convolved, raw_step, step_bias, width, ngroups)
    return chunked_scan(x, step, rate, b, c, D.float(), packing).flatten(2) * F.silu(gate)


def _packing(examples: Tensor) -> Packing:
    """From the number of each token's example, in one row."""
    lengths = examples[0].bincount()
    boundaries = F.pad(lengths.cumsum(0), (1, 0)).int()
    positions = torch.arange(examples.size(1)) - boundaries[examples]
    return Packing(positions, boundaries, boundaries.numpy(), int(lengths.max()))


def provide_plain_mamba() -> None:
    """Call it before Megatron is imported, as that subclasses the norm. Only its inference calls the other scan."""
    modules: dict[str, dict[str, Any]] = {
        "layernorm_gated": {"RMSNorm": _Norm},
        "ssd_combined": {"mamba_split_conv1d_scan_combined": convolve_and_scan, "mamba_chunk_scan_combined": None},
    }
    for name, contents in modules.items():
        module = types.ModuleType(f"mamba_ssm.ops.triton.{name}")
        vars(module).update(contents)
        sys.modules[module.__name__] = module
