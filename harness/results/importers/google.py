"""The event logs of Google's resiliency recipes (AI-Hypercomputer/gpu-recipes): a result for each job."""

import itertools
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError, suggestion
from harness.metrics.google_goodput import EVENT_TYPES, LOADED, SAVED, STARTED, Milestone, google_goodput
from harness.metrics.readings import Missing, Readings
from harness.results.flags import Flag
from harness.results.importers.draft import begin, utc_time
from harness.results.importers.source import Source
from harness.results.record import Result

FORMULA = "Google's formula: (highest step saved - lowest step loaded) x reference step time / (last event - first)"


def recognises(document: dict[str, Any]) -> bool:
    return "event_type" in document


def read(source: Source, documents: Sequence[dict[str, Any]], declared: Declared) -> list[Result]:
    jobs: dict[str, list[Milestone]] = {}
    for number, event in enumerate(documents, start=1):
        milestone = _milestone(event, f"{source.path}, event {number}")
        jobs.setdefault(str(event.get("job_name") or "").strip(), []).append(milestone)
    if "" in jobs and len(jobs) > 1:
        raise InputError(f"{source.path}: {len(jobs[''])} event(s) have no job_name, and the others have one.")
    if len({datetime.fromisoformat(event["timestamp"]).tzinfo is None for event in documents}) > 1:
        raise InputError(f"{source.path}: some timestamps have a time zone and others do not. Give all of them one.")
    return [
        _result(source, name, sorted(dict.fromkeys(events), key=lambda event: event.at), declared)
        for name, events in jobs.items()
    ]


def _milestone(event: dict[str, Any], where: str) -> Milestone:
    kind, step = event["event_type"], event.get("step")
    if kind not in EVENT_TYPES:
        raise InputError(f"{where}: unknown event_type {str(kind)[:40]!r}. {suggestion(str(kind)[:40], EVENT_TYPES)}")
    if not (moment := utc_time(event.get("timestamp"))):
        raise InputError(f"{where}: its timestamp is not ISO 8601, such as 2026-01-01T00:00:30.")
    if kind not in (LOADED, SAVED):
        return Milestone(moment.timestamp(), kind)
    digits = str(step).removesuffix(".0")
    if not (digits.isdecimal() and len(digits) < 16):
        raise InputError(f"{where}: {kind} needs a step, a whole number of 0 or more.")
    return Milestone(moment.timestamp(), kind, int(digits))


def _result(source: Source, job: str, milestones: list[Milestone], declared: Declared) -> Result:
    declared = declared.over({"label": job or None}, str(source.path))
    started = datetime.fromtimestamp(milestones[0].at, UTC).isoformat()
    result = begin(source, "google", "goodput", declared, [job, milestones[0]], started)  # a log that grew is one job
    given = declared.get("step_time_s")
    reference = given or _inferred_step_time(milestones)
    figure = google_goodput(milestones, reference)
    wall_s = milestones[-1].at - milestones[0].at
    goodput = figure
    if not isinstance(figure, Missing) and figure > 1:
        goodput = Missing(f"steps of {reference:g} s would not fit in the job's time: set a lower step_time_s")
    metrics: Readings = {
        "goodput": goodput,
        "google_goodput": figure,
        "wall_s": wall_s or Missing("the log spans no time"),
        "productive_s": goodput if isinstance(goodput, Missing) else goodput * wall_s,
        "badput_s": Missing("an event log does not say where the other time went"),
        "restarts": _restarts(milestones),
    }
    result.record(metrics | dict.fromkeys(("step_time_s", "tokens_per_s"), Missing("an event log times no step")))
    result.method |= {
        "goodput": FORMULA,
        "job_name": job or None,
        "reference_step_time_s": None if isinstance(reference, Missing) else reference,
        "reference_step_time": "given" if given else "inferred: the shortest, from a load to the next save",
        "milestones": [list(milestone) for milestone in milestones],
    }
    if not given and not isinstance(reference, Missing):
        seen = f"a step of {reference:g} s was inferred from a load and the next save"
        result.flag([(Flag.INFERRED_STEP_TIME, seen)])
    if next((event.event_type for event in milestones if event.step is not None), None) == SAVED:
        seen = "no load was logged before the first save, so the formula leaves out the steps up to the first load"
        result.flag([(Flag.UNCOUNTED_STEPS, seen)])
    return result


def _inferred_step_time(milestones: Sequence[Milestone]) -> float | Missing:
    """Each span holds more than steps, so the shortest is the nearest."""
    times_s = [
        (save.at - load.at) / steps
        for load, save in itertools.pairwise(milestones)
        if (load.event_type, save.event_type) == (LOADED, SAVED)
        and (steps := (save.step or 0) - (load.step or 0)) > 0
        and save.at > load.at
    ]
    return min(times_s, default=Missing("set step_time_s: no save follows a load, so the log cannot give it"))


def _restarts(milestones: Sequence[Milestone]) -> int | Missing:
    kinds = [event.event_type for event in milestones]
    starts, apart = kinds.count(STARTED), sum(kind == STARTED for kind, _ in itertools.groupby(kinds))
    if not starts:
        return Missing(f"the log has no {STARTED} event")
    if starts != apart:
        return Missing(f"{apart - 1} to {starts - 1}: starts in a row may be a crash loop, or several nodes' reports")
    return starts - 1
