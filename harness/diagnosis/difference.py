"""Which parts of the step account for the difference between two runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.diagnosis.case import Case
from harness.diagnosis.cause import TITLES, Cause
from harness.metrics.breakdown import PARTS
from harness.results.compare import compare

PART_TITLES = TITLES | PARTS | {"unexplained": "not accounted for"}
_LEAST_GAP = 0.02  # of the longer step: a share of a smaller difference is noise


@dataclass(frozen=True)
class PartDifference:
    part: str  # a key of PART_TITLES
    run_s: float
    other_s: float
    share: float | None  # of the whole difference


@dataclass(frozen=True)
class Difference:
    """The other run's times are scaled by `other_scale`, to as many tokens a GPU as this run's step has."""

    other: str
    basis: str | None  # profiles, or causes where a run has no profile
    run_step_s: float | None
    other_step_s: float | None
    other_scale: float
    parts: list[PartDifference]  # those that account for most come first
    settings: dict[str, list[object]]  # [this run's, the other's]
    warnings: list[str]


def difference(case: Case, causes: Sequence[Cause], other: Case, other_causes: Sequence[Cause]) -> Difference:
    compared = compare(other.result, case.result)
    tokens, other_tokens = _tokens_a_gpu(case), _tokens_a_gpu(other)
    scale = tokens / other_tokens if tokens and other_tokens else 1.0
    basis, ours, theirs = None, dict[str, float](), dict[str, float]()
    if case.serves == other.serves and case.on_cpu == other.on_cpu:
        if case.parts_s and other.parts_s:
            basis, ours, theirs = "profiles", dict(case.parts_s), dict(other.parts_s)
        elif case.step_s and other.step_s:
            basis, ours, theirs = "causes", _by_cause(case.step_s, causes), _by_cause(other.step_s, other_causes)
    theirs = {name: seconds * scale for name, seconds in theirs.items()}
    return Difference(
        other.result.id,
        basis,
        sum(ours.values()) or None,
        sum(theirs.values()) or None,
        scale,
        _parts(ours, theirs),
        {key: pair[::-1] for key, pair in compared.differences.items()},
        [*compared.warnings, *(compared.breakdowns.warnings if compared.breakdowns else ())],
    )


def _tokens_a_gpu(case: Case) -> float | None:
    batch, length, gpus = map(case.result.setting, ("train.global_batch", "train.seq_len", "gpus"))
    return batch * length / gpus if batch and length and gpus else None


def _by_cause(step_s: float, causes: Sequence[Cause]) -> dict[str, float]:
    """Causes can overlap, so none takes more than the costlier ones leave. A projection is no evidence."""
    parts, left_s = {}, step_s
    for cause in causes:
        if cause.cost_share and cause.cost_basis != "projected" and cause.name not in parts:
            parts[cause.name] = min(cause.cost_share * step_s, left_s)
            left_s -= parts[cause.name]
    return parts | {"unexplained": left_s}


def _parts(ours: Mapping[str, float], theirs: Mapping[str, float]) -> list[PartDifference]:
    totals = sum(ours.values()), sum(theirs.values())
    gap_s = totals[0] - totals[1]
    clear = abs(gap_s) > _LEAST_GAP * max(totals)
    pairs = [(name, ours.get(name, 0.0), theirs.get(name, 0.0)) for name in {**ours, **theirs}]
    parts = [PartDifference(name, a, b, (a - b) / gap_s if clear else None) for name, a, b in pairs]
    return sorted(parts, key=lambda part: (-(part.share or 0), -abs(part.run_s - part.other_s)))
