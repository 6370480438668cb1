"""Sorts two groups of runs into pairs of jobs that did the same work."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.results.compare import FINISHED, Comparison, compare_groups
from harness.results.record import Result
from harness.results.work import job_of, other_work, repeats_among, work_of

_NEAREST_BY = ("hardware.name", "precision.name", "backend.name", "gpus")


class Pair(NamedTuple):
    baselines: list[Result]  # repeats of one job
    others: list[Result]
    comparison: Comparison


class LeftOut(NamedTuple):
    side: str  # A or B
    runs: list[Result]
    reason: str


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    unpartnered: list[LeftOut]
    failed: list[LeftOut]


class _Job:
    def __init__(self, runs: list[Result]) -> None:
        self.runs, self.work, self.settings = runs, work_of(runs[0]), job_of(runs[0])


def pair_up(baselines: Sequence[Result], others: Sequence[Result]) -> Pairing:
    """Each job of B meets the nearest job of A that did its work.

    One job on each side makes a pair whatever they did, so that any two runs can be seen side by side. Its comparison
    then says that their work differs.
    """
    sides, failed = [], []
    for side, runs in (("A", baselines), ("B", others)):
        finished = [run for run in runs if run.status in FINISHED]
        failed += failed_among(side, runs)
        sides.append([_Job(repeats) for repeats in repeats_among(finished or runs)])
    firsts, seconds = sides
    matches = [(a, b) for b in seconds for a in firsts if not other_work(a.work, b.work)]
    chosen = [(firsts[0], seconds[0])] if len(firsts) == len(seconds) == 1 else _nearest(_unambiguous(matches))
    paired, matched = ({job for match in some for job in match} for some in (chosen, matches))
    unpartnered = [
        LeftOut(side, job.runs, _why_alone(job, opposite, job in matched))
        for side, jobs, opposite in (("A", firsts, seconds), ("B", seconds, firsts))
        for job in jobs
        if job not in paired
    ]
    return Pairing([Pair(a.runs, b.runs, compare_groups(a.runs, b.runs)) for a, b in chosen], unpartnered, failed)


def failed_among(side: str, runs: Sequence[Result]) -> list[LeftOut]:
    return [LeftOut(side, [run], f"it ended as {run.status}") for run in runs if run.status not in FINISHED]


def _unambiguous(matches: list[tuple[_Job, _Job]]) -> list[tuple[_Job, _Job]]:
    """A job that leaves a setting unknown can match two kinds of work, and at most one of them is its own."""
    partners = defaultdict(list)
    for a, b in matches:
        partners[a].append(b)
        partners[b].append(a)

    def has_rival(job: _Job, partner: _Job) -> bool:
        stated = partner.work.keys() <= job.work.keys()
        return not stated and any(other_work(partner.work, rival.work) for rival in partners[job])

    return [(a, b) for a, b in matches if not has_rival(a, b) and not has_rival(b, a)]


def _nearest(matches: list[tuple[_Job, _Job]]) -> list[tuple[_Job, _Job]]:
    """Where several are equally near, each makes a pair."""
    by_distance: dict[_Job, dict[tuple[int, ...], list[_Job]]] = defaultdict(lambda: defaultdict(list))
    for a, b in matches:
        apart = {key for key in a.settings | b.settings if a.settings.get(key) != b.settings.get(key)}
        by_distance[b][*(key in apart for key in _NEAREST_BY), len(apart)].append(a)
    return [(a, b) for b, found in by_distance.items() for a in found[min(found)]]


def _why_alone(job: _Job, opposite: Sequence[_Job], matched: bool) -> str:
    if not matched:
        nearest = max(opposite, key=lambda other: sum(other.work.get(key) == value for key, value in job.work.items()))
        key = other_work(job.work, nearest.work) or ""
        return f"no run on the other side did its work: it has {key}={job.work[key]}, the nearest {nearest.work[key]}"
    return "the runs that may have done its work are nearer to another job, or state too little to tell which did"
