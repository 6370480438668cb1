"""The unquantized grouped product: each run of rows times its own expert's weight."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.measure.null_driver import on_null_gpu


def grouped_linear(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """rows [R, in] and weights [experts, out, in] give [R, out]. Expert e takes the rows up to ends[e]."""
    if rows.dtype == torch.bfloat16:
        return F.grouped_mm(rows, weights.transpose(1, 2), offs=ends)
    return opaque_grouped_mm(rows, weights.transpose(1, 2), ends)


def even_counts(total: int, experts: int) -> list[int]:
    return [(total + expert) // experts for expert in range(experts)]


def bounds_on_host(ends: Tensor, rows: int, alignment: int) -> list[int]:
    """Where each expert's rows start, and where the last one's end. It waits for the device."""
    bounds = [0, *ends.tolist()]
    if not on_null_gpu():
        return bounds
    # Nothing was counted there, so routing is taken to be even. Aligned groups nearly always leave rows to spare.
    blocks = max(rows // alignment - (alignment > 1), 1)
    return [alignment * end for end in itertools.accumulate(even_counts(blocks, len(ends)), initial=0)]


@torch.library.custom_op("harness::grouped_mm", mutates_args=())
def opaque_grouped_mm(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """`F.grouped_mm`, hidden from the compiler, which takes it only in bf16."""
    return F.grouped_mm(a, b, offs=ends).contiguous()


@opaque_grouped_mm.register_fake
def _shape(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    return a.new_empty(len(a), b.size(-1)) if b.dim() == 3 else a.new_empty(len(ends), len(a), b.size(-1))


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
    rows, weights, ends = ctx.saved_tensors
    gradient = gradient.contiguous()
    weight_gradient = opaque_grouped_mm(gradient.T, rows, ends).transpose(1, 2) if ctx.needs_input_grad[1] else None
    return opaque_grouped_mm(gradient, weights.transpose(1, 2), ends), weight_gradient, None


opaque_grouped_mm.register_autograd(_backward, setup_context=_save)
