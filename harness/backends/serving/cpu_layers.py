"""Decode layouts for `cpu_kernels=true`: on a CPU, an fp32 GEMM of a few rows is otherwise mostly overhead."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.models.moe import GroupedLinear
from harness.precision.grouped import grouped_linear

_FEW_ROWS_AN_EXPERT = 2
_TILE = 64


def for_cpu(layer: nn.Module) -> nn.Module:
    """Gives the layer in a CPU's layout, or the layer itself if there is nothing to gain."""
    if (
        not isinstance(layer, nn.Linear | GroupedLinear)
        or not layer.weight.is_cpu
        or layer.weight.dtype != torch.float32
    ):
        return layer
    if isinstance(layer, GroupedLinear):
        return CpuExperts(layer)
    return layer if len(layer.weight) % _TILE else TiledLinear(layer)


class TiledLinear(nn.Module):
    """BLAS copies a weight into narrow tiles in every product. These are narrow already."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight.unflatten(0, (-1, _TILE)).mT.contiguous(), requires_grad=False)
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        tiles = torch.bmm(x.flatten(0, -2).expand(len(self.weight), -1, -1), self.weight)
        y = tiles.transpose(0, 1).reshape(*x.shape[:-1], -1)
        return y if self.bias is None else y + self.bias


class CpuExperts(nn.Module):
    """The grouped product is a loop over all the experts there."""

    def __init__(self, layer: GroupedLinear) -> None:
        super().__init__()
        by_input = layer.weight.unflatten(0, (layer.experts, -1)).mT.contiguous()  # [expert, in, out]
        self.weight = nn.Parameter(by_input, requires_grad=False)

    def forward(self, rows: Tensor, ends: Tensor) -> Tensor:
        experts, width, _ = self.weight.shape
        if len(rows) > _FEW_ROWS_AN_EXPERT * experts:
            return grouped_linear(rows, self.weight.mT, ends)
        # A row's product is its expert's lines, each times one of its values, summed: one call for all of them.
        expert = (torch.arange(len(rows))[:, None] >= ends).sum(dim=1, keepdim=True)
        lines = expert * width + torch.arange(width)
        return F.embedding_bag(lines, self.weight.flatten(0, 1), mode="sum", per_sample_weights=rows)
