"""Sets the runs of side B against those of side A, and judges whether B has fallen."""

import math
import os.path
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness.api.calls import Log, PathName, silent
from harness.api.stores import PREVIOUS, StoreName, find_run, settled_store, stored_runs
from harness.config.errors import InputError
from harness.metrics.change import Change
from harness.metrics.readings import Missing, split_missing
from harness.results.gate import Check, Gate, Verdict, judge
from harness.results.limits import read_limits
from harness.results.pairing import LeftOut, Pair, Pairing, pair_up
from harness.results.previous import newest_of_each_job, pair_with_previous
from harness.results.query import is_filter, select, why_none_match
from harness.results.record import Result
from harness.results.shapes import checked
from harness.results.store import Store
from harness.results.table import printable

Side = Result | PathName | Sequence[Result | PathName]
Limits = str | Sequence[str] | None
_MAX_REASONS_SHOWN = 4


@dataclass(frozen=True, repr=False)
class Compared:
    sides: tuple[list[Result], list[Result]]
    pairing: Pairing
    threshold: float | None  # the fall in speed that is allowed, as a share
    gate: Gate | None

    def __repr__(self) -> str:
        return f"Compared(regression={self.regression}, metrics={self.metrics})"

    @property
    def regression(self) -> bool | None:
        """Whether B is worse by more than `fail_below`, beyond the noise. It is None without `fail_below`."""
        return self.gate.regression if self.gate else None

    @property
    def metrics(self) -> dict[str, Any]:
        """B over A, for the pair in which B did worst: `speed_ratio`, `memory_ratio` and so on."""
        return self.to_dict()["metrics"]

    @property
    def verdicts(self) -> Sequence[Verdict | Missing | None]:
        return self.gate.verdicts if self.gate else [None] * len(self.pairing.pairs)

    @property
    def checks(self) -> Sequence[Sequence[Check]]:
        return self.gate.checks if self.gate else [[]] * len(self.pairing.pairs)

    def to_dict(self) -> dict[str, Any]:
        """Gives what `harness compare --json` prints."""
        pairing, verdicts = self.pairing, self.verdicts
        pairs = [_pair_document(*each) for each in zip(pairing.pairs, verdicts, self.checks, strict=True)]

        def worst_first(place: int) -> tuple[bool, bool, float]:
            speed = pairing.pairs[place].comparison.speed
            return verdicts[place] != Verdict.REGRESSION, speed is None, speed.ratio if speed else 0

        worst = min(range(len(pairs)), key=worst_first)
        shown = pairing.pairs[worst].comparison
        warnings = [warning for pair in pairing.pairs for warning in pair.comparison.warnings]
        warnings += map(left_out_text, (*pairing.failed, *pairing.unpartnered))
        whole = {
            "warnings": list(dict.fromkeys(warnings)),
            "regression": self.regression,
            **{f"{name}_ids": [run.id for run in side] for name, side in zip("ab", self.sides, strict=True)},
            "a": shown.baseline.to_dict(),
            "b": shown.other.to_dict(),
            "pairs": pairs,
            "unpartnered": _left_out_documents(pairing.unpartnered),
            "failed": _left_out_documents(pairing.failed),
        }
        return {name: value for name, value in pairs[worst].items() if name != "verdict"} | whole

    def regressions(self) -> Iterator[tuple[Pair, str, Change]]:
        """Gives each figure that failed the gate, with its pair and its name."""
        for pair, checks in zip(self.pairing.pairs, self.checks, strict=True):
            for check in checks:
                if check.verdict == Verdict.REGRESSION and isinstance(check.change, Change):
                    yield pair, check.name, check.change

    def refuse_if_undecided(self) -> None:
        """A gate that could not be checked must not read as one that passed."""
        if self.gate and self.gate.regression is None:
            way_out = " To leave a failed run out, name the others as RUN,RUN." * bool(self.pairing.failed)
            raise InputError(f"--fail-below cannot be checked: {_listed(self.gate.unchecked)}.{way_out}")


def compare(a: Side, b: Side, *, fail_below: Limits = None, store: StoreName = None, log: Log = silent) -> Compared:
    """Sets B against the baseline A, as `harness compare` does.

    A side is a Result, a run's name or path, a filter such as "label=nightly", or a list of these. A may be "previous".
    `fail_below` is a percentage of the speed such as "5%", a metric's limit such as "ttft_ms.p99=10%", or a list of
    these. If a check cannot be made, InputError says why.
    """
    compared = compare_runs(a, b, fail_below, settled_store(store), log)
    compared.refuse_if_undecided()
    return compared


