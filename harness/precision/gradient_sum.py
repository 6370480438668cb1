"""A weight's gradient, summed in fp32 over a step's passes by the GEMM that computes it.

Autograd would write it in bf16 and add it in a pass of its own, which moves 12 bytes a parameter where this moves 8.

Compiled code cannot write state in a backward pass. So it calls the operators here with a sum's `handle`, and they
find the sum outside the graph. Each gives back a gradient for the handle, whose only use is to keep the call alive.
"""

import weakref

import torch
from torch import Tensor

from harness.precision.dense_products import tensor_scaled_mm
from harness.precision.grouped import opaque_grouped_mm

_BY_HANDLE: "weakref.WeakValueDictionary[int, GradientSum]" = weakref.WeakValueDictionary()


class GradientSum:
    """It is kept in `master.grad`. The first product of a step overwrites it, so it is never zeroed."""

    def __init__(self, master: Tensor, compiled: bool = False) -> None:
        self.master = master
        self.on_triton = compiled and master.is_cuda  # Triton needs a C compiler, which an eager job may lack
        self.squares: Tensor | None = None  # they add up to the squared norm, if the last kernel has noted them
        self.handle = master.new_empty(1).requires_grad_()
        self.handle.register_post_accumulate_grad_hook(_forget_gradient)
        _BY_HANDLE[self.handle.data_ptr()] = self

    def claim(self) -> tuple[Tensor, bool]:
        """The sum, and whether it holds anything yet. If not, the caller must write all of it."""
        started, self.squares = self.master.grad is not None, None
        if self.master.grad is None:
            self.master.grad = torch.empty_like(self.master)
        return self.master.grad, started

    def add(self, gradient: Tensor) -> None:
        total, started = self.claim()
        if started and self.on_triton:
            from harness.precision.sum_kernels import add  # a CPU's torch comes without Triton

            self.squares = add(total, gradient.contiguous())
        else:
            (torch.Tensor.add_ if started else torch.Tensor.copy_)(total.view(gradient.shape), gradient)

    def add_product(self, a: Tensor, b: Tensor, alpha: float = 1) -> None:
        total, started = self.claim()
        if a.is_cuda and a.dtype != total.dtype:
            torch.addmm(total, a, b, out_dtype=total.dtype, beta=int(started), alpha=alpha, out=total)
        else:  # a CPU has no GEMM with mixed types, and products of bf16 values are exact in fp32
            total.addmm_(a.float(), b.float(), beta=int(started), alpha=alpha)

    def add_grouped_product(self, a: Tensor, b: Tensor, ends: Tensor, scales: tuple[Tensor, Tensor] | None) -> None:
        if self.on_triton and a.dtype != torch.float32:
            from harness.precision.sum_kernels import grouped_wgrad

            self.squares = grouped_wgrad(*self.claim(), a, b, ends, scales)
        else:
            assert scales is None
            self.add(opaque_grouped_mm(a, b, ends) if a.is_cuda else opaque_grouped_mm(a.float(), b.float(), ends))

    def add_rows(self, indices: Tensor, rows: Tensor) -> None:
        total, started = self.claim()
        (total if started else total.zero_()).index_add_(0, indices, rows.float())


def _forget_gradient(handle: Tensor) -> None:
    handle.grad = None


@torch.library.custom_op("harness::sum_gradient", mutates_args=())
def sum_gradient(handle: Tensor, gradient: Tensor) -> Tensor:
    """For a GEMM that cannot add to its output."""
    _BY_HANDLE[handle.data_ptr()].add(gradient)
    return torch.empty_like(handle)


@torch.library.custom_op("harness::sum_product", mutates_args=())
def sum_product(handle: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Adds a [M, K] times b [K, N]."""
    _BY_HANDLE[handle.data_ptr()].add_product(a, b)
    return torch.empty_like(handle)


@torch.library.custom_op("harness::sum_scaled_product", mutates_args=())
def sum_scaled_product(handle: Tensor, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """Adds FP8 a [M, K] times the transpose of b [N, K]. torch's kernel cannot add, but it can write fp32."""
    gradients = _BY_HANDLE[handle.data_ptr()]
    if gradients.master.grad is None:
        tensor_scaled_mm(a, b, a_scale, b_scale, out_dtype=torch.float32, out=gradients.claim()[0])
    else:
        gradients.add(tensor_scaled_mm(a, b, a_scale, b_scale, out_dtype=torch.bfloat16))
    return torch.empty_like(handle)


@torch.library.custom_op("harness::sum_grouped_product", mutates_args=())
def sum_grouped_product(handle: Tensor, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """For each expert, adds its columns of a [M, R] times its rows of b [R, N]."""
    _BY_HANDLE[handle.data_ptr()].add_grouped_product(a, b, ends, None)
    return torch.empty_like(handle)


@torch.library.custom_op("harness::sum_scaled_grouped_product", mutates_args=())
def sum_scaled_grouped_product(
    handle: Tensor, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, ends: Tensor
) -> Tensor:
    """The same in FP8, for b [N, R], with one scale for each operand or for each of its rows. It needs Triton."""
    scales = a_scales.flatten().expand(len(a)), b_scales.flatten().expand(len(b))
    _BY_HANDLE[handle.data_ptr()].add_grouped_product(a, b.T, ends, scales)
    return torch.empty_like(handle)


for _operator in (sum_gradient, sum_product, sum_scaled_product, sum_grouped_product, sum_scaled_grouped_product):
    _operator.register_fake(lambda handle, *_: torch.empty_like(handle))
