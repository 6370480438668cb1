"""Remembers what a suite means to run, and submits only the jobs that it still lacks."""

import dataclasses
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from harness.api.calls import Log
from harness.api.jobs import say_what_is_left_out
from harness.api.queue import TrackedJob, tracked_jobs
from harness.api.submitting import SubmitOptions, submit_jobs, tracking_store
from harness.config.cluster import Cluster
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.suite import Suite
from harness.config.workloads import settings_of
from harness.launch.job_state import COMPLETED, GONE
from harness.results.record import Result, flat_config
from harness.results.store import Store
from harness.results.suite_record import MeantJob, SuiteRecord, attempts_by_job, suite_records
from harness.results.verdict import Verdict, judge, why_spoiled

_PLACE = ("partition", "context", "namespace", "node_selector")


def begin_round(jobs: Sequence[Job], store: Store) -> None:
    """For a run of every job. Last night's pass must not stand for a job that tonight's run never reaches."""
    _record(jobs, store.list(brief=True).results, None, anew=True).write(store)


def submit_suite(
    jobs: Sequence[Job], options: SubmitOptions, log: Log, announce: Log, again: bool = False
) -> tuple[list[dict[str, Any]], list[str]]:
    """Sends each job that has no attempt, or whose last one failed. With `again`, it sends them all.

    Like `submit_jobs`, it gives a document for each job that was sent, and why the others were not.
    """
    store = tracking_store(jobs[0], options)
    tracked = tracked_jobs(store)
    queued = {job.run.id: job for job in tracked.jobs}
    runs = [*store.list(brief=True).results, *(job.run for job in tracked.jobs if not job.has_result)]
    names = (_suite(jobs).name, jobs[0].config.get("label"))
    earlier = next((record for record in suite_records(store) if (record.suite, record.label) == names), None)
    record = _record(jobs, runs, earlier, anew=again)
    say_what_is_left_out(jobs, log)
    for problem in tracked.problems:
        log(f"warning: {problem}")
    live = [run for job in record.jobs.values() for run in job.replaced if run in queued and not queued[run].over]
    if again and live:
        log(f"warning: {len(live)} earlier job(s) of this suite may still run, and will not count. See `harness jobs`.")

    wanted, awaited = [], []
    for job, (name, attempts) in zip(jobs, record.attempts(runs).items(), strict=True):
        last = queued.get(attempts[-1].id) if attempts else None
        if why := attempts and _why_kept(attempts[-1], last):
            _refuse_another_place(earlier, record)
            log(f"{name} is not sent again: {why}{_other_settings(attempts[-1], record.jobs[name])}")
            awaited += [last.job_id] if last and last.over is False and name in _suite(jobs).first_jobs else []
        else:
            if last and not last.has_result and last.state == GONE:
                log(f"warning: {name} is sent again, though job {last.job_id} may have left a result on the cluster.")
            wanted.append(job)
    if not wanted:
        log("nothing is missing or failed. --again sends every job anew, as does another label.")

    if not options.dry_run:
        record.write(store)  # first, so that an interrupt leaves the unsent jobs missed
    documents, refused = _send(wanted, options, awaited, log, announce)
    refusals = [f"{name}: {why}" for name, why in refused.items()]
    if wanted and not documents:
        if not options.dry_run:
            record.path(store).unlink()
            if earlier:
                earlier.write(store)
        raise InputError(refusals[0] if len(set(refused.values())) > 1 else next(iter(refused.values())))
    if refused and not options.dry_run:
        meant = {name: dataclasses.replace(job, refusal=refused.get(name)) for name, job in record.jobs.items()}
        dataclasses.replace(record, jobs=meant).write(store)
    return documents, refusals


def _send(
    jobs: Sequence[Job], options: SubmitOptions, awaited: list[str], log: Log, announce: Log
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """On Slurm, the jobs that go first have ended before any other starts."""
    documents, refused = [], {}
    for job in sorted(jobs, key=lambda job: not _goes_first(job)):
        after = tuple(awaited) if options.scheduler == "slurm" and not _goes_first(job) else ()
        try:
            (document,), _ = submit_jobs([job], dataclasses.replace(options, after=after), log, announce)
        except InputError as error:
            refused[job.title] = str(error)
        else:
            documents.append(document)
            awaited += [document["job_id"]] if document["job_id"] and _goes_first(job) else []
    return documents, refused


def _why_kept(run: Result, job: TrackedJob | None) -> str | None:
    if job and job.over is None:
        return f"the scheduler does not say whether job {job.job_id} is over"
    if job and not job.over:
        return f"job {job.job_id} is {job.state}"
    if job and not job.has_result:
        return f"job {job.job_id} completed, with its result on the cluster" if job.state == COMPLETED else None
    spoiled = run.config.get("device") != "cpu" and why_spoiled(run)
    return None if spoiled or judge(run).verdict in (Verdict.FAIL, Verdict.NOT_RUN) else f"{run.id} ran it"


def _other_settings(run: Result, job: MeantJob) -> str:
    had, has = flat_config(run.config), flat_config(job.config)
    apart = [key for key in had | has if had.get(key) != has.get(key) and not key.startswith("budget.")]
    return f", with another {', '.join(apart[:3])}. --again sends it" if apart else ""


def _refuse_another_place(earlier: SuiteRecord | None, record: SuiteRecord) -> None:
    """A pass on one partition says nothing of the next."""
    before = earlier.place if earlier else record.place
    if key := next((key for key in _PLACE if before.get(key) != record.place.get(key)), None):
        raise InputError(
            f"suite {record.suite} went to cluster.{key}={before.get(key) or 'null'} under this label. "
            "For other nodes, give it another label, or add --again to replace those runs."
        )


def _record(jobs: Sequence[Job], runs: Sequence[Result], earlier: SuiteRecord | None, anew: bool) -> SuiteRecord:
    suite, label, attempts, meant = _suite(jobs), jobs[0].config.get("label"), attempts_by_job(runs), {}
    for job in jobs:
        if (job.config.get("label"), job.store) != (label, jobs[0].store):
            raise InputError(f"the jobs of suite {suite.name} must share one label and one store.")
        name = job.title
        config = settings_of(job.config).stored(job.config) if job.spec else job.config
        config = config if job.spec or job.server else Result.refused(config, "", "measured").config
        before = earlier.jobs[name].replaced if earlier and name in earlier.jobs else ()
        replaced = [run.id for run in attempts.get((suite.name, label, name), ()) if anew or run.id in before]
        meant[name] = MeantJob(config, replaced, job.refusal)
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    cluster = next((job.cluster for job in jobs if job.cluster), Cluster())
    place = {key: list(value) if type(value) is tuple else value for key in _PLACE if (value := getattr(cluster, key))}
    return SuiteRecord(suite.name, label, now, meant, dict(suite.left_out), suite.description, place)


def _suite(jobs: Sequence[Job]) -> Suite:
    assert jobs[0].suite
    return jobs[0].suite


def _goes_first(job: Job) -> bool:
    return job.title in _suite([job]).first_jobs
