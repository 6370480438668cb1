"""What one rank trains on in a step."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Packing(NamedTuple):
    """Where the examples lie in their rows. Its shapes are the same in every pass of a job, so nothing recompiles."""

    positions: Tensor  # [row, position]: a token's place in its example
    # int32, as varlen kernels take them: where each example or run of padding starts, with the rows laid end to end.
    # The last one's end is repeated to fill the tensor.
    boundaries: Tensor
    # The same on the host, for a kernel whose grid depends on them. FSDP would move a tensor, and wait for the copy.
    host_boundaries: NDArray[np.int32]
    longest: int  # no span of the job is longer


@dataclass(frozen=True)
class Batch:
    """A step's tensors are [micro-batch, row, position]. Indexing it gives one pass's, without the first of those."""

    tokens: Tensor
    targets: Tensor
    # Each target's weight in its pass's loss, which is 0 outside the answers. The mean of those losses over the passes
    # and ranks is the mean over the step's answer tokens. Without a mask, a pass's loss is the mean over all targets.
    loss_mask: Tensor | None = None
    packing: Packing | None = None  # without it each row is one sequence
    trained_share: float = 1.0  # this rank's answer tokens in the step, over those of the mean rank

    @staticmethod
    def of(batch: "Batch | Tensor") -> "Batch":
        """A tensor holds whole sequences, each with one token more than the model reads."""
        return batch if isinstance(batch, Batch) else Batch(batch[..., :-1], batch[..., 1:])

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, passes: int | slice) -> "Batch":
        return self._changed(lambda tensor: tensor[passes], passes)

    def __iter__(self) -> Iterator["Batch"]:
        return (self[index] for index in range(len(self)))

    def to(self, device: torch.device, non_blocking: bool = False) -> "Batch":
        return self._changed(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        return self._changed(Tensor.pin_memory)

    def _changed(self, change: Callable[[Tensor], Tensor], passes: int | slice = slice(None)) -> "Batch":
        if packing := self.packing:
            positions, boundaries, host_boundaries, longest = packing
            packing = Packing(change(positions), change(boundaries), host_boundaries[passes], longest)
        mask = None if self.loss_mask is None else change(self.loss_mask)
        return dataclasses.replace(
            self, tokens=change(self.tokens), targets=change(self.targets), loss_mask=mask, packing=packing
        )
