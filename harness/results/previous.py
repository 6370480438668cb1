"""Finds the runs that came before a run: the same work on the same system, whatever the software.

The same job is preferred, so that the points of a sweep are not mistaken for each other. Failing that, a job that was
tuned otherwise serves, since a changed batch or layout is one of the things that a nightly gate is there to catch.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from harness.results.finetuning import unstated_method
from harness.results.flags import Flag
from harness.results.pairing import LeftOut, Pairing, failed_among, pair_up
from harness.results.periods import moment_of
from harness.results.record import Result
from harness.results.work import job_of, other_work, repeats_among, work_of

NO_PREVIOUS = "no earlier run that ended well did its work on its system"
_SYSTEM = ("precision", "hardware", "gpus", "backend", "device", "provider", "smoke", "precision.emulate")
_STATED_BY_AN_IMPORT = ("model", "precision", "hardware", "gpus")
_TELL_UNNAMED_HARDWARE = ("hardware.device_names", "infer.endpoint")
_NO_BASELINE = {Flag.ABOVE_PEAK, Flag.BAD_ARITHMETIC, Flag.PARTIAL}
_LONGEST_SWEEP = timedelta(hours=12)  # seeds that are further apart belong to different nights
_UNDATED = datetime.min.replace(tzinfo=UTC)


def previous_of(run: Result, stored: Sequence[Result]) -> Result | None:
    """The last good run of its work before it, other than its own repeats. `run` need not be among `stored`."""
    return next(iter(previous_runs(run, stored)), None)


def previous_runs(run: Result, stored: Sequence[Result], beside: Sequence[Result] = ()) -> list[Result]:
    """That run with its good repeats, newest first. The jobs of `beside` still run, so none is its earlier form."""
    if not _is_known(run):
        return []
    system, work, own = _system_of(run), work_of(run), _job(run)
    jobs = _by_job([run, *(each for each in stored if each.id != run.id and _system_of(each) == system)])

    def last_of(runs: list[Result]) -> list[Result]:
        for batch in _batches(runs):
            earlier = [each for each in batch if _UNDATED < _started(each) < _started(run)]
            good = [each for each in earlier if _is_good(each) and not other_work(work, work_of(each))]
            if good and not any(each is run for each in batch):
                return good
        return []

    if same_job := last_of(jobs[own]):
        return same_job
    alive = {own, *map(_job, beside)}
    retuned = filter(None, (last_of(runs) for job, runs in jobs.items() if job not in alive))
    return max(retuned, key=lambda runs: _started(runs[0]), default=[])


def pair_with_previous(runs: Sequence[Result], stored: Sequence[Result]) -> Pairing:
    """Each job meets its own past or nothing: the nearest job of another would be a false baseline."""
    whole = Pairing([], [], [])
    for repeats in repeats_among(runs):
        if baselines := previous_runs(min(repeats, key=_started), stored, beside=runs):
            pairing = pair_up(baselines, repeats)
            whole.pairs.extend(pairing.pairs)
            whole.unpartnered.extend(pairing.unpartnered)
        else:
            whole.unpartnered.append(LeftOut("B", repeats, NO_PREVIOUS))
    whole.failed.extend(failed_among("B", runs))
    return whole


def newest_of_each_job(runs: Sequence[Result]) -> list[list[Result]]:
    """The repeats from the last time that each job ran, whether they failed or not."""
    return [next(_batches(job)) for job in _by_job(runs).values()]


def _is_known(run: Result) -> bool:
    """Two imports that leave the same setting unknown need not share it."""
    if run.basis != "imported":
        return run.basis == "measured"
    return all(map(run.setting, _STATED_BY_AN_IMPORT)) and not unstated_method(run)


def _is_good(run: Result) -> bool:
    return run.status == "ok" and _NO_BASELINE.isdisjoint(run.flags)


def _system_of(run: Result) -> list[Any]:
    hardware = run.setting("hardware")
    unnamed = [run.setting(key) for key in _TELL_UNNAMED_HARDWARE] if hardware in (None, "unknown") else None
    return [run.workload, run.basis, run.system.get("framework"), unnamed, *map(run.setting, _SYSTEM)]


def _job(run: Result) -> str:
    settings = job_of(run) | {"framework_version": None}
    return json.dumps([settings, work_of(run) if run.basis == "imported" else None], sort_keys=True)


def _by_job(runs: Sequence[Result]) -> dict[str, list[Result]]:
    jobs = defaultdict(list)
    for run in runs:
        jobs[_job(run)].append(run)
    return jobs


def _batches(runs: Sequence[Result]) -> Iterator[list[Result]]:
    """The runs of one job that each command made, newest first. No result names its command, so they are counted."""
    batch: list[Result] = []
    for run in sorted(runs, key=_started, reverse=True):
        if batch and not _goes_with(run, batch):
            yield batch
            batch = []
        batch.append(run)
    yield batch


def _goes_with(run: Result, batch: list[Result]) -> bool:
    newest, repeats = batch[0], run.setting("repeats")
    if run.status == "interrupted" or any(run.setting(key) != newest.setting(key) for key in ("label", "repeats")):
        return False
    if made := sum(each.setting("seed") == run.setting("seed") for each in batch):
        return isinstance(repeats, int) and made < repeats
    return bool(run.setting("label")) and _started(newest) - _started(run) < _LONGEST_SWEEP


def _started(run: Result) -> datetime:
    try:
        return moment_of(run.started_at)
    except ValueError:
        return _UNDATED
