"""The events that ranks send to their supervisor. Each travels as one line of JSON: its `kind`, then its fields."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NotRequired, Self, TypedDict

from harness.launch.channel import Sender
from harness.measure.report import RankReport, Step
from harness.metrics.latency import Timing


class Failure(TypedDict):
    rank: int
    status: str  # failed or oom
    message: str
    certain: NotRequired[bool]  # it would happen again after a restart


@dataclass(frozen=True)
class Event:
    """A field is plain JSON, a dataclass of plain fields, or a list of such dataclasses."""

    kind: ClassVar[str]

    def send(self, channel: Sender) -> None:
        channel.send(self.kind, **{name: _plain(value) for name, value in vars(self).items()})

    @classmethod
    def read(cls, line: Mapping[str, Any]) -> Self:
        stated = (field for field in dataclasses.fields(cls) if field.name in line)
        return cls(**{field.name: _typed(field.type, line[field.name]) for field in stated})


@dataclass(frozen=True)
class SystemFound(Event):
    kind = "system"
    system: dict[str, Any]


@dataclass(frozen=True)
class StepTaken(Event):
    kind = "step"
    step: Step


@dataclass(frozen=True)
class Answered(Event):
    """Counts the finished requests while the window is open. Their Answers follow once it has closed."""

    kind = "answered"
    count: int


@dataclass(frozen=True)
class Answer(Event):
    kind = "answer"
    timing: Timing
    tokens: list[int]
    prompt: list[int] | None  # only the first few are kept


@dataclass(frozen=True)
class RatesMeasured(Event):
    kind = "rates"
    rates: list[dict[str, float]]  # by rank


@dataclass(frozen=True)
class Reported(Event):
    kind = "report"
    ranks: list[RankReport]
    method: dict[str, Any]


@dataclass(frozen=True)
class Failed(Event):
    kind = "failure"
    failure: Failure


@dataclass(frozen=True)
class Stopping(Event):
    """The supervisor puts this among the ranks' events as it passes a stop signal on to them."""

    kind = "stop"


@dataclass(frozen=True)
class Doing(Event):
    """Says how far a rehearsed rank has come."""

    kind = "doing"
    rank: int
    doing: str


@dataclass(frozen=True)
class Rehearsed(Event):
    kind = "rehearsed"
    rank: int
    report: dict[str, Any]


_PIPED = (SystemFound, StepTaken, Answered, Answer, RatesMeasured, Reported, Failed, Stopping, Doing, Rehearsed)


def decode(line: Mapping[str, Any], among: Iterable[type[Event]] = _PIPED) -> Event | None:
    """Gives the event that a line holds, or None if it is of another kind."""
    return next((event.read(line) for event in among if event.kind == line["kind"]), None)


def _plain(value: Any) -> Any:
    """Unlike `dataclasses.asdict`, this does not copy each token of each answer."""
    if isinstance(value, list) and value and dataclasses.is_dataclass(value[0]):
        return list(map(vars, value))
    return vars(value) if dataclasses.is_dataclass(value) else value


def _typed(kind: Any, value: Any) -> Any:
    if typing.get_origin(kind) is list and dataclasses.is_dataclass(item := typing.get_args(kind)[0]):
        return [_typed(item, each) for each in value]
    return kind(**value) if isinstance(kind, type) and dataclasses.is_dataclass(kind) else value
