"""The outcomes as released: `Outcome` is pretraining's, each takes `steps` second, and events are dictionaries."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.config.spec import Spec
from harness.measure.report import Step
from harness.workloads.events import Event, decode
from harness.workloads.outcomes import base, bench, goodput, inference, training


@dataclass
class _StepsSecond:
    """The last base class sets the order of the first fields."""

    spec: Spec
    steps: list[Step] = field(default_factory=list)


class _TakesDictionaries(base.Outcome):
    def take(self, event: Event | dict[str, Any]) -> None:
        if typed := decode(event) if isinstance(event, dict) else event:
            super().take(typed)


@dataclass
class Outcome(_TakesDictionaries, training.TrainingOutcome, _StepsSecond):
    pass


@dataclass
class BenchOutcome(_TakesDictionaries, bench.BenchOutcome, _StepsSecond):
    pass


@dataclass
class InferenceOutcome(_TakesDictionaries, inference.InferenceOutcome, _StepsSecond):
    pass


@dataclass
class GoodputOutcome(_TakesDictionaries, goodput.GoodputOutcome, _StepsSecond):
    run_folder: Path = Path()
