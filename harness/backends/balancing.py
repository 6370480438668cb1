"""DeepSeek-V3's balancing without a loss: after each step, an expert's bias moves against its share of the load."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from harness.architecture.parts.experts import BIAS_UPDATE_RATE
from harness.models.router import Router


def load_expert_biases(
    model: nn.Module, device: torch.device, fill: Callable[[str, Tensor, int], None]
) -> list[Router]:
    """Gives each router that has a bias its starting values, in fp32, where a step of 0.001 is not rounded away."""
    routers = []
    for name, module in model.named_modules():
        if isinstance(module, Router) and module.expert_bias is not None:
            module.expert_bias = torch.empty(len(module.expert_bias), device=device)
            fill(f"{name}.expert_bias", module.expert_bias, 0)
            routers.append(module)
    return routers


class Balancer:
    def __init__(self, routers: list[Router], ranks: int) -> None:
        self.biases = [router.expert_bias for router in routers if router.expert_bias is not None]
        self._loads, self._ranks = torch.zeros_like(torch.stack(self.biases)), ranks
        for router, load in zip(routers, self._loads, strict=True):
            router.load = load

    def after_step(self) -> None:
        if self._ranks > 1:
            dist.all_reduce(self._loads)
        moves = (self._loads.mean(dim=1, keepdim=True) - self._loads).sign()
        torch._foreach_add_(self.biases, list(moves), alpha=BIAS_UPDATE_RATE)
        self._loads.zero_()
