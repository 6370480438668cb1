"""Folds a goodput run's account into the metrics of its result."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from harness.config.spec import Spec
from harness.estimate.flops import flops_per_token
from harness.measure.energy_meter import energy_between
from harness.metrics.goodput import BADPUT, PRODUCTIVE, Account, Event, Span
from harness.metrics.google_goodput import google_goodput, milestones_of
from harness.metrics.readings import Missing, Readings
from harness.metrics.reliability import Costs, outlook
from harness.metrics.throughput import training_rates

GOODPUT_METHOD = {
    "goodput": "time in steps whose work survived, over the time from submission to the end",
    "window": "steps that were not warming up, slowed by a fault or beside a background save",
}
OF_USEFUL_WORK = (  # what holds only if the steps trained the model
    "goodput", "google_goodput", "projected_goodput", "effective_tokens_per_s", "productive_s", "productive_energy_j",
    "badput_s", "timeline", "fault_cost_s", "lost_energy_j",
)  # fmt: skip
_CLUSTER_SIZES = (128, 1024, 16_384, 100_000)
_TIMELINE_CELLS = 2000


def goodput_metrics(spec: Spec, account: Account, events: Sequence[Event]) -> Readings:
    steady_s = [step["time_s"] for step in account.steady_steps]
    metrics = training_rates(spec, steady_s, flops_per_token(spec.model, spec.train.seq_len))
    losses = {step["step"]: step["loss"] if math.isfinite(step["loss"]) else None for step in account.kept_steps}
    steps_taken, start = sum(len(attempt.steps) for attempt in account.attempts), account.spans[0].start
    metrics |= {
        "goodput": account.seconds(PRODUCTIVE) / account.wall_s,
        "google_goodput": google_goodput(milestones_of(events), metrics["step_time_s"]),
        "wall_s": account.wall_s,
        "productive_s": account.seconds(PRODUCTIVE),
        "badput_s": {bucket: account.seconds(bucket) for bucket in BADPUT},
        "restarts": account.restarts,
        "steps_lost": steps_taken - len(account.kept_steps),
        "steps_measured": len(steady_s),
        "warmup_s": Missing("each attempt has its own; see badput_s"),
        "data_wait_s": account.seconds("data_wait"),
        "effective_tokens_per_s": len(account.kept_steps) * spec.tokens_per_step / account.wall_s,
        "losses": [losses.get(step) for step in range(1, max(losses, default=0) + 1)],
        "faults": [
            {"at_s": event["at"] - start, **{name: event[name] for name in ("fault", "rank", "step")}}
            for event in events
            if event["kind"] == "fault"
        ],
        "timeline": _timeline(account),
    }
    return metrics | _costs(spec, account, events) | _energy(spec, account, events)


def _timeline(account: Account) -> list[list[Any]]:
    """[bucket, start, end] in seconds. A sliver joins the span before it, so only `badput_s` is exact."""
    origin, merged = account.spans[0].start, list[list[Any]]()
    for span in account.spans:
        sliver = span.seconds < account.wall_s / _TIMELINE_CELLS and span.bucket != PRODUCTIVE
        if merged and (merged[-1][0] == span.bucket or sliver):
            merged[-1][2] = round(span.end - origin, 4)
        else:
            merged.append([span.bucket, round(span.start - origin, 4), round(span.end - origin, 4)])
    return merged


def _costs(spec: Spec, account: Account, events: Sequence[Event]) -> Readings:
    """What one save and one failure cost, and what follows for a long job."""
    saves, commits = [], []
    began = returned = None
    for event in events:
        if event["kind"] == "save_began":
            began = event
        elif event["kind"] == "save_ended" and began:
            returned = event
            saves.append((event["waited"], event["at"] - began["at"]))
        elif event["kind"] == "saved" and returned and returned["step"] == event["step"]:
            commits.append(event["at"] - returned["at"])
    # A save that had to be waited for is no measure of the others, which also slow the steps beside them.
    waited_s, usual = [s for waited, s in saves if waited], sum(not waited for waited, _ in saves)
    save_s: Any = Missing("no checkpoint was saved")
    if saves:
        save_s = (account.seconds("checkpoint_save") - sum(waited_s)) / usual if usual else fmean(waited_s)

    none_failed = Missing("nothing failed: add a fault, such as faults=[kill@12]")
    recovery, restarts = account.recovery_spans(), account.restarts
    fixed_s = sum(span.seconds for span in recovery if span.bucket != "lost_steps")
    recovered = restarts and account.attempts[-1].steps
    sizes = [event["bytes"] for event in events if event["kind"] == "saved"]
    metrics: Readings = {
        "save_cost_s": save_s,
        "checkpoint_bytes": max(sizes) if sizes else Missing("no checkpoint was saved"),
        "fault_cost_s": sum(span.seconds for span in recovery) / restarts if recovered else none_failed,
        "recovery_cost_s": fixed_s / restarts + (fmean(commits) if commits else 0) if recovered else none_failed,
    }
    if lacking := next(
        (metrics[n] for n in ("save_cost_s", "recovery_cost_s") if isinstance(metrics[n], Missing)), None
    ):
        return metrics | {"projected_goodput": lacking}
    costs = Costs(save_s, metrics["recovery_cost_s"])
    counts = [spec.gpus, *(size for size in _CLUSTER_SIZES if size > spec.gpus)]
    return metrics | {"projected_goodput": [outlook(costs, spec.budget.gpu_hours_between_failures, n) for n in counts]}


def _energy(spec: Spec, account: Account, events: Sequence[Event]) -> Readings:
    readings = [event for event in events if event["kind"] == "energy"]
    nodes = {event["writer"].partition("-")[0]: event["gpus"] for event in readings}
    names = ("energy_j", "power_w", "tokens_per_joule", "lost_energy_j", "productive_energy_j", "energy_method")
    blank: Readings = {"energy_sampled_j": Missing("a goodput run has one meter")}
    if sum(nodes.values()) != spec.gpus or any(event["joules"] is None for event in readings):
        why = "a CPU run has no GPU to read" if spec.device == "cpu" else "NVML did not give every GPU's energy"
        return blank | dict.fromkeys(names, Missing(why))
    meters: dict[str, list[tuple[float, float]]] = {}
    for event in readings:
        meters.setdefault(event["writer"], []).append((event["at"], event["joules"]))

    def joules(spans: Sequence[Span]) -> float:
        return sum(energy_between(series, span.start, span.end) for series in meters.values() for span in spans)

    steady = [Span(PRODUCTIVE, step["at"] - step["time_s"], step["at"], 0) for step in account.steady_steps]
    metrics: Readings = blank | {
        "lost_energy_j": joules(account.recovery_spans()),
        "productive_energy_j": joules([span for span in account.spans if span.bucket == PRODUCTIVE]),
        "energy_method": "node meter",
    }
    if not (energy_j := joules(steady)):
        return metrics | dict.fromkeys(names[:3], Missing("no steady step was metered"))
    power_w = energy_j / sum(span.seconds for span in steady) / spec.gpus
    rate = len(steady) * spec.tokens_per_step / energy_j
    return metrics | {"energy_j": energy_j, "power_w": power_w, "tokens_per_joule": rate}
