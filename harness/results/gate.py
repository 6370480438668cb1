"""Decides whether B has become worse than A. A check that cannot be made never passes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import NamedTuple

from harness.metrics.change import Change
from harness.metrics.definitions import HIGHER, LOWER, Better, metric_of
from harness.metrics.readings import Missing
from harness.results.compare import Comparison, change_of, why_no_ratios
from harness.results.flags import Flag
from harness.results.pairing import Pair, Pairing
from harness.results.query import value_of
from harness.results.record import Result


class Verdict(StrEnum):
    PASS = "pass"
    WITHIN_NOISE = "within noise"  # it is past the threshold, but the noise can explain that
    REGRESSION = "regression"


class Check(NamedTuple):
    """One figure of one pair against its threshold."""

    name: str
    better: Better
    threshold: float  # by how much it may be worse, as a share of A's
    change: Change | Missing

    @property
    def verdict(self) -> Verdict | Missing:
        if isinstance(self.change, Missing):
            return self.change
        ratio, interval = self.change.ratio, self.change.interval
        if self.better == LOWER:
            past, beyond_noise = ratio > 1 + self.threshold, interval is None or interval[0] > 1
        else:
            past, beyond_noise = ratio < 1 - self.threshold, self.change.is_regression(self.threshold)
        return Verdict.PASS if not past else Verdict.REGRESSION if beyond_noise else Verdict.WITHIN_NOISE


@dataclass(frozen=True)
class Gate:
    verdicts: list[Verdict | Missing | None]  # one for each pair; None where no limit concerns its workload
    unchecked: list[str]  # why the gate cannot pass, even where nothing fell
    checks: list[list[Check]]  # what each verdict rests on

    @property
    def regression(self) -> bool | None:
        """None where that is undecided."""
        return Verdict.REGRESSION in self.verdicts or (None if self.unchecked else False)


def judge(pairing: Pairing, threshold: float | None, limits: Mapping[str, float] | None = None) -> Gate:
    """`threshold` is the fall in speed that is allowed, as a share. `limits` has such a share for each metric."""
    checks = [[] if threshold is None else _speed_checks(pair.comparison, threshold) for pair in pairing.pairs]
    for key, share in (limits or {}).items():
        concerned = _workloads_with(key, pairing.pairs)
        for pair, own in zip(pairing.pairs, checks, strict=True):
            if not concerned or pair.comparison.other.workload in concerned:
                change = _why_undecided(pair.comparison) or _metric_change(pair, key)
                own.append(Check(key, metric_of(key).better or HIGHER, share, change))
    unchecked = [f"{run.id} ended as {run.status}" for failed in pairing.failed for run in failed.runs]
    unchecked += [check.change.reason for own in checks for check in own if isinstance(check.change, Missing)]
    unchecked = list(dict.fromkeys(unchecked if checks else ["no two runs did the same work"]))
    return Gate([_worst([check.verdict for check in own]) for own in checks], unchecked, checks)


def gated_changes(comparison: Comparison) -> dict[str, Change]:
    """By what fell. A goodput job can keep its speed and still lose its time."""
    speed = "speed per GPU" if comparison.per_gpu else "speed"
    changes = {speed: comparison.speed, "goodput": comparison.changes.get("goodput_ratio")}
    return {name: change for name, change in changes.items() if change}


def _worst(verdicts: Sequence[Verdict | Missing]) -> Verdict | Missing | None:
    missing = (verdict for verdict in verdicts if isinstance(verdict, Missing))
    ranked: list[Verdict | Missing] = [Verdict.REGRESSION, *missing, Verdict.WITHIN_NOISE, Verdict.PASS]
    return next((verdict for verdict in ranked if verdict in verdicts), None)


def _why_undecided(comparison: Comparison) -> Missing | None:
    runs = comparison.baseline, comparison.other
    if comparison.other_work:
        return Missing(f"{runs[0].id} and {runs[1].id} did different work: they differ in {comparison.other_work}")
    if vague := next((run for run in runs if Flag.PRECISION_UNSPECIFIED in run.flags), None):
        return Missing(f"{vague.id} does not say which recipe ran, so it decides no pass or fail")
    return None


def _speed_checks(comparison: Comparison, threshold: float) -> list[Check]:
    undecided, changes = _why_undecided(comparison), gated_changes(comparison)
    if undecided or not changes:
        return [Check("speed", HIGHER, threshold, undecided or comparison.figures[comparison.speed_figure])]
    return [Check(name, HIGHER, threshold, change) for name, change in changes.items()]


def _workloads_with(key: str, pairs: Sequence[Pair]) -> set[str]:
    """In a suite, a limit on latency does not concern the training jobs. A null metric still concerns its job."""
    name = key.partition(".")[0]
    runs = (run for pair in pairs for run in (*pair.baselines, *pair.others))
    return {run.workload for run in runs if name in run.metrics or name in run.missing}


def _metric_change(pair: Pair, key: str) -> Change | Missing:
    if unranked := why_no_ratios(pair.baselines, pair.others):
        return unranked
    runs = (*pair.baselines, *pair.others)
    if any(isinstance(spread := value_of(run, key), dict) and "p50" in spread for run in runs):
        key += ".p50"  # as in filters and tables
    if unusable := next(filter(None, (_why_unusable(run, key) for run in runs)), None):
        return unusable
    if all(value_of(run, key) for run in runs):
        return change_of(pair.baselines, pair.others, key)
    # A count such as `requests_failed` is often 0, which has no logarithm and so no interval.
    first, second = (fmean(value_of(run, key) for run in side) for side in (pair.baselines, pair.others))
    return Change(second / first if first else math.inf if second else 1.0)


def _why_unusable(run: Result, key: str) -> Missing | None:
    value = value_of(run, key)
    if isinstance(value, dict) and value:
        return Missing(f"{key} holds several values. Name one, such as {key}.{min(value)}")
    if not isinstance(value, int | float):
        why = run.missing.get(key.partition(".")[0])
        return Missing(f"{run.id} has no {key}" + (f": {why}" if why else ""))
    return Missing(f"{run.id} has a negative {key}, which gives no ratio") if value < 0 else None
