"""What ranks tell the process that supervises them, as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Step:
    """Sent by rank 0 as each step is read, so that a job that dies still leaves its steps."""

    step: int  # from 1
    time_s: float
    loss: float
    grad_norm: float | None  # None where the optimizer does not compute it
    extreme_losses: Sequence[tuple[int, float]] = ()  # among several ranks, the lowest and highest: (rank, loss)

    @property
    def finite(self) -> bool:
        return math.isfinite(self.loss + (self.grad_norm or 0))


@dataclass(frozen=True)
class RankReport:
    """One rank's measurements, gathered after the last step."""

    identity: dict[str, Any]  # rank, host, gpu, uuid, nvlink_clique, power limits
    step_times_s: list[float]
    local_work_s: list[float]
    readings: dict[str, Any]
    missing: dict[str, str]
    telemetry: list[dict[str, Any]] = field(default_factory=list)


def place_of(identity: Mapping[str, Any]) -> str:
    return f"rank {identity['rank']} on {identity['host']}"
