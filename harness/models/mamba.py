"""The Mamba-2 mixer, which takes attention's place in most of Nemotron's layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.model import ModelSpec
from harness.architecture.parts import mamba
from harness.data.batch import Packing
from harness.models.delta_net import CausalConvolution, through_rule
from harness.models.linear import make_linear
from harness.models.mamba_scan import Scan, chunked_scan
from harness.models.norm import make_norm
from harness.models.rope import Rotation


class GroupedNorm(nn.Module):
    """RMSNorm within each group of features, so that tensor parallelism can deal the groups out."""

    def __init__(self, width: int, eps: float, group_size: int) -> None:
        super().__init__()
        self.eps, self.group_size = eps, group_size
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        normed = F.rms_norm(x.float().unflatten(-1, (-1, self.group_size)), (self.group_size,), eps=self.eps)
        return (normed.flatten(-2) * self.weight).to(self.weight.dtype)


def scan_operands(
    convolved: Tensor, raw_step: Tensor, step_bias: Tensor, width: int, groups: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """x, the step, b and c, from the convolution's output and the projection's last section."""
    x, shared = F.silu(convolved).to(raw_step.dtype).tensor_split([width], dim=-1)
    b, c = shared.unflatten(-1, (2, groups, -1)).unbind(-3)
    return x.unflatten(-1, (len(step_bias), -1)), F.softplus(raw_step.float() + step_bias.float()), b, c


class Mamba(nn.Module):
    """It has the DeltaNet's three stages, so that a backend can give either a library's kernel in the same way."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        part = mamba.Mamba(spec)
        self.widths, self.groups = [part.width, sum(part.convolved), spec.mamba_heads], spec.mamba_groups
        self.norm = make_norm(spec, spec.hidden)
        self.zxbcdt: nn.Module = make_linear(part, "zxbcdt")
        self.conv = CausalConvolution(sum(part.convolved), spec.mamba_conv_kernel, bias=True)
        self.step_bias = nn.Parameter(torch.empty(spec.mamba_heads))
        self.a_log = nn.Parameter(torch.empty(spec.mamba_heads))
        self.skip = nn.Parameter(torch.empty(spec.mamba_heads))
        self.rule: Scan = chunked_scan
        self.out_norm = GroupedNorm(part.width, spec.norm_eps, part.width // spec.mamba_groups)
        self.out: nn.Module = make_linear(part, "out")

    def forward(self, x: Tensor, rotation: Rotation | None, packing: Packing | None = None) -> Tensor:
        return through_rule(self, x, packing)

    def before_rule(
        self, x: Tensor, positions: Tensor | None = None
    ) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]:
        gate, xbc, raw_step = self.zxbcdt(self.norm(x)).split(self.widths, dim=-1)
        x, step, b, c = scan_operands(self.conv(xbc, positions), raw_step, self.step_bias, self.widths[0], self.groups)
        return (x, step, -self.a_log.float().exp(), b, c, self.skip.float()), gate

    def after_rule(self, read: Tensor, gate: Tensor) -> Tensor:
        return self.out(self.out_norm(read.flatten(2) * F.silu(gate.float())))
