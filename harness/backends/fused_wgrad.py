"""`train.fused_wgrad`: layers that add their weight's gradient to its fp32 sum themselves, in place of autograd."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.backends.sharding import Whole
from harness.config.spec import Spec
from harness.estimate.kept_in_a_step import keeps_embedding_rows
from harness.models.decoder import Decoder
from harness.models.moe import GroupedLinear
from harness.precision.gradient_sum import sum_grouped_product, sum_product
from harness.precision.grouped import grouped_linear


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, handle: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, handle)
        ctx.has_bias = bias is not None
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, handle = ctx.saved_tensors
        rows = gradient.flatten(0, -2)
        bias_gradient = rows.sum(0) if ctx.has_bias else None
        return gradient @ weight, None, bias_gradient, sum_product(handle, rows.T, x.flatten(0, -2))


class _GroupedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor, ends: Tensor, handle: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights, ends, handle)
        return grouped_linear(rows, weights, ends)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, ends, handle = ctx.saved_tensors
        gradient = gradient.contiguous()
        rows_gradient = grouped_linear(gradient, weights.mT, ends)
        return rows_gradient, None, None, sum_grouped_product(handle, gradient.T, rows, ends)


class SummingLinear(nn.Linear):
    handle: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.handle is None:
            return super().forward(x)
        return _Linear.apply(x, self.weight.detach(), self.bias, self.handle)


class SummingGroupedLinear(GroupedLinear):
    handle: Tensor | None = None

    def forward(self, rows: Tensor, ends: Tensor) -> Tensor:
        if self.handle is None:
            return super().forward(rows, ends)
        return _GroupedLinear.apply(rows, self.weight.detach().unflatten(0, (self.experts, -1)), ends, self.handle)


class FusedWgrad:
    """For the embedding, the head and the unquantized layers. Outside a step they leave their gradients to autograd."""

    def __init__(self, model: Decoder, weights: Whole, spec: Spec) -> None:
        self._embedding, self._head, self._dtype = model.embedding, model.head, getattr(torch, spec.precision.dtype)
        self._embedding_sum = self._head_sum = weights.gradient_sum(model.embedding.weight)
        if model.head.weight is not None:
            self._head_sum = weights.gradient_sum(model.head.weight)
            weights.use_master(model.embedding)  # rounding the rows that are looked up saves a copy of the table
        model.embedding.forward = self._look_up  # type: ignore[method-assign, assignment]
        self._rows_wait = keeps_embedding_rows(spec)
        self._rows: list[tuple[Tensor, Tensor]] = []  # tokens, and the gradients of their rows

        summing = {nn.Linear: SummingLinear, GroupedLinear: SummingGroupedLinear}
        self._handles: dict[Any, Tensor] = {}
        module: Any
        for module in model.modules() if spec.micro_batches > 1 else ():  # the update reads a lone pass's in bf16
            if kind := summing.get(type(module)):
                module.__class__, self._handles[module] = kind, weights.gradient_sum(module.weight).handle

    def before_step(self) -> None:
        self._head.gradients = self._head_sum
        for module, handle in self._handles.items():
            module.handle = handle

    def before_update(self) -> None:
        self._add_rows()
        self._head.gradients = None
        for module in self._handles:
            module.handle = None

    def _look_up(self, tokens: Tensor) -> Tensor:
        """A pass touches few of the table's rows, and only those are added."""
        if self._head.gradients is None:
            return F.embedding(tokens, self._embedding.weight).to(self._dtype)
        rows = F.embedding(tokens, self._embedding.weight.detach()).to(self._dtype).requires_grad_()
        rows.register_post_accumulate_grad_hook(functools.partial(self._take_rows, tokens))
        return rows

    def _take_rows(self, tokens: Tensor, rows: Tensor) -> None:
        assert rows.grad is not None
        self._rows.append((tokens.flatten(), rows.grad.flatten(0, -2)))
        rows.grad = None
        if not self._rows_wait:
            self._add_rows()

    def _add_rows(self) -> None:
        while self._rows:
            self._embedding_sum.add_rows(*self._rows.pop(0))
