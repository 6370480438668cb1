"""Ranks the causes of one run, and says what could not be looked at."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from harness.diagnosis.case import Case
from harness.diagnosis.cause import Cause
from harness.diagnosis.difference import Difference, difference
from harness.diagnosis.machine_causes import machine_causes
from harness.diagnosis.reference_causes import reference_causes
from harness.diagnosis.step_causes import step_causes
from harness.metrics.breakdown import PARTS
from harness.metrics.readings import Missing
from harness.results.breakdowns import notes_of
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.table import job_title
from harness.results.verdict import BY_RATE, Verdict

NOTHING = "Nothing stands out."
_WEAKEN = (Flag.UNSTEADY, Flag.FEW_STEPS, Flag.PARTIAL, Flag.ABOVE_PEAK)
_STANDS_IN = (Flag.EMULATED, Flag.PROXY, Flag.SMOKE)
_LEAST_FILLED = 0.95  # of the packs
_LEAST_UNCLASSIFIED = 0.05  # of the step


@dataclass(frozen=True)
class Part:
    part: str
    measured_s: float | None
    planned_s: float | None


@dataclass(frozen=True)
class Explanation:
    id: str
    job: str  # its model, precision and GPUs, and whether it was measured, imported or published
    summary: str
    causes: list[Cause]  # the likeliest first
    step_s: float | None  # measured without a profiler
    planned_step_s: float | None
    parts: list[Part]
    notes: list[str]  # what was not looked at, and what would add it
    difference: Difference | None

    def to_dict(self) -> dict[str, Any]:
        """Gives what `harness explain --json` prints."""
        document = dataclasses.asdict(self)
        return document | {"causes": [{"title": cause.title} | vars(cause) for cause in self.causes]}


def explanation_of(result: Result, other: Result | None = None) -> Explanation:
    case, against = Case(result), other and Case(other)
    causes, measured, planned = _ranked_causes(case), case.parts_s, case.planned_parts_s
    return Explanation(
        result.id,
        job_title(result),
        _summary(case, causes),
        causes,
        case.step_s,
        sum(planned.values()) or None,
        [Part(part, measured.get(part), planned.get(part)) for part in PARTS if measured or planned],
        list(_notes(case)),
        difference(case, causes, against, _ranked_causes(against)) if against else None,
    )


def _ranked_causes(case: Case) -> list[Cause]:
    causes = list(machine_causes(case))
    causes += step_causes(case, {cause.name: cause.cost_share or 0 for cause in causes})
    causes += reference_causes(case)
    return sorted(causes, key=_standing)


def _standing(cause: Cause) -> tuple[bool, bool, float]:
    """What was seen comes before what the planner expects, even at an unknown cost. Another version is a mere hint."""
    return cause.name == "libraries", cause.cost_basis == "projected", -(cause.cost_share or 0)


def _summary(case: Case, causes: list[Cause]) -> str:
    said = f"The likeliest cause: {causes[0].title}." if causes else NOTHING
    if (reference := case.judgement.reference) and case.judgement.share is not None:
        said += f" It reaches {case.judgement.shown_share:.1%} of its reference, {reference.title}."
    if not causes and case.judgement.verdict == Verdict.FAIL:
        said += " A fabric or GPUs that are slow everywhere would look like this: try `harness doctor --bench`."
    return said


def _notes(case: Case) -> Iterator[str]:
    result = case.result
    if case.on_cpu:
        yield "It ran on a CPU, so its parts are of operators, and communication, idle time and kernels are not judged."
    yield from (f"It is flagged {flag}. {flag.advice}" for flag in _STANDS_IN if flag in result.flags)
    yield from (f"Of the profile: {note.rstrip('.')}." for note in notes_of(result))
    if not case.parts_s:
        yield _what_a_profile_adds(case)
    elif case.profiled_share(case.metric("unclassified_s") or 0) >= _LEAST_UNCLASSIFIED:
        share = case.profiled_share(case.metric("unclassified_s"))
        yield f"{share:.0%} of the step is in unclassified kernels, counted as other compute: see `harness show`."
    if case.spec and isinstance(case.plan, Missing) and not case.on_cpu:
        yield f"There is no plan to set it against: {case.plan.reason}."
    elif not isinstance(case.plan, Missing):
        yield "The plan is fitted to whole steps, so its parts are a rough guide."
    if result.workload in BY_RATE and result.setting("gpus") != 1 and not case.metric("slowdown_by_rank"):
        yield "The result has no times of equal work for its ranks: `harness doctor --bench` finds a slow GPU."
    if (filled := case.metric("packing_efficiency")) is not None and filled < _LEAST_FILLED:
        yield f"{1 - filled:.0%} of its packs is padding, which counts in tokens/s and not in MFU."
    if not case.on_cpu and case.metric("throttle_reasons") is None:
        yield "It has no NVML readings, so throttling and power limits were not looked at."
    if (goodput := case.metric("goodput")) is not None:
        yield f"These are causes of slow steps. `harness show` accounts for the goodput of {goodput:.0%}."
    for flag in _WEAKEN:
        if seen := case.seen(flag):
            yield f"It is flagged {flag}, so these figures are less sure: {seen}."


def _what_a_profile_adds(case: Case) -> str:
    adds = "exposed communication, the GPU's waits for the host and the heaviest kernels"
    if why := case.result.missing.get("step_breakdown_s"):
        return f"It has no breakdown ({why}), which would show {adds}."
    if case.spec is None:
        return f"A profile would add {adds}: `harness import` reads any PyTorch profiler trace."
    if case.spec.recovers:
        return f"A profile would add {adds}: run the job with workload=pretrain profile.steps=2."
    return f"A profile would add {adds}: `harness rerun {case.result.id} profile.steps=2`."
