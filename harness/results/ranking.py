"""Ranks the configurations of a sweep, each at its highest load within the latency limits."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from harness.results.flags import Flag
from harness.results.load_curves import (
    LOAD_SETTINGS,
    curve_settings,
    curves_among,
    highest_within_limits,
    keeps_limits,
    load_of,
    search_of,
    swept_load,
)
from harness.results.record import Result
from harness.results.searches import UNFINISHED, Outcome, stored_answer
from harness.results.work import Work, other_work, work_of

THROUGHPUT, DOLLARS, JOULES = "output_tokens_per_s", "usd_per_million_tokens", "joules_per_million_tokens"
FIGURES = (THROUGHPUT, DOLLARS, JOULES)
_LIMITS = ("infer.ttft_limit_ms", "infer.tpot_limit_ms", "infer.e2e_limit_ms")
_NO_LOAD = {Outcome.NONE: "no load keeps the limits", Outcome.BRACKETED: "no load tried keeps the limits"}


@dataclass
class Standing:
    """One configuration. Its figures are the medians of the runs at `load`."""

    run: Result  # for its settings
    varies: str
    load: float | None = None
    figures: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(FIGURES))
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    rank: int | None = None
    best: list[str] = field(default_factory=list)


@dataclass
class Ranking:
    groups: list[list[Standing]]  # each did one work, and has its fastest first
    apart: list[str]  # for each group after the first, a setting that tells it from the first
    unranked: list[Standing]


def rank_configurations(results: Sequence[Result]) -> Ranking:
    ranking = Ranking([], [], [])
    for standing in map(_standing, _configurations(results)):
        if standing.figures[THROUGHPUT] is None or Flag.EMULATED in standing.flags:
            ranking.unranked.append(standing)
        elif alike := next((group for group in ranking.groups if not _why_apart(group, standing)), None):
            alike.append(standing)
        else:
            ranking.apart += [str(_why_apart(first, standing)) for first in ranking.groups[:1]]
            ranking.groups.append([standing])
    for group in ranking.groups:
        _rank(group)
    return ranking


def _configurations(results: Sequence[Result]) -> list[list[Result]]:
    """The load curves, and the configurations that never gave a figure."""
    curves = curves_among(results)
    seen = {_identity(run) for curve in curves for run in curve}
    lost = {_identity(run): [run] for run in results if run.workload == "inference" and _identity(run) not in seen}
    return [*curves, *lost.values()]


def _identity(run: Result) -> str:
    return search_of(run).get("id") or json.dumps(curve_settings(run), sort_keys=True)


def _standing(curve: Sequence[Result]) -> Standing:
    varies, answer = swept_load(curve), stored_answer(curve[0])
    best = highest_within_limits(curve)
    if best is None or answer.get("outcome") in UNFINISHED:
        return Standing(curve[0], varies, notes=[_why_no_load(curve)], flags=_flags(curve[:1]))
    load = load_of(best, varies)
    runs = [run for run in curve if load_of(run, varies) == load]
    figures = {name: _median(runs, name) for name in FIGURES}
    if len({run.setting("budget.usd_per_gpu_hour") for run in runs}) > 1:
        figures[DOLLARS] = None
    notes = []
    above = [run for run in curve if load_of(run, varies) > load]
    missed = any(run.status == "ok" and keeps_limits(run) is False for run in above)
    if answer["outcome"] == Outcome.LOWER_BOUND if answer else not missed:
        notes.append("a lower bound")
    elif answer.get("outcome") == Outcome.BRACKETED:
        notes.append(f"the limit is below {answer['missed']:g}")
    if answer and not answer["confirmed"]:
        notes.append("not confirmed")
    return Standing(best, varies, load, figures, notes, _flags(runs))


def _why_no_load(curve: Sequence[Result]) -> str:
    if outcome := stored_answer(curve[0]).get("outcome"):
        return _NO_LOAD.get(outcome) or ("verdict unknown" if outcome == Outcome.UNKNOWN else outcome)
    if all(run.status != "ok" for run in curve):
        return curve[0].status
    return "verdict unknown" if any(keeps_limits(run) is None for run in curve) else _NO_LOAD[Outcome.BRACKETED]


def _flags(runs: Sequence[Result]) -> list[str]:
    declared = [Flag.CPU.value] * (runs[0].setting("hardware") == "cpu")  # a server's is not audited
    return list(dict.fromkeys([*declared, *(flag for run in runs for flag in run.flags)]))


def _median(runs: Sequence[Result], name: str) -> float | None:
    values: list[Any] = [run.metrics.get(name) for run in runs]
    return None if None in values else median(values)


def _why_apart(group: Sequence[Standing], standing: Standing) -> str | None:
    return next(filter(None, (other_work(_work(member), _work(standing)) for member in group)), None)


def _work(standing: Standing) -> Work:
    """The load is what was found, and no part of the work. The limits that it had to keep are."""
    work = {key: value for key, value in work_of(standing.run).items() if key not in LOAD_SETTINGS}
    work |= {key: standing.run.setting(key) or "none" for key in _LIMITS}
    return work | {"infer.rate": bool(standing.run.setting("infer.rate")), "device": Flag.CPU in standing.flags}


def _rank(group: list[Standing]) -> None:
    """Nothing is the best of one."""
    group.sort(key=lambda standing: -(standing.figures[THROUGHPUT] or 0))
    if len(group) == 1:
        return
    for place, standing in enumerate(group, start=1):
        standing.rank = place
    for name in FIGURES:
        known = [value for standing in group if (value := standing.figures[name]) is not None]
        for standing in group:
            if len(known) > 1 and standing.figures[name] == (max if name == THROUGHPUT else min)(known):
                standing.best.append(name)
