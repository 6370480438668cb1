"""Reads the faults of a goodput job, and checks its settings."""

import re
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from harness.config.errors import InputError, suggestion
from harness.config.paths import check_folder
from harness.config.spec import Spec

Kind = Literal["kill", "hang", "preempt", "slow", "kill_in_save"]
MAX_FAULTS = 1000
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_FAULT = re.compile(
    r"(?P<kind>\w+)@((?P<step>\d{1,10})|(?P<random>random:)?(?P<time>\d{1,9}(\.\d+)?)(?P<unit>[smh]))"
    r"(/rank(?P<rank>\d{1,10}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    step: int | None = None  # as this step begins
    at_s: float | None = None  # this long after the job first started
    mean_gap_s: float | None = None  # again and again
    rank: int | None = None  # by default one that the seed picks


def parse_fault(text: str) -> Fault:
    if not (match := _FAULT.fullmatch(text)):
        raise InputError(
            f"faults: cannot read {text[:60]!r}. Write kill@12 (a step), kill@90s (a time) or kill@random:10m "
            "(a mean interval), with /rank3 after it to name the rank."
        )
    kind: Any = match["kind"]
    if kind not in typing.get_args(Kind):
        raise InputError(f"faults: unknown kind {kind!r}. {suggestion(kind, typing.get_args(Kind))}")
    rank = None if match["rank"] is None else int(match["rank"])
    if match["step"]:
        return Fault(kind, step=int(match["step"]), rank=rank)
    if not (seconds := float(match["time"]) * _SECONDS[match["unit"]]):
        raise InputError(f"faults: the time in {text} must be above 0.")
    return Fault(kind, mean_gap_s=seconds, rank=rank) if match["random"] else Fault(kind, at_s=seconds, rank=rank)


def with_whole_paths(checkpoint: dict[str, Any]) -> dict[str, Any]:
    paths = {name: checkpoint[name] for name in ("dir", "local_dir", "resume") if checkpoint[name]}
    for name, path in paths.items():
        check_folder(f"checkpoint.{name}", path)
    return checkpoint | {name: str(Path(path).expanduser().absolute()) for name, path in paths.items()}


def check_goodput(spec: Spec) -> None:
    if len(spec.faults) > MAX_FAULTS:
        raise InputError(f"faults has {len(spec.faults)} entries, past the limit of {MAX_FAULTS}.")
    for text in spec.faults:
        fault = parse_fault(text)
        if fault.step is not None and not 1 <= fault.step <= spec.train.steps:
            raise InputError(f"faults: {text} would never fire, as the steps run from 1 to {spec.train.steps}.")
        if (fault.rank or 0) >= spec.gpus:
            raise InputError(f"faults: {text} names a rank past the {spec.gpus} of this job, which count from 0.")
    if spec.slow.factor <= 1:
        raise InputError(f"slow.factor={spec.slow.factor:g} must be above 1.")
    if spec.profile.steps:
        raise InputError("profile.steps would add to the wall time that goodput divides by. Use workload=pretrain.")
    if spec.checkpoint.local_dir and spec.checkpoint.local_dir == spec.checkpoint.dir:
        raise InputError("checkpoint.local_dir and checkpoint.dir are two tiers, and need two folders.")
