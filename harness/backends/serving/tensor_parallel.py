"""Each rank serves some heads and a slice of every feed-forward width, and DTensor joins what they compute."""

import torch
from torch import Tensor

from harness.architecture.model import ModelSpec
from harness.architecture.whole import architecture_of


class TensorParallel:
    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.rank = size, 0
        if size > 1:
            from torch.distributed import tensor  # it takes a second, which one rank need not pay
            from torch.distributed.device_mesh import init_device_mesh

            self._dtensor, self._mesh = tensor, init_device_mesh(device.type, (size,))
            self.rank = self._mesh.get_local_rank()

    def sum(self, partial: Tensor) -> Tensor:
        if self.size == 1:
            return partial
        return self._dtensor.DTensor.from_local(partial, self._mesh, [self._dtensor.Partial()]).full_tensor()

    def argmax(self, logits: Tensor, first_token: int) -> Tensor:
        """Of each row over every rank's part of the vocabulary. Only each part's best is sent."""
        if self.size == 1:
            return logits.argmax(dim=-1)
        best, token = logits.max(dim=-1)
        offer = torch.stack([best.double(), (token + first_token).double()])[None]
        offers = self._dtensor.DTensor.from_local(offer, self._mesh, [self._dtensor.Shard(0)]).full_tensor()
        return offers[:, 1].gather(0, offers[:, 0].argmax(dim=0, keepdim=True))[0].long()

    def vocabulary(self, model: ModelSpec) -> range:
        return range(model.vocab * self.rank // self.size, model.vocab * (self.rank + 1) // self.size)

    def part_of(self, name: str, whole: Tensor, model: ModelSpec, layer: int | None = None) -> Tensor:
        """This rank's part of a block's parameter. Without `layer`, the block is the first that has it."""
        layers = architecture_of(model).layers
        weight = next(each.weights[name] for each in layers[layer or 0 :] if name in each.weights)
        if weight.split is None:
            return whole
        if weight.split == "columns":  # their outputs are summed, so one rank adds the bias
            return whole.chunk(self.size, dim=1)[self.rank] if weight.columns else whole * (self.rank == 0)
        parts = []
        sections = whole.unflatten(0, (-1, weight.rows)).split([rows.size for rows in weight.sections], dim=1)
        for section, rows in zip(sections, weight.sections, strict=True):
            heads = rows.size // rows.head
            first, count = heads * self.rank // self.size, max(heads // self.size, 1)  # ranks may share a key head
            parts.append(section[:, first * rows.head : (first + count) * rows.head])
        return torch.cat(parts, dim=1).flatten(0, 1)
