"""Dropless mixture of experts. Every shape is static and no count is read on the host, so a step never waits."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.model import ModelSpec
from harness.architecture.parts.experts import Experts as ExpertsPart
from harness.models.activation import activate
from harness.models.activation import swiglu as swiglu
from harness.models.linear import make_linear, sides
from harness.models.router import Router as Router
from harness.precision.grouped import grouped_linear


class SharedExpert(nn.Module):
    """The expert that every token passes through, perhaps behind a gate of its own."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        part, self.activation = ExpertsPart(spec), spec.activation
        self.up: nn.Module = make_linear(part, "shared.up")
        self.down: nn.Module = make_linear(part, "shared.down")
        self.gate = make_linear(part, "shared.gate") if spec.shared_expert_gate else None

    def forward(self, x: Tensor) -> Tensor:
        output = self.down(activate(self.activation, self.up(x)))
        return output if self.gate is None else output * self.gate(x).sigmoid()


class Placement(NamedTuple):
    """Where each pick, one token's choice of one expert, lies among rows sorted by expert."""

    row_of_pick: Tensor
    pick_of_row: Tensor  # -1 in a padding row
    ends: Tensor  # the row after each expert's last, int32
    padded: bool


def place(chosen: Tensor, experts: int, alignment: int, allow_empty: bool = False) -> Placement:
    """With `alignment` above 1, each expert gets a multiple of that many rows: a positive one, unless `allow_empty`."""
    sorted_experts, order = chosen.flatten().to(torch.int32).sort(stable=True)
    picks = torch.arange(len(order), device=chosen.device)
    ends = torch.searchsorted(
        sorted_experts, torch.arange(experts, device=chosen.device, dtype=torch.int32), right=True
    )
    rows, pick_of_row = picks, order
    if alignment > 1:
        counts = torch.cat([ends[:1], ends[1:] - ends[:-1]])
        sizes = (counts.clamp(min=0 if allow_empty else 1) + alignment - 1) // alignment * alignment
        padded_ends = sizes.cumsum(0)
        rows = picks + ((padded_ends - sizes) - (ends - counts))[sorted_experts]
        most_rows = (len(order) // alignment + (min(experts, len(order)) if allow_empty else experts)) * alignment
        pick_of_row, ends = order.new_full((most_rows,), -1).scatter(0, rows, order), padded_ends
    return Placement(torch.empty_like(order).scatter(0, order, rows), pick_of_row, ends.to(torch.int32), alignment > 1)


def _spread(x: Tensor, row_of_pick: Tensor, pick_of_row: Tensor, padded: bool) -> Tensor:
    """A copy of a token in the row of each of its picks."""
    token_of_row = pick_of_row // (len(row_of_pick) // len(x))
    if not padded:
        return x.index_select(0, token_of_row)
    return torch.where(token_of_row[:, None] >= 0, x.index_select(0, token_of_row.clamp(min=0)), 0)


def _collect(rows: Tensor, row_of_pick: Tensor, tokens: int) -> Tensor:
    """The sum of each token's rows, in one pass: the compiler fuses the gather, and eagerly one operator does both."""
    if torch.compiler.is_compiling():
        # Written out, the sum is elementwise work. As a reduction it would run down the columns.
        first, *rest = (rows.index_select(0, picks) for picks in row_of_pick.view(tokens, -1).unbind(1))
        total = sum(rest, first.float()) if rest else first
        # Compiled by torch 2.11, a Function whose last operator returns its own input gets a gradient of zero.
        return total if total.dtype == rows.dtype else total.to(rows.dtype)
    return F.embedding_bag(row_of_pick.view(tokens, -1), rows.detach(), mode="sum")


class _ToRows(torch.autograd.Function):
    """Tokens to sorted rows. The gradient is a gather too, where autograd's own would need atomic adds."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, row_of_pick: Tensor, pick_of_row: Tensor, padded: bool) -> Tensor:
        ctx.save_for_backward(row_of_pick)
        ctx.tokens = len(x)
        return _spread(x, row_of_pick, pick_of_row, padded)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _collect(gradient, ctx.saved_tensors[0], ctx.tokens), None, None, None


class _ToTokens(torch.autograd.Function):
    """Sorted rows summed back into their tokens."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, row_of_pick: Tensor, pick_of_row: Tensor, padded: bool, tokens: int) -> Tensor:
        ctx.save_for_backward(row_of_pick, pick_of_row)
        ctx.padded = padded
        return _collect(rows, row_of_pick, tokens)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        row_of_pick, pick_of_row = ctx.saved_tensors
        return _spread(gradient, row_of_pick, pick_of_row, ctx.padded), None, None, None, None


class GroupedLinear(nn.Module):
    """One linear map an expert. The weights are stacked in two dimensions, so they shard evenly on any rank count."""

    def __init__(self, experts: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.experts = experts
        self.weight = nn.Parameter(torch.empty(experts * out_features, in_features))

    def forward(self, rows: Tensor, ends: Tensor) -> Tensor:
        return grouped_linear(rows, self.weight.unflatten(0, (self.experts, -1)), ends)


class Experts(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        part = ExpertsPart(spec)
        self.count, self.activation = spec.experts, spec.activation
        self.alignment = 1
        self.up: nn.Module = GroupedLinear(spec.experts, *sides(part, "experts.up"))
        self.down: nn.Module = GroupedLinear(spec.experts, *sides(part, "experts.down"))
        self.up_bias = nn.Parameter(torch.empty(part.weights["experts.up_bias"].shape)) if spec.bias else None
        self.down_bias = nn.Parameter(torch.empty(part.weights["experts.down_bias"].shape)) if spec.bias else None

    def forward(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        rows, row_weights, placement = self.dispatch(x, chosen, weights)
        output = self.combine(self.transform(rows, row_weights, placement.ends), placement, len(x))
        if self.down_bias is None:
            return output
        # One small GEMM adds each token's weighted biases, where adding them row by row would take top-k passes.
        by_expert = weights.new_zeros(len(x), self.count).scatter_add(1, chosen, weights)
        return torch.addmm(output, by_expert.to(x.dtype), self.down_bias.view(self.count, -1))

    def dispatch(self, x: Tensor, chosen: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Placement]:
        # Padding an idle expert would make a decode step read its weights.
        placement = place(chosen, self.count, self.alignment, allow_empty=not self.training)
        places = placement.row_of_pick, placement.pick_of_row, placement.padded
        return _ToRows.apply(x, *places), _ToRows.apply(weights.reshape(-1, 1), *places), placement

    def transform(self, rows: Tensor, row_weights: Tensor, ends: Tensor) -> Tensor:
        wide = self.up(rows, ends)
        if self.up_bias is not None:
            # Rows past the last expert's hold anything, so their gradient goes to a row of padding.
            experts = torch.searchsorted(
                ends, torch.arange(len(rows), device=rows.device, dtype=ends.dtype), right=True
            )
            wide = wide + F.embedding(experts, F.pad(self.up_bias.view(self.count, -1), (0, 0, 0, 1)))
        return self.down(self.activate(wide, row_weights), ends)

    def activate(self, wide: Tensor, row_weights: Tensor) -> Tensor:
        """A row is weighted here, where it is narrowest, so the experts' outputs need not be kept for the gradient."""
        return activate(self.activation, wide) * row_weights.to(wide.dtype)

    def combine(self, rows: Tensor, placement: Placement, tokens: int) -> Tensor:
        return _ToTokens.apply(rows, placement.row_of_pick, placement.pick_of_row, placement.padded, tokens)
