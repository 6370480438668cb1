"""The end of a step: clip the gradients, take AdamW's step on the fp32 masters, and renew their bf16 copies.

This is bound by memory, and in a mixture of experts it touches ten times the weights that a token does. So a compiled
job updates each matrix in a single pass.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from harness.backends.sharding import MasterWeights, Whole, local, renew_amaxes
from harness.config.spec import TrainSpec

ADAM_BETAS, ADAM_EPS = (0.9, 0.95), 1e-8  # Megatron-Bridge's
MOMENTS = ("exp_avg", "exp_avg_sq")
_FOREACH_VALUES = 320 * 65536  # what one launch of a foreach operator takes


class Update:
    def __init__(self, weights: MasterWeights, train: TrainSpec, device: torch.device) -> None:
        self._weights, self._train = weights, train
        groups = [
            {"params": [p for p in weights.parameters if p.dim() > 1], "weight_decay": train.weight_decay},
            {"params": [p for p in weights.parameters if p.dim() == 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=train.lr, betas=ADAM_BETAS, eps=ADAM_EPS, fused=True)
        self._update_matrix = matrix_updater(device) if train.compile else None

    @torch.no_grad()
    def __call__(self, lr: float, passes: int) -> Tensor:
        """Gives the gradients' norm.

        The mean over passes is taken here, with clipping, so a backward pass is the same on any number of ranks.
        """
        gradients, copies = self._weights.take_gradients(), dict(self._weights.copies)
        whole = self._weights if isinstance(self._weights, Whole) else None
        amaxes, squares = (dict(whole.amaxes), whole.take_squares()) if whole else ({}, {})
        norm = _total_norm(gradients, squares) / passes
        scale = ((self._train.clip_norm or math.inf) / (norm + 1e-6)).clamp(max=1) / passes
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        if self._update_matrix:
            group = self.optimizer.param_groups[0]
            states = {master: adam_state(self.optimizer, master) for master in group["params"] if master in gradients}
            torch._foreach_add_([state["step"] for state in states.values()], 1)
            if amaxes:
                torch._foreach_zero_(list(amaxes.values()))
            for master, state in states.items():
                shards = {name: local(value) for name, value in state.items()}
                gradient = local(gradients.pop(master)).contiguous()
                renewed = copies.pop(master, None), amaxes.pop(master, None)
                self._update_matrix(local(master), gradient, renewed[0], shards, scale, group, renewed[1])
        if gradients:  # adapters are all matrices, which a compiled job has updated by now
            torch._foreach_mul_(list(gradients.values()), scale)
        for master, gradient in gradients.items():
            master.grad = gradient
        self.optimizer.step()
        self.optimizer.zero_grad()
        if copies:
            torch._foreach_copy_(list(copies.values()), list(copies))
        renew_amaxes(amaxes)
        return norm


def adam_state(optimizer: Any, parameter: Tensor) -> dict[str, Tensor]:
    """torch's Adam would make these in its first step."""
    state = optimizer.state[parameter]
    if not state:
        on_device = optimizer.defaults.get("fused") or optimizer.defaults.get("capturable")
        state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device if on_device else "cpu")
        state.update({moment: torch.zeros_like(parameter) for moment in MOMENTS})
    return state


def matrix_updater(device: torch.device) -> Callable[..., None]:
    if device.type != "cuda":
        return _update_matrix_on_cpu
    from harness.backends.adamw_kernel import update_matrix  # a CPU's torch comes without Triton

    return update_matrix


def _update_matrix_on_cpu(
    master: Tensor,
    gradient: Tensor,
    copy: Tensor | None,
    state: dict[str, Tensor],
    scale: Tensor,
    group: dict[str, Any],
    amax: Tensor | None = None,
) -> None:
    beta1, beta2 = group["betas"]
    torch._fused_adamw_(
        [master], [gradient.float()], [state["exp_avg"]], [state["exp_avg_sq"]], [], [state["step"]],
        grad_scale=1 / scale, amsgrad=False, maximize=False,
        beta1=beta1, beta2=beta2, lr=group["lr"], weight_decay=group["weight_decay"], eps=group["eps"],
    )  # fmt: skip
    if copy is not None:
        copy.copy_(master)
    if amax is not None:
        renew_amaxes({master: amax})


def _total_norm(by_master: dict[Tensor, Tensor], squares: dict[Tensor, Tensor]) -> Tensor:
    gradients = [gradient for master, gradient in by_master.items() if master not in squares]
    if gradients and hasattr(
        gradients[0], "full_tensor"
    ):  # the norm of sharded gradients is still spread over the ranks
        return nn.utils.get_total_norm(gradients, foreach=True).full_tensor()  # type: ignore[attr-defined]
    norms = [
        torch.linalg.vector_norm(each, dtype=torch.float32) for each in gradients if each.numel() > _FOREACH_VALUES
    ]
    for dtype in {each.dtype: None for each in gradients}:
        if small := [each for each in gradients if each.dtype == dtype and each.numel() <= _FOREACH_VALUES]:
            norms += torch._foreach_norm(small, 2, dtype=torch.float32)
    if known := [squares[master] for master in by_master if master in squares]:
        norms.append(torch.cat(known).sum().sqrt())
    return torch.linalg.vector_norm(torch.stack(norms))
