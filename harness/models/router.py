"""The router of a mixture of experts: which experts each token visits, and with what weights."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.model import ModelSpec
from harness.architecture.parts.experts import Experts


class Balance(NamedTuple):
    """What a router with a balancing bias gives in place of its loss alone."""

    imbalance: Tensor
    load: Tensor  # the tokens that chose each expert


class Router(nn.Module):
    expert_bias: Tensor | None

    def __init__(self, spec: ModelSpec, balanced: bool) -> None:
        super().__init__()
        self.top_k, self.normalise, self.balanced = spec.top_k, spec.norm_topk_prob, balanced
        self.sigmoid, self.scale = spec.router_score == "sigmoid", spec.router_scale
        self.groups, self.group_top_k, self.group_scores = (
            spec.router_groups,
            spec.router_group_top_k,
            spec.group_scores,
        )
        self.weight = nn.Parameter(torch.empty(Experts(spec).weights["router.weight"].shape))
        self.bias = nn.Parameter(torch.empty(spec.experts)) if spec.bias else None
        self.register_buffer("expert_bias", torch.zeros(spec.experts) if spec.router_expert_bias else None)
        self.load: Tensor | None = None  # summed over a step's passes, once a trainer has given it a tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Any]:
        """Each token's experts and their weights, and the load-balancing loss (1 when perfectly even)."""
        chosen, weights, probabilities = self.choose(x)
        steered = not self.balanced and (self.expert_bias is not None or self.groups > 1)
        # As in Megatron, the loss sees the choices that the scores alone would make.
        load = self._load(probabilities.topk(self.top_k, dim=-1).indices if steered else chosen)
        # It is taken within each sequence, so it does not depend on how a batch is split over ranks.
        shares = load / (chosen.size(1) * self.top_k)
        imbalance = len(self.weight) * (shares * probabilities.mean(dim=1)).sum(dim=-1).mean()
        return chosen, weights, imbalance if self.expert_bias is None else Balance(imbalance, self._load(chosen).sum(0))

    def choose(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's experts and their weights, and its probabilities over all the experts."""
        batch, length, experts = x.size(0), x.size(1), self.weight.size(0)
        logits = F.linear(x, self.weight, self.bias).float()
        scores = logits.sigmoid() if self.sigmoid else logits.softmax(dim=-1)
        if self.balanced:
            turns = torch.arange(length * self.top_k, device=x.device).view(1, length, self.top_k)
            chosen = (turns % experts).expand(batch, -1, -1)
            weights = scores.gather(-1, chosen)
        elif self.expert_bias is None and self.groups == 1:
            weights, chosen = scores.topk(self.top_k, dim=-1)
        else:
            chosen = self._steered(scores.detach()).topk(self.top_k, dim=-1).indices
            weights = scores.gather(-1, chosen)
        if self.normalise:
            weights = weights / weights.sum(dim=-1, keepdim=True)
        probabilities = scores / scores.sum(dim=-1, keepdim=True) if self.sigmoid else scores
        return chosen, weights if self.scale == 1 else weights * self.scale, probabilities

    def _steered(self, scores: Tensor) -> Tensor:
        """The scores that choose: with the balancing bias, and without the experts outside the best groups."""
        scores = scores if self.expert_bias is None else scores + self.expert_bias
        if self.groups == 1:
            return scores
        grouped = scores.unflatten(-1, (self.groups, -1))
        merits = grouped.topk(self.group_scores, dim=-1).values.sum(dim=-1)
        kept = torch.zeros_like(merits).scatter(-1, merits.topk(self.group_top_k, dim=-1).indices, 1)
        return grouped.masked_fill(kept[..., None] == 0, -torch.inf).flatten(-2)

    def _load(self, chosen: Tensor) -> Tensor:
        picks = chosen.flatten(1)
        ones = torch.ones_like(picks, dtype=torch.float)
        return ones.new_zeros(len(picks), len(self.weight)).scatter_add(1, picks, ones)


def count_load(block: Any, _: Any, output: tuple[Tensor, Balance]) -> tuple[Tensor, Tensor]:
    """A block's forward hook. It runs outside compiled and checkpointed code, which may not change state."""
    x, balance = output
    if (load := block.feed_forward.router.load) is not None:
        load += balance[1].detach()
    return x, balance[0]
