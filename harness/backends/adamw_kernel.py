"""One matrix's whole update as a Triton kernel: the gradient's cast and clipping, AdamW, and the bf16 copy.

As separate torch operators these move 48 bytes a parameter. Here a bf16 gradient moves 28.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024  # eight values a thread, so that bf16 too is read 16 bytes at a time


@triton.jit
def update_block(
    master: tl.tensor, gradient: tl.tensor, exp_avg: tl.tensor, exp_avg_sq: tl.tensor, copy: tl.tensor,
    step: tl.tensor, scale: tl.tensor, count: tl.tensor, lr: tl.tensor, decay: tl.tensor, eps: tl.tensor,
    beta1: tl.tensor, beta2: tl.tensor, log_beta1: tl.tensor, log_beta2: tl.tensor,
    HAS_COPY: tl.constexpr, BLOCK: tl.constexpr, amax_bits: tl.tensor = None,
) -> None:  # fmt: skip
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = places < count
    clipped = tl.load(gradient + places, inside).to(tl.float32) * tl.load(scale)
    mean = beta1 * tl.load(exp_avg + places, inside) + (1 - beta1) * clipped
    mean_square = beta2 * tl.load(exp_avg_sq + places, inside) + (1 - beta2) * clipped * clipped
    weight = tl.load(master + places, inside)
    steps = tl.load(step)
    step_size, unbias = lr / (1 - tl.exp(steps * log_beta1)), tl.rsqrt(1 - tl.exp(steps * log_beta2))
    weight = weight - decay * weight - step_size * mean / (tl.sqrt(mean_square) * unbias + eps)
    tl.store(exp_avg + places, mean, inside)
    tl.store(exp_avg_sq + places, mean_square, inside)
    tl.store(master + places, weight, inside)
    if HAS_COPY:
        tl.store(copy + places, weight.to(copy.dtype.element_ty, fp_downcast_rounding="rtne"), inside)
    if amax_bits is not None:  # magnitudes order as their bits do. Few blocks hold a new largest, and need the atomic
        largest = tl.max(tl.where(inside, tl.abs(weight), 0.0).to(tl.int32, bitcast=True))
        if largest > tl.load(amax_bits):
            tl.atomic_max(amax_bits, largest, sem="relaxed")


def update_matrix(
    master: Tensor,
    gradient: Tensor,
    copy: Tensor | None,
    state: dict[str, Tensor],
    scale: Tensor,
    group: dict[str, Any],
    amax: Tensor | None = None,
) -> None:
    """`state` and `group` are those of torch's AdamW. The step is counted already, and every tensor is contiguous.

    `amax` is zero, and becomes the largest magnitude among the new weights.
    """
    lr, (beta1, beta2), count = float(group["lr"]), group["betas"], master.numel()
    update_block[(triton.cdiv(count, _BLOCK),)](
        master, gradient, state["exp_avg"], state["exp_avg_sq"], master if copy is None else copy,
        state["step"], scale, count, lr, lr * group["weight_decay"], group["eps"],
        beta1, beta2, math.log(beta1), math.log(beta2), HAS_COPY=copy is not None, BLOCK=_BLOCK,
        amax_bits=None if amax is None else amax.view(torch.int32),
    )  # fmt: skip
