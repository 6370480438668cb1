"""What lies between an MLP's two GEMMs."""

import torch.nn.functional as F
from torch import Tensor

from harness.architecture.parts.mlp import CLAMP


def swiglu(wide: Tensor) -> Tensor:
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
