"""What the training loop needs from a backend."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn

from harness.data.batch import Batch
from harness.metrics.readings import Readings

UNKNOWN_NORM = -1.0  # a step's gradient norm where none is computed; NaN would mean that the run diverged
Ranges = Callable[[str], contextlib.AbstractContextManager[Any]]
Observation = tuple[Readings, dict[str, Any]]  # metrics, and entries for the result's `method`


class Trainer(Protocol):
    @property
    def data_rank(self) -> int:
        """Which part of each batch this rank trains on."""

    @property
    def local_work(self) -> nn.Module:
        """A module whose forward pass is equal work on every rank, and waits for no other rank."""

    def step(self, batch: Batch | Tensor, lr: float, ranges: Ranges = contextlib.nullcontext) -> tuple[Tensor, Tensor]:
        """Train on `Batch.of(batch)`. Gives this rank's mean loss and the job's gradient norm."""

    def observe(self, batch: Batch | Tensor) -> Observation:
        """Take a step under watch. It raises if the step is not what was asked for."""


@runtime_checkable
class CountsOverflows(Protocol):
    """Optional, for a trainer whose buffers have a fixed size."""

    @property
    def overflowed_steps(self) -> int:
        """How many steps so far paid for an overflow."""


@runtime_checkable
class StatesMethod(Protocol):
    """Optional, for a trainer that can say how it runs without taking a step."""

    @property
    def method(self) -> dict[str, Any]:
        """Entries for the result's `method`."""
