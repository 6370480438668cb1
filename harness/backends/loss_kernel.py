"""A chunk's cross-entropy as a Triton kernel that turns the logits into their gradient in place.

Inductor's kernel needs a second buffer of their size, even when it is told to overwrite them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK, _WARPS = 32768, 32  # few rows in flight, so that a row's second read comes from the L2 cache


@triton.jit
def cross_entropy_row(
    logits: tl.tensor, targets: tl.tensor, losses: tl.tensor, share: tl.tensor,
    VOCAB: tl.constexpr, BLOCK: tl.constexpr, MASKED: tl.constexpr = False,
) -> None:  # fmt: skip
    """`share` is every row's weight, or if `MASKED` points to a weight for each."""
    row = tl.program_id(0).to(tl.int64)
    weight = tl.load(share + row) if MASKED else share
    own, target = logits + row * VOCAB, tl.load(targets + row)
    target_logit = tl.load(own + target).to(tl.float32)
    largest, total = float("-inf"), 0.0
    for start in range(0, VOCAB, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(own + columns, columns < VOCAB, float("-inf")).to(tl.float32)
        earlier, largest = largest, tl.maximum(largest, tl.max(values))
        total = total * tl.exp(earlier - largest) + tl.sum(tl.exp(values - largest))
    log_total = largest + tl.log(total)
    tl.store(losses + row, (log_total - target_logit) * weight)
    tl.debug_barrier()  # every thread has read the target's logit before any overwrites it
    for start in range(0, VOCAB, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        probabilities = tl.exp(tl.load(own + columns, columns < VOCAB).to(tl.float32) - log_total)
        tl.store(own + columns, tl.where(columns == target, probabilities - 1, probabilities) * weight, columns < VOCAB)


def loss_in_place(
    logits: Tensor, targets: Tensor, total_rows: int, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As `loss_and_gradient`, for contiguous logits."""
    rows, vocab = logits.shape
    losses, block = logits.new_empty(rows, dtype=torch.float32), min(_BLOCK, triton.next_power_of_2(vocab))
    cross_entropy_row[(rows,)](
        logits, targets.contiguous(), losses, 1 / total_rows if mask is None else mask.contiguous(),
        VOCAB=vocab, BLOCK=block, MASKED=mask is not None, num_warps=max(_WARPS * block // _BLOCK, 1),
    )  # fmt: skip
    return losses.sum(), logits
