"""What lies between an MLP's two GEMMs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.architecture.parts.mlp import CLAMP


class _Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wide: Tensor) -> Tensor:
        ctx.save_for_backward(wide)
        gate, up = wide.chunk(2, dim=-1)
        return F.silu(gate) * up

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (wide,) = ctx.saved_tensors
        gate, up = wide.float().unflatten(-1, (2, -1)).split(1, dim=-2)
        sigmoid, is_gate = gate.sigmoid(), torch.arange(2, device=wide.device)[:, None] == 0
        slopes = torch.where(is_gate, up * (1 + gate * (1 - sigmoid)), gate) * sigmoid
        return (gradient.unsqueeze(-2) * slopes).flatten(-2).to(wide.dtype)


def swiglu(wide: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        return _Swiglu.apply(wide)
    gate, up = wide.chunk(2, dim=-1)
    return F.silu(gate) * up


def _clamped_quick_geglu(wide: Tensor) -> Tensor:
    gate, up = wide.chunk(2, dim=-1)
    gate = gate.clamp(max=CLAMP)
    return gate * (1.702 * gate).sigmoid() * (up.clamp(-CLAMP, CLAMP) + 1)


def activate(name: str, wide: Tensor) -> Tensor:
    if name == "swiglu":
        return swiglu(wide)
    if name == "gelu":
        return F.gelu(wide, approximate="tanh")
    return F.relu(wide).square() if name == "squared_relu" else _clamped_quick_geglu(wide)
