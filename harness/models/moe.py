"""Dropless mixture of experts. Every shape is static and no count is read on the host, so a step never waits."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.model import ModelSpec
from harness.architecture.parts.experts import Experts as ExpertsPart
from harness.models.linear import make_linear, sides
from harness.precision.grouped import grouped_linear


def swiglu(wide: Tensor) -> Tensor:
    gate, up = wide.chunk(2, dim=-1)
    return F.silu(gate) * up


class SharedExpert(nn.Module):
    """The expert that every token passes through, behind a gate of its own."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        part = ExpertsPart(spec)
        self.up: nn.Module = make_linear(part, "shared.up")
        self.down: nn.Module = make_linear(part, "shared.down")
        self.gate = make_linear(part, "shared.gate")

    def forward(self, x: Tensor) -> Tensor:
        return self.down(swiglu(self.up(x))) * self.gate(x).sigmoid()


class Router(nn.Module):
    def __init__(self, spec: ModelSpec, balanced: bool) -> None:
        super().__init__()
        self.top_k, self.normalise, self.balanced = spec.top_k, spec.norm_topk_prob, balanced
        self.weight = nn.Parameter(torch.empty(ExpertsPart(spec).weights["router.weight"].shape))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's experts and their weights, and the load-balancing loss (1 when perfectly even)."""
        chosen, weights, probabilities = self.choose(x)
        batch, _, experts = probabilities.shape
        # Taken within each sequence, so it does not depend on how a batch is split over ranks.
        picks = chosen.flatten(1)
        load = probabilities.new_zeros(batch, experts).scatter_add(1, picks, torch.ones_like(picks, dtype=torch.float))
        imbalance = experts * (load / picks.size(1) * probabilities.mean(dim=1)).sum(dim=-1).mean()
        return chosen, weights, imbalance

    def choose(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's experts and their weights, and its probabilities over all the experts."""
        batch, length, experts = x.size(0), x.size(1), self.weight.size(0)
        probabilities = F.linear(x, self.weight).float().softmax(dim=-1)
        if self.balanced:
            turns = torch.arange(length * self.top_k, device=x.device).view(1, length, self.top_k)
            chosen = (turns % experts).expand(batch, -1, -1)
            weights = probabilities.gather(-1, chosen)
        else:
            weights, chosen = probabilities.topk(self.top_k, dim=-1)
        if self.normalise:
            weights = weights / weights.sum(dim=-1, keepdim=True)
        return chosen, weights, probabilities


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
        self.count = spec.experts
        self.alignment = 1
        self.up: nn.Module = GroupedLinear(spec.experts, *sides(ExpertsPart(spec), "experts.up"))
        self.down: nn.Module = GroupedLinear(spec.experts, *sides(ExpertsPart(spec), "experts.down"))

    def forward(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        rows, row_weights, placement = self.dispatch(x, chosen, weights)
        return self.combine(self.transform(rows, row_weights, placement.ends), placement, len(x))

    def dispatch(self, x: Tensor, chosen: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Placement]:
        # Padding an idle expert would make a decode step read its weights.
        placement = place(chosen, self.count, self.alignment, allow_empty=not self.training)
        places = placement.row_of_pick, placement.pick_of_row, placement.padded
        return _ToRows.apply(x, *places), _ToRows.apply(weights.reshape(-1, 1), *places), placement

    def transform(self, rows: Tensor, row_weights: Tensor, ends: Tensor) -> Tensor:
        return self.down(self.activate(self.up(rows, ends), row_weights), ends)

    def activate(self, wide: Tensor, row_weights: Tensor) -> Tensor:
        """A row is weighted here, where it is narrowest, so the experts' outputs need not be kept for the gradient."""
        return swiglu(wide) * row_weights.to(wide.dtype)

    def combine(self, rows: Tensor, placement: Placement, tokens: int) -> Tensor:
        return _ToTokens.apply(rows, placement.row_of_pick, placement.pick_of_row, placement.padded, tokens)
