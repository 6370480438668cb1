"""The events of a goodput run's log, beside SystemFound and Failed. Stored logs are read again: only add to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.measure.report import Step
from harness.workloads.events import Event


@dataclass(frozen=True)
class JobStarted(Event):
    kind = "job_started"
    at: float  # when the supervisor's process began, in place of the time of writing
    node: int


@dataclass(frozen=True)
class AttemptBegan(Event):
    kind = "attempt"


@dataclass(frozen=True)
class Ready(Event):
    """The model is built, and the restore comes next."""

    kind = "ready"


@dataclass(frozen=True)
class Restored(Event):
    kind = "restored"
    step: int  # 0 where there was no checkpoint
    tier: str | None = None
    skipped: Sequence[str] = ()  # the checkpoints that could not be read
    afresh: Sequence[str] = ()  # the state that the checkpoint lacked


@dataclass(frozen=True)
class StepLogged(Event):
    kind = "step"
    step: int
    time_s: float
    loss: float
    grad_norm: float | None
    extreme_losses: Sequence[tuple[int, float]] = ()
    compile_s: float = 0
    wait_s: float = 0
    saving: bool = False
    overflowed: bool = False

    def as_step(self) -> Step:
        return Step(self.step, self.time_s, self.loss, self.grad_norm, self.extreme_losses)


@dataclass(frozen=True)
class SaveBegan(Event):
    kind = "save_began"
    step: int


@dataclass(frozen=True)
class SaveEnded(Event):
    """Training goes on from here, though the checkpoint may still be on its way to disk."""

    kind = "save_ended"
    step: int
    waited: bool


@dataclass(frozen=True)
class Saved(Event):
    kind = "saved"
    step: int
    tier: str
    bytes: int


@dataclass(frozen=True)
class FaultStruck(Event):
    kind = "fault"
    fault: str
    index: int  # in the job's `faults`
    rank: int
    step: int
    steps: int  # how long a `slow` fault lasts


@dataclass(frozen=True)
class Detected(Event):
    kind = "detected"
    how: str  # exit or heartbeat
    ranks: list[int]


@dataclass(frozen=True)
class EnergyRead(Event):
    kind = "energy"
    joules: float | None
    gpus: int


@dataclass(frozen=True)
class Finished(Event):
    kind = "finished"


@dataclass(frozen=True)
class Diverged(Event):
    kind = "diverged"


@dataclass(frozen=True)
class Preempted(Event):
    kind = "stopped"


@dataclass(frozen=True)
class GaveUp(Event):
    kind = "gave_up"


@dataclass(frozen=True)
class JobEnded(Event):
    kind = "job_ended"
    node: int