def compare_runs(a: Side, b: Side, fail_below: Limits, store: Store, log: Log) -> Compared:
    threshold, limits = (None, {}) if fail_below is None else read_limits(fail_below)
    if b == PREVIOUS:
        raise InputError(f"{PREVIOUS} is a baseline, so it comes first, as in `harness compare {PREVIOUS} latest`.")
    if a == PREVIOUS:
        others = _newest(b, store, log)
        pairing = pair_with_previous(others, store.list().results)
        sides = list({run.id: checked(run) for pair in pairing.pairs for run in pair.baselines}.values()), others
    else:
        sides = _side("A", a, store, log), _side("B", b, store, log)
        pairing = pair_up(*sides)
    if not pairing.pairs:
        alone = _listed([left_out_text(each) for each in (*pairing.failed, *pairing.unpartnered)])
        if a == PREVIOUS:
            raise InputError(f"there is no {PREVIOUS} run to compare with. {alone}.")
        raise InputError(f"no run of A can be paired with one of B. {alone}. Name one run on each side to see them.")
    return Compared(sides, pairing, threshold, None if fail_below is None else judge(pairing, threshold, limits))


def left_out_text(left_out: LeftOut) -> str:
    return printable(f"{left_out.side}'s {','.join(run.id for run in left_out.runs)}: {left_out.reason}")


def _side(name: str, side: Side, store: Store, log: Log) -> list[Result]:
    """Gives each run once, or a run that is named twice would pass for two repeats that agree."""
    runs: list[Result] = []
    for item in side if isinstance(side, Sequence) and not isinstance(side, str) else [side]:
        runs += [item] if isinstance(item, Result) else _group(store, _word(name, item), log)
    if not runs:
        raise InputError(f"side {name} has no runs.")
    return list({run.id: checked(run) for run in runs}.values())


def _word(side: str, item: PathName) -> str:
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"side {side} takes Results, names of runs or filters, not {type(item).__name__}.")
    return os.fsdecode(item)


def _newest(side: Side, store: Store, log: Log) -> list[Result]:
    """A filter such as label=nightly matches every night, and the earlier ones are the past, not repeats."""
    runs = _side("B", side, store, log)
    if not isinstance(side, str) or not is_filter(side):
        return runs
    newest = [run for repeats in newest_of_each_job(runs) for run in reversed(repeats)]
    if len(newest) < len(runs):
        log(f"B is the last time that each job ran: {len(newest)} of the {len(runs)} runs with {side}")
    return newest


def _group(store: Store, word: str, log: Log) -> list[Result]:
    if os.path.exists(word):  # noqa: PTH110 (it takes any text without raising)
        return [store.find(word)]
    if not is_filter(word):
        return [find_run(store, name) for name in word.split(",")]
    stored = stored_runs(store, log)
    if not (runs := select(stored, [word])):
        raise InputError(f"no run in {store.root} has {word}{why_none_match(stored, [word])}.")
    return runs


def _listed(reasons: Sequence[str]) -> str:
    more = len(reasons) - _MAX_REASONS_SHOWN
    return "; ".join(reasons[:_MAX_REASONS_SHOWN]) + f"; and {more} more" * (more > 0)


def _pair_document(pair: Pair, verdict: Verdict | Missing | None, checks: Sequence[Check]) -> dict[str, Any]:
    comparison = pair.comparison
    figures, missing = split_missing(comparison.figures)
    decided = isinstance(verdict, Verdict)
    return {
        "metrics": figures,
        "missing": missing | ({"verdict": verdict.reason} if isinstance(verdict, Missing) else {}),
        "differences": comparison.differences,
        "breakdown": comparison.breakdowns and comparison.breakdowns.document(),
        "changes": {name: vars(change) for name, change in comparison.changes.items()},
        "warnings": comparison.warnings,
        "regression": verdict == Verdict.REGRESSION if decided else None,
        "verdict": verdict if decided else None,
        "checks": [_check_document(check) for check in checks],
        "per_gpu": comparison.per_gpu,
        "other_work": comparison.other_work,
        "unknown": comparison.unknown,
        "a_ids": [run.id for run in pair.baselines],
        "b_ids": [run.id for run in pair.others],
    }


def _check_document(check: Check) -> dict[str, Any]:
    change = check.change if isinstance(check.change, Change) else None
    return {
        "name": check.name,
        "better": check.better,
        "threshold": check.threshold,
        "ratio": change.ratio if change and math.isfinite(change.ratio) else None,
        "interval": change and change.interval,
        "verdict": check.verdict if change else None,
        "missing": check.change.reason if isinstance(check.change, Missing) else None,
    }


def _left_out_documents(left_out: Sequence[LeftOut]) -> list[dict[str, str]]:
    return [{"id": run.id, "side": each.side.lower(), "reason": each.reason} for each in left_out for run in each.runs]
