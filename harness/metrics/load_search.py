"""Chooses each load of a search for the highest one that keeps the latency limits. It runs nothing.

Loads come from a ladder whose neighbours are within 10% of each other, so a search is over when one rung has kept the
limits twice and the next has missed them. Latencies only suggest the next rung. The suggestion is moved as far as it
takes for bisection to finish in the points that remain, so a misleading one cannot cost the answer its precision.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

MAX_POINTS = 10
TOLERANCE = 0.10
_RUNGS_AN_OCTAVE = 8  # 9% apart. Powers of two, where servers have their limits, are rungs
_SPARE_POINTS = 2  # for a repeat that fails, and the load that takes its place
_LEAST_STEP, _BLIND_STEP, _PAST_THE_GUESS = 1.5, 4.0, 1.2


@dataclass(frozen=True)
class Ladder:
    loads: tuple[float, ...]  # the lowest first
    start: float
    whole: bool  # a concurrency, which has no values between two integers

    @property
    def longest_step(self) -> float:
        """A rate far past the limit builds a queue that takes long to drain."""
        return 8 if self.whole else 4


@dataclass(frozen=True)
class Trial:
    load: float
    kept: bool
    pressure: float | None = None  # the worst 99th percentile, as a share of its limit


@dataclass(frozen=True)
class Bracket:
    kept: float | None  # the highest load that kept the limits each time
    missed: float | None  # the lowest that did not
    confirmed: bool  # whether `kept` was repeated


def concurrency_ladder(start: int, highest: int) -> Ladder:
    loads = {round(load) for load in _rungs(1, 1, highest)} | {min(start, highest), highest}
    return Ladder(tuple(sorted(loads)), min(start, highest), whole=True)


def rate_ladder(start: float, lowest: float, highest: float) -> Ladder:
    start = min(start, highest)
    rounded = (float(f"{load:.3g}") for load in _rungs(start, lowest, highest) if load != start)
    loads = {load for load in rounded if load < highest} | {start, highest}
    return Ladder(tuple(sorted(loads)), start, whole=False)


def bracket_of(trials: Sequence[Trial]) -> Bracket:
    missed = min((trial.load for trial in trials if not trial.kept), default=None)
    below = [trial.load for trial in trials if missed is None or trial.load < missed]
    kept = max(below, default=None)
    return Bracket(kept, missed, kept is not None and below.count(kept) > 1)


def is_tight(kept: float, missed: float, whole: bool) -> bool:
    """Whether every load that might still keep the limits is within the tolerance of `kept`."""
    return (missed - 1 if whole else missed) <= kept * (1 + TOLERANCE + 1e-9)


def next_load(ladder: Ladder, trials: Sequence[Trial]) -> float | None:
    """None when the search is over."""
    if not trials:
        return ladder.start
    found, loads, left = bracket_of(trials), ladder.loads, MAX_POINTS - len(trials)
    if left <= 0 or found.confirmed:
        return None
    low = -1 if found.kept is None else loads.index(found.kept)
    high = len(loads) if found.missed is None else loads.index(found.missed)
    if high - low == 1 or (found.kept and found.missed and is_tight(found.kept, found.missed, ladder.whole)):
        return found.kept
    if left == 1:
        return found.kept or loads[0]

    probes, needed = left - 1, (high - low - 1).bit_length()
    if found.kept and found.missed:
        probes = min(probes, max(needed, probes - _SPARE_POINTS))
    rung = _nearest(loads, _guess(ladder, trials, found))
    if _repeat_just_failed(trials):  # that load is on the edge, so the answer is close below it
        rung = high - (1 if probes == 1 else 2)
    elif needed > probes:
        rung = (low + high) // 2
    else:
        reach = 2 ** (probes - 1)  # the rungs that the later probes can tell apart
        rung = min(max(rung, high - reach), low + reach)
    return loads[min(max(rung, low + 1), high - 1)]


def _guess(ladder: Ladder, trials: Sequence[Trial], found: Bracket) -> float:
    """Where the latency would meet its limit, if it rose in a straight line."""
    pressures = {trial.load: trial.pressure for trial in trials if trial.pressure}
    kept, missed = found.kept, found.missed
    if kept and missed:
        return _crossing(pressures, kept, missed) or math.sqrt(kept * missed)
    if missed:
        step = pressures[missed] * _PAST_THE_GUESS if pressures.get(missed, 0) > 1 else _BLIND_STEP
        return missed / min(max(step, _LEAST_STEP), ladder.longest_step)
    assert kept
    step = _BLIND_STEP
    if kept in pressures:
        before = max((load for load in pressures if load < kept), default=None)
        crossing = before and _crossing(pressures, before, kept)
        step = crossing / kept * _PAST_THE_GUESS if crossing else ladder.longest_step
    return kept * min(max(step, _LEAST_STEP), ladder.longest_step)


def _crossing(pressures: dict[float, float], lower: float, higher: float) -> float | None:
    first, second = pressures.get(lower), pressures.get(higher)
    if not (first and second and first < min(second, 1)):
        return None
    return lower + (higher - lower) * (1 - first) / (second - first)


def _repeat_just_failed(trials: Sequence[Trial]) -> bool:
    return not trials[-1].kept and any(trial.load == trials[-1].load for trial in trials[:-1])


def _rungs(anchor: float, lowest: float, highest: float) -> list[float]:
    first = math.ceil(math.log2(lowest / anchor) * _RUNGS_AN_OCTAVE)
    rising = (anchor * 2 ** (step / _RUNGS_AN_OCTAVE) for step in itertools.count(first))
    return list(itertools.takewhile(lambda load: load < highest, rising))


def _nearest(loads: Sequence[float], wanted: float) -> int:
    above = min(bisect.bisect_left(loads, wanted), len(loads) - 1)
    return above - 1 if above and wanted / loads[above - 1] < loads[above] / wanted else above
