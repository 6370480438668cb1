"""Gathers a report's runs: the stored ones, those that still wait in a queue, and the jobs that a suite never sent."""

import dataclasses
from collections.abc import Iterator, Sequence

from harness.api.calls import Log
from harness.api.stores import PREVIOUS, find_run, stored_runs
from harness.config.errors import InputError
from harness.results.query import is_filter, key_filtered_by, select, why_none_match
from harness.results.record import Result
from harness.results.redaction import without_secrets
from harness.results.report import Report, Row, report_rows, unsent_jobs
from harness.results.store import ON_KUBERNETES, SUBMITTED, Store
from harness.results.suite_record import suite_records
from harness.results.verdict import Judge, Verdict, judge


def make_report(store: Store, words: Sequence[str], against: Sequence[str], log: Log, to_share: bool = False) -> Report:
    """`words` are filters and runs. A filter on `verdict` picks among the rows, once each job has its last attempt.

    A report `to_share` is made from copies without secrets.
    """
    waiting = list(_without_results(store, log))
    known = {run.id for run in waiting}
    stored = stored_runs(store, lambda line: line.removeprefix("skipped ").partition(":")[0] in known or log(line))
    known = {run.id for run in stored}
    runs, records = stored + [run for run in waiting if run.id not in known], suite_records(store)
    runs += list(unsent_jobs(records, runs))

    on_verdict = [word for word in words if key_filtered_by(word) == "verdict"]

    def chosen(words: Sequence[str], place: str) -> list[Result]:
        found = _chosen(store, runs, words, place)
        return without_secrets(found)[0] if to_share else found

    judged = chosen([word for word in words if word not in on_verdict], "")
    judge_one: Judge = judge
    if against:
        narrowing = [word for word in against if word != PREVIOUS]
        judged, judge_one = _with_own_references(judged, chosen(narrowing, "--against: "), PREVIOUS in against)
    rows = report_rows(judged, records, judge_one)
    for word in on_verdict:
        rows = _with_verdict(rows, word)
    suites = {repr([row.run.config.get(key) for key in ("suite", "label")]) for row in rows} if records else set()
    return Report(rows, [each for each in records if repr([each.suite, each.label]) in suites], words, against)


def _without_results(store: Store, log: Log) -> Iterator[Result]:
    if not any((store.root / name).exists() for name in (SUBMITTED, ON_KUBERNETES)):
        return
    from harness.api.queue import unfinished_jobs  # most stores never need it, and it is slow to load

    tracked = unfinished_jobs(store)
    for problem in tracked.problems:
        log(f"warning: {problem}")
    for job in tracked.jobs:
        why = f"job {job.job_id} is {job.state}" + ", and its result is not in this store" * bool(job.over)
        yield dataclasses.replace(job.run, status="interrupted", error=why)


def _chosen(store: Store, runs: Sequence[Result], words: Sequence[str], place: str) -> list[Result]:
    """A report of nothing must not pass."""
    filters = [word for word in words if is_filter(word)]
    among = [find_run(store, word) for word in words if word not in filters] or runs
    if not (chosen := select(among, filters)):
        raise InputError(
            f"{place}no {'matching ' if among else ''}runs in {store.root}{why_none_match(among, filters)}."
        )
    return chosen


def _with_own_references(judged: list[Result], references: list[Result], previous: bool) -> tuple[list[Result], Judge]:
    """No run is on both sides: the narrower selection keeps it."""
    from harness.results.own_references import against_previous, against_runs

    if previous:
        return judged, against_previous(references)
    judged_ids, reference_ids = ({run.id for run in side} for side in (judged, references))
    if judged_ids == reference_ids:
        raise InputError("--against selects the very runs that are to be judged.")
    if reference_ids < judged_ids:
        return [run for run in judged if run.id not in reference_ids], against_runs(references)
    return judged, against_runs([run for run in references if run.id not in judged_ids])


def _with_verdict(rows: Sequence[Row], word: str) -> list[Row]:
    sign, _, names = word.removeprefix("verdict").partition("=")
    if sign not in ("", "!") or not set(wanted := names.split(",")) <= set(Verdict):
        raise InputError(f"{word}: write verdict= or verdict!= with any of {','.join(Verdict)}.")
    if not (kept := [row for row in rows if (row.judgement.verdict in wanted) != bool(sign)]):
        raise InputError(f"no row has {word}.")
    return kept
