"""Sets the parts of B's profiled step beside A's. `harness explain` finds the causes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from harness.metrics.breakdown import PARTS
from harness.results.breakdowns import PREFILL, STEP, Parts, notes_of, of_operators, parts_of, pass_title
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.verdict import figure
from harness.results.work import other_work, work_of

TOTAL = "total"


class Times(NamedTuple):
    a_s: float
    b_s: float

    @property
    def difference_s(self) -> float:
        return self.b_s - self.a_s


@dataclass(frozen=True)
class Breakdowns:
    passes: dict[str, dict[str, Times]]  # by metric, and then by part, with TOTAL last
    warnings: list[str]

    def document(self) -> dict[str, Any]:
        passes = {
            metric: {part: times._asdict() | {"difference_s": times.difference_s} for part, times in parts.items()}
            for metric, parts in self.passes.items()
        }
        return dict.fromkeys((STEP, PREFILL)) | passes | {"warnings": self.warnings}


def compare_breakdowns(baselines: Sequence[Result], others: Sequence[Result]) -> Breakdowns | None:
    """A side's times are the means over those of its repeats that have a breakdown."""
    passes = {}
    for metric in (STEP, PREFILL):
        if (a := _mean_parts(baselines, metric)) and (b := _mean_parts(others, metric)):
            passes[metric] = {part: Times(a[part], b[part]) for part in a}
    return Breakdowns(passes, list(_warnings(baselines, others, next(iter(passes))))) if passes else None


def _mean_parts(runs: Sequence[Result], metric: str) -> Parts | None:
    if not (known := [parts for run in runs if (parts := parts_of(run, metric))]):
        return None
    means = {part: fmean(parts[part] for parts in known) for part in PARTS}
    return means | {TOTAL: sum(means.values())}


def _warnings(baselines: Sequence[Result], others: Sequence[Result], metric: str) -> Iterator[str]:
    sides = {"A": baselines, "B": others}
    profiled = {side: [run for run in runs if parts_of(run, metric)] for side, runs in sides.items()}
    if why := _why_unlike_steps(baselines[0], others[0]):
        yield why
    kinds = {side: {_kind(run) for run in runs} for side, runs in profiled.items()}
    if len(kinds["A"] | kinds["B"]) > 1:
        a, b = (" and ".join(sorted(kind)) for kind in kinds.values())
        yield f"A's breakdown is of {a}, and B's of {b}, so their parts do not mean the same"
    for side, runs in profiled.items():
        yield from dict.fromkeys(f"{side}: {note}" for run in runs for note in notes_of(run))
        if len(runs) < len(sides[side]):
            yield f"only {len(runs)} of {side}'s {len(sides[side])} runs had a breakdown"
        if any(Flag.EMULATED in run.flags for run in runs):
            yield f"{side}'s breakdown is that of an emulated number format"


def _kind(run: Result) -> str:
    return "a CPU's operators" if of_operators(run) else "a GPU's kernels"


def _why_unlike_steps(a: Result, b: Result) -> str | None:
    unlike = "the profiled steps hold different work"
    if pass_title(a) != pass_title(b):
        return f"{unlike}: only one is a decode step"
    if apart := other_work(work_of(a), work_of(b)):
        return f"{unlike}: they differ in {apart}"
    setting = "infer.concurrency" if a.workload == "inference" else "train.global_batch"
    first, second = (_for_each_gpu(run, setting) for run in (a, b))
    if not (first and second and all(run.setting("model") for run in (a, b))):
        return f"the profiled steps may hold different work: a run does not state its model, gpus or {setting}"
    return f"{unlike}: {setting} per GPU is {first:g} in A and {second:g} in B" if first != second else None


def _for_each_gpu(run: Result, setting: str) -> float | None:
    amount, gpus = figure(run.setting(setting)), figure(run.setting("gpus"))
    return amount / gpus if amount and gpus else None
