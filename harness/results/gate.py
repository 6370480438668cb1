"""Decides whether B has fallen below A. A check that cannot be made never passes."""

from dataclasses import dataclass
from enum import StrEnum

from harness.metrics.change import Change
from harness.metrics.readings import Missing
from harness.results.compare import Comparison
from harness.results.flags import Flag
from harness.results.pairing import Pairing


class Verdict(StrEnum):
    PASS = "pass"
    WITHIN_NOISE = "within noise"  # it fell past the threshold, but the noise can explain a fall
    REGRESSION = "regression"


@dataclass(frozen=True)
class Gate:
    verdicts: list[Verdict | Missing]  # one for each pair
    unchecked: list[str]  # why the gate cannot pass, even where nothing fell

    @property
    def regression(self) -> bool | None:
        """None where that is undecided."""
        return Verdict.REGRESSION in self.verdicts or (None if self.unchecked else False)


def judge(pairing: Pairing, threshold: float) -> Gate:
    """`threshold` is the fall that is allowed, as a share."""
    verdicts = [_verdict(pair.comparison, threshold) for pair in pairing.pairs]
    unchecked = [f"{run.id} ended as {run.status}" for failed in pairing.failed for run in failed.runs]
    unchecked += [verdict.reason for verdict in verdicts if isinstance(verdict, Missing)]
    return Gate(verdicts, list(dict.fromkeys(unchecked if verdicts else ["no two runs did the same work"])))


def gated_changes(comparison: Comparison) -> dict[str, Change]:
    """By what fell. A goodput job can keep its speed and still lose its time."""
    speed = "speed per GPU" if comparison.per_gpu else "speed"
    changes = {speed: comparison.speed, "goodput": comparison.changes.get("goodput_ratio")}
    return {name: change for name, change in changes.items() if change}


def _verdict(comparison: Comparison, threshold: float) -> Verdict | Missing:
    runs = comparison.baseline, comparison.other
    if comparison.other_work:
        return Missing(f"{runs[0].id} and {runs[1].id} did different work: they differ in {comparison.other_work}")
    if vague := next((run for run in runs if Flag.PRECISION_UNSPECIFIED in run.flags), None):
        return Missing(f"{vague.id} does not say which recipe ran, so it decides no pass or fail")
    if not (changes := gated_changes(comparison).values()):
        return comparison.figures[comparison.speed_figure]
    if any(change.is_regression(threshold) for change in changes):
        return Verdict.REGRESSION
    return Verdict.WITHIN_NOISE if any(change.ratio < 1 - threshold for change in changes) else Verdict.PASS
