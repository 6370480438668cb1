"""The gated DeltaNet, which takes attention's place in most of Qwen3-Next's layers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.model import ModelSpec
from harness.architecture.parts import delta_net
from harness.data.batch import Packing
from harness.models.delta_rule import DeltaRule, chunked_delta_rule
from harness.models.linear import make_linear, section_rows
from harness.models.norm import make_norm
from harness.models.rope import Rotation

_UNIT_LENGTH_EPS = 1e-6  # as in fla and transformers


class CausalConvolution(nn.Module):
    """Each channel by itself, over [batch, position, channel], in fp32. Shifted sums need no transposed copy."""

    def __init__(self, channels: int, kernel: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(channels, kernel))
        self.bias = nn.Parameter(torch.empty(channels)) if bias else None

    def forward(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        return causal_convolution(x, self.weight, self.bias, positions)


def causal_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, positions: Tensor | None = None) -> Tensor:
    """With each token's position in its example, no tap reaches back past an example's start."""
    length, taps = x.size(1), weight.float().unbind(1)
    padded = F.pad(x.float(), (0, 0, len(taps) - 1, 0))

    def tapped(shift: int) -> Tensor:
        earlier, back = padded[:, shift : shift + length], len(taps) - 1 - shift
        return (earlier if positions is None else earlier.where(positions[..., None] >= back, 0)) * taps[shift]

    total = tapped(0)
    for shift in range(1, len(taps)):
        total = total + tapped(shift)
    return total if bias is None else total + bias


def through_rule(mixer: Any, x: Tensor, packing: Packing | None) -> Tensor:
    """The three stages of a recurrent mixer. In packs its state starts afresh with each example."""
    operands, gate = mixer.before_rule(x, packing.positions if packing else None)
    return mixer.after_rule(mixer.rule(*operands, packing) if packing else mixer.rule(*operands), gate)


class DeltaNet(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.key_heads, self.value_heads = spec.gdn_key_heads, spec.gdn_value_heads
        part = delta_net.DeltaNet(spec)
        self.widths = section_rows(part, "conv")  # q, k, v
        self.norm = make_norm(spec, spec.hidden)
        self.qkvz: nn.Module = make_linear(part, "qkvz")
        self.ba = make_linear(part, "ba")  # beta, then alpha
        self.conv = CausalConvolution(sum(self.widths), spec.gdn_conv_kernel)
        self.dt_bias = nn.Parameter(torch.empty(self.value_heads))
        self.a_log = nn.Parameter(torch.empty(self.value_heads))
        self.rule: DeltaRule = chunked_delta_rule
        self.out_norm = nn.RMSNorm(spec.gdn_value_head_dim, eps=spec.norm_eps)  # never zero-centred in checkpoints
        self.out: nn.Module = make_linear(part, "out")

    def forward(self, x: Tensor, rotation: Rotation | None, packing: Packing | None = None) -> Tensor:
        return through_rule(self, x, packing)

    def before_rule(
        self, x: Tensor, positions: Tensor | None = None
    ) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]:
        qkv, gate, ba = self.project(x)
        return self.rule_operands(self.conv(qkv, positions), ba), gate

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.norm(x)
        qkv, gate = self.qkvz(x).split([sum(self.widths), self.widths[-1]], dim=-1)
        return qkv, gate, self.ba(x)

    def rule_operands(self, convolved: Tensor, ba: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        q, k, v = F.silu(convolved).split(self.widths, dim=-1)
        q, k = self._unit_heads(q, ba.dtype), self._unit_heads(k, ba.dtype)
        v = v.to(ba.dtype).unflatten(-1, (self.value_heads, -1))
        beta, alpha = ba.chunk(2, dim=-1)
        log_decay = -self.a_log.float().exp() * F.softplus(alpha.float() + self.dt_bias.float())
        return q, k, v, log_decay, beta.sigmoid()

    def after_rule(self, read: Tensor, gate: Tensor) -> Tensor:
        return self.out(self.out_norm(read).flatten(2) * F.silu(gate))

    def _unit_heads(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Queries or keys of length one, a copy for each value head that shares them."""
        x = x.unflatten(-1, (self.key_heads, -1))
        x = x * (x.square().sum(dim=-1, keepdim=True) + _UNIT_LENGTH_EPS).rsqrt()
        return x.to(dtype).repeat_interleave(self.value_heads // self.key_heads, dim=2)
