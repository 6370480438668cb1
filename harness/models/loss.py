"""Cross-entropy of a linear head, a few rows at a time.

The logits of 8192 tokens over a 128k vocabulary take 4 GiB in fp32. Each chunk's logits are turned into gradients
at once and dropped, so the head still costs three products and nothing is recomputed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.estimate.loss_chunks import MAX_CHUNK_ROWS as MAX_CHUNK_ROWS
from harness.estimate.loss_chunks import MIN_CHUNKS as MIN_CHUNKS
from harness.estimate.loss_chunks import chunk_rows

ChunkLoss = Callable[..., tuple[Tensor, Tensor]]  # like loss_and_gradient
Product = Callable[..., Tensor]  # like torch.mm
AddProduct = Callable[[Tensor, Tensor], object]


def loss_and_gradient(
    logits: Tensor, targets: Tensor, total_rows: int, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """These rows' part of the mean loss over `total_rows`, and its gradient by the logits, which it may overwrite.

    A `mask` gives each row a weight of its own in place of the mean's.
    """
    wide = logits.float()
    log_probabilities = wide.log_softmax(-1) if torch.compiler.is_compiling() else torch.log_softmax(wide, -1, out=wide)
    chosen = log_probabilities.gather(1, targets[:, None])
    loss = -chosen.sum() / total_rows if mask is None else -(chosen[:, 0] * mask).sum()
    probabilities = log_probabilities.exp_()
    if torch.compiler.is_compiling():  # the comparison fuses into one pass; a scatter would not
        columns = torch.arange(logits.size(1), device=logits.device)
        gradient = torch.where(columns == targets[:, None], probabilities - 1, probabilities)
    else:
        gradient = probabilities.scatter_add_(1, targets[:, None], probabilities.new_full((len(targets), 1), -1))
    return loss, (gradient.div_(total_rows) if mask is None else gradient.mul_(mask[:, None])).to(logits.dtype)


class _LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        targets: Tensor,
        chunk_loss: ChunkLoss,
        product: Product,
        add_product: AddProduct | None,
        mask: Tensor | None,
    ) -> Tensor:
        total_rows = len(x)
        height = chunk_rows(total_rows, x.element_size())
        trains = ctx.needs_input_grad[1]
        x_gradient, weight_gradient = x.new_empty(x.shape), weight.new_empty(weight.shape if trains else 0)
        losses = []
        for start in range(0, total_rows, height):
            rows = slice(start, start + height)
            masked = () if mask is None else (mask[rows],)
            loss, gradient = chunk_loss(product(x[rows], weight.T), targets[rows], total_rows, *masked)
            losses.append(loss)
            product(gradient, weight, out=x_gradient[rows])
            if add_product:
                add_product(gradient.T, x[rows])
            elif trains:
                weight_gradient.addmm_(gradient.T, x[rows], beta=1 if start else 0)
            del gradient
        ctx.save_for_backward(x_gradient, weight_gradient)
        return torch.stack(losses).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        x_gradient, weight_gradient = ctx.saved_tensors
        weight_gradient = weight_gradient.mul_(scale) if len(weight_gradient) else None
        return x_gradient.mul_(scale), weight_gradient, None, None, None, None, None


def chunked_cross_entropy(
    x: Tensor,
    weight: Tensor,
    targets: Tensor,
    chunk_loss: ChunkLoss = loss_and_gradient,
    product: Product = torch.mm,
    add_product: AddProduct | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The mean cross-entropy of `x @ weight.T`, or its sum under the weights of `mask`.

    `add_product` gets the two factors of each chunk's gradient by the weight, at once and in place of autograd.
    """
    return _LinearCrossEntropy.apply(
        x, weight.detach() if add_product else weight, targets, chunk_loss, product, add_product, mask
    )
