"""The jobs that were submitted from a store, with what their schedulers say of them now."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.config.errors import InputError
from harness.config.stored import up_to_date
from harness.config.workloads import BENCH, GOODPUT, bench_config
from harness.launch import job_state, slurm
from harness.launch.job_state import JobState, SchedulerError
from harness.launch.kubernetes import jobs as kubernetes
from harness.launch.sbatch import JOB_FILE
from harness.results import fast_json
from harness.results.record import Result, UnreadableResult
from harness.results.store import ON_KUBERNETES, RESULT_FILE, Store, read_result
from harness.session.kubernetes_record import KubernetesRecord
from harness.session.submission import awaited_jobs, settle_ended

SLURM, KUBERNETES = "slurm", "k8s"
SUBMITTED_STATUS = "submitted"  # of the placeholder for a run without a result
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError)


@dataclass(frozen=True)
class TrackedJob:
    run: Result  # the stored result, or a placeholder with the job's id and config
    has_result: bool
    scheduler: str
    job_id: str
    state: str
    over: bool | None  # None where the scheduler could not be asked
    reason: str | None = None
    name: str | None = None
    submitted_at: str | None = None
    record: KubernetesRecord | None = None


@dataclass(frozen=True)
class Tracked:
    jobs: list[TrackedJob]  # oldest first
    problems: list[str]


def tracked_jobs(store: Store, run_ids: Collection[str] | None = None) -> Tracked:
    """All of them, or those of `run_ids`. A Slurm job that has ended without a result is given one."""
    problems: list[str] = []
    awaited, recorded = awaited_jobs(store), _names(store.root / ON_KUBERNETES)
    wanted = {*_names(store.root), *recorded} if run_ids is None else set(run_ids)
    jobs = [
        *_on_slurm(store, wanted - recorded, awaited, problems),
        *_on_kubernetes(store, wanted & recorded, problems),
    ]
    return Tracked(sorted(jobs, key=lambda job: (job.submitted_at or job.run.started_at, job.run.id)), problems)


def unfinished_jobs(store: Store) -> Tracked:
    """Those without a stored result. It may store some results, so read the store after this."""
    submitted = {*awaited_jobs(store), *_names(store.root / ON_KUBERNETES)}
    tracked = tracked_jobs(store, [name for name in submitted if _result(store, name) is None])
    return Tracked([job for job in tracked.jobs if not job.has_result], tracked.problems)


def from_its_folder(store: Store, job: TrackedJob) -> TrackedJob | None:
    """For a job whose record cannot be read now. It is still awaited, unless it has a result or was deleted."""
    if result := _result(store, job.run.id):
        return _with_result(job, result)
    return _in_state(job, JobState()) if (store.root / job.run.id).exists() else None


def by_place(jobs: Iterable[TrackedJob]) -> dict[kubernetes.Place, dict[str, str]]:
    """The kind of each Kubernetes job by its name, for each namespace that one query can serve."""
    places: dict[kubernetes.Place, dict[str, str]] = defaultdict(dict)
    for job in jobs:
        if job.record:
            places[job.record.place][job.record.name] = job.record.kind
    return places


def keep_ending(store: Store, record: KubernetesRecord, ending: JobState) -> None:
    with contextlib.suppress(OSError):  # a reader may lack the right to
        dataclasses.replace(record, ending=ending).write(store)


def _on_slurm(store: Store, names: Collection[str], awaited: dict[str, str], problems: list[str]) -> list[TrackedJob]:
    jobs = []
    for name in names:
        path = f"{store.root}/{name}/{JOB_FILE}"
        if not os.path.exists(path):  # noqa: PTH110 (most runs were not submitted, and Path objects are slow)
            continue
        result = _result(store, name)
        if job_id := awaited.get(name) or (result and result.system.get("slurm_job_id")):
            try:
                jobs.append(_job(name, fast_json.loads(Path(path).read_bytes()), result, SLURM, str(job_id)))
            except _DAMAGE:
                problems.append(f"{name}: cannot read the {JOB_FILE} of Slurm job {job_id}")
    asked = {job.run.id: job.job_id for job in jobs if job.run.id in awaited or _may_be_requeued(job.run)}
    waiting = {name: job_id for name, job_id in asked.items() if name in awaited}
    try:
        states = slurm.job_states(set(asked.values()), accounted=set(waiting.values()))
    except SchedulerError as error:
        states = {}
        problems.append(f"Slurm could not be asked about {len(asked)} job(s), whose records are kept: {error}")
    settled = settle_ended(store, waiting, states)

    def updated(job: TrackedJob) -> TrackedJob:
        if job.run.id in settled and (result := _result(store, job.run.id)):
            job = _with_result(job, result)
        if job.run.id not in asked:
            return job
        state = slurm.in_common_words(*states[job.job_id]) if job.job_id in states else JobState()
        stands = state.name == job_state.GONE or (state.over is None and not _may_be_requeued(job.run))
        return job if job.has_result and stands else _in_state(job, state)

    return list(map(updated, jobs))


def _may_be_requeued(run: Result) -> bool:
    """Such a job has a result while it waits for its next attempt."""
    state = run.system.get("slurm_state")
    displaced = state in ("PREEMPTED", "NODE_FAIL") or (state is None and run.status == "interrupted")
    return displaced and run.workload == GOODPUT.name


def _on_kubernetes(store: Store, names: Collection[str], problems: list[str]) -> Iterator[TrackedJob]:
    open_jobs = []
    for name in names:
        try:
            record = KubernetesRecord.read(store.root / ON_KUBERNETES / name)
            job = _job(name, record.job, _result(store, name), KUBERNETES, record.name, record)
        except _DAMAGE:
            problems.append(f"{name}: cannot read its record in {store.root / ON_KUBERNETES}")
            continue
        if record.ending:
            yield _after_kubernetes(job, record.ending)
        elif job.run.status == "ok":
            yield job
        else:
            open_jobs.append((job, record))
    states: dict[str, JobState] = {}
    for place, kinds in by_place(job for job, _ in open_jobs).items():
        try:
            states |= kubernetes.job_states(place, kinds)
        except SchedulerError as error:
            problems.append(f"Kubernetes could not be asked about {len(kinds)} job(s), whose records are kept: {error}")
    for job, record in open_jobs:
        state = states.get(job.job_id, JobState())
        if state.over:
            keep_ending(store, record, state)
            if result := _result(store, job.run.id):  # it may have come during the query
                job = _with_result(job, result)
        yield _after_kubernetes(job, state)


def _after_kubernetes(job: TrackedJob, state: JobState) -> TrackedJob:
    stands = state.name == job_state.GONE or (state.over is None and job.run.workload != GOODPUT.name)
    return job if job.has_result and stands else _in_state(job, state)


def _job(
    run_id: str,
    document: dict[str, Any],
    result: Result | None,
    scheduler: str,
    job_id: str,
    record: KubernetesRecord | None = None,
) -> TrackedJob:
    stamp = document.get("submitted_unix_s")
    at = datetime.fromtimestamp(stamp, UTC).isoformat(timespec="milliseconds") if stamp else None
    run = result or _placeholder(run_id, document, at or "")
    job = TrackedJob(run, False, scheduler, job_id, job_state.UNKNOWN, None, None, document["name"], at, record)
    return _with_result(job, result) if result else job


def _placeholder(run_id: str, document: dict[str, Any], at: str) -> Result:
    config = up_to_date(document["config"])
    config = bench_config(config) if document["bench"] else config
    workload = BENCH if document["bench"] else config["workload"]["name"]
    return Result(id=run_id, workload=workload, started_at=at, status=SUBMITTED_STATUS, config=config)


def _with_result(job: TrackedJob, result: Result) -> TrackedJob:
    """In the state that the result tells of, for a job that its scheduler is not asked about."""
    stored = result.system.get("slurm_state")
    by_status = job_state.COMPLETED if result.status == "ok" else job_state.FAILED
    state = slurm.in_common_words(stored).name if isinstance(stored, str) else by_status
    return dataclasses.replace(job, run=result, has_result=True, state=state, over=True)


def _in_state(job: TrackedJob, state: JobState) -> TrackedJob:
    return dataclasses.replace(job, state=state.name, over=state.over, reason=state.reason)


def _result(store: Store, run_id: str) -> Result | None:
    try:
        result = read_result(f"{store.root}/{run_id}/{RESULT_FILE}")
    except UnreadableResult:
        return None
    return result if result.id == run_id else dataclasses.replace(result, id=run_id)  # the folder was renamed


def _names(folder: Path) -> set[str]:
    try:
        return {name for name in os.listdir(folder) if not name.startswith(".")}  # noqa: PTH208
    except FileNotFoundError:
        return set()
    except OSError as error:
        raise InputError(f"store: cannot read {folder}: {error.strerror}.") from None
