"""Judges runs against the user's own earlier ones, in place of the published figures."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from harness.config.workloads import BENCH
from harness.metrics.definitions import HIGHER, METRICS
from harness.results.finetuning import unstated_method
from harness.results.previous import previous_of
from harness.results.record import Result
from harness.results.verdict import (
    BY_RATE,
    JUDGED,
    STATES_THE_WORK,
    Judge,
    Judgement,
    Reference,
    Verdict,
    against,
    figure,
    unreferenced,
    without_figures,
)
from harness.results.work import Work, job_of, other_work, work_of

_BENCH_RATES = [name for name, its in METRICS.items() if its.unit in ("tflops", "gb_per_s") and its.better == HIGHER]
_MAX_DEPARTURES = 12
_AFTER_THE_WINDOW = ("profile.steps", "profile.ranks")  # so they cannot explain a rate


def against_previous(stored: Sequence[Result]) -> Judge:
    alike = _by_system(stored)
    return functools.partial(_judge, lambda run: previous_of(run, alike[_system_of(run)]))


def against_runs(references: Sequence[Result]) -> Judge:
    """None of `references` may be among the runs that are judged, which would then vouch for each other.

    Of those with its work on its system, a run gets the same job, else the same GPU count, and then the newest.
    """
    alike = _by_system(references)

    @functools.cache
    def candidates(system: str) -> list[tuple[Result, dict[str, Any], Work]]:
        """The newest of each job."""
        described = ((run, job_of(run), work_of(run)) for run in sorted(alike[system], key=lambda run: run.started_at))
        return list({json.dumps(each[1:], sort_keys=True): each for each in described}.values())

    def choose(run: Result) -> Result | None:
        job, work = job_of(run), work_of(run)
        fitting = [each for each in candidates(_system_of(run)) if not other_work(work, each[2])]
        best = max(
            fitting,
            key=lambda each: (each[1] == job, each[1].get("gpus") == job.get("gpus"), each[0].started_at),
            default=None,
        )
        return best[0] if best else None

    return functools.partial(_judge, choose)


def _judge(choose: Callable[[Result], Result | None], run: Result) -> Judgement:
    if settled := without_figures(run):
        return settled
    if unknown := _unstated(run):
        return Judgement(Verdict.NOT_COMPARABLE, f"it does not state {', '.join(unknown)}")
    earlier = choose(run)
    if not earlier or not (metric := _metric(run, earlier)):
        return unreferenced(run, "no good GPU run among the references did this work on this system")
    ours, theirs = job_of(run), job_of(earlier)
    apart = [key for key in ours if key in theirs and ours[key] != theirs[key] and key not in _AFTER_THE_WINDOW]
    departures = tuple(f"{key}: {ours[key]} here, {theirs[key]} there" for key in apart[:_MAX_DEPARTURES])
    source = f"your {earlier.basis} run of {earlier.started_at[:10]}"
    return against(run, Reference(metric, earlier.metrics[metric], earlier.id, source, departures))


def _metric(run: Result, earlier: Result) -> str | None:
    """Of a system benchmark, the rate that fell most, or one that it lacks."""
    if run.workload != BENCH:
        metric = JUDGED.get(run.workload, "")
        return metric if figure(earlier.metrics.get(metric)) else None
    shares = {name: (figure(run.metrics.get(name)) or 0) / rate for name, rate in _bench_rates(earlier).items()}
    return min(shares, key=shares.__getitem__, default=None)


def _bench_rates(run: Result) -> dict[str, float]:
    return {name: rate for name in _BENCH_RATES if (rate := figure(run.metrics.get(name)))}


def _unstated(run: Result) -> list[str]:
    """Two runs that leave the same setting unknown need not share it."""
    keys = {BENCH: ("hardware", "gpus"), "inference": ("model", "precision", "hardware", "gpus")}
    return [key for key in keys.get(run.workload, STATES_THE_WORK) if not run.setting(key)] + unstated_method(run)


def _system_of(run: Result) -> str:
    """A training rate per GPU carries over to another GPU count. No other figure does."""
    hardware = run.setting("hardware")
    names = run.setting("hardware.device_names") if hardware == "unknown" else None
    gpus = run.workload not in BY_RATE and run.setting("gpus")
    message = run.workload == BENCH and [run.method.get(key) for key in ("collective", "message_bytes")]
    return repr([run.workload, hardware, names, run.setting("precision"), gpus, message])


def _by_system(runs: Sequence[Result]) -> dict[str, list[Result]]:
    systems = defaultdict(list)
    for run in runs:
        if not without_figures(run) and not _unstated(run):
            systems[_system_of(run)].append(run)
    return systems
