"""Finds submitted jobs, says how far they are, and waits for them."""

import contextlib
import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.api.queue import Tracked, TrackedJob, by_place, from_its_folder, tracked_jobs
from harness.config.errors import InputError, suggestion
from harness.launch.job_state import PENDING, RUNNING, SchedulerError
from harness.launch.kubernetes import jobs as kubernetes
from harness.launch.sbatch import SLURM_LOG
from harness.results.query import is_filter, select
from harness.results.store import RESULT_FILE, Store
from harness.session.progress import Reached, last_reached
from harness.session.submission import log_tail

PATIENCE_MIN = 30  # for a scheduler that does not answer
_POLL_S = (1.0, 15.0)  # a long wait asks seldom, to spare the controller
_TAIL_BYTES = 1 << 12


def chosen_jobs(store: Store, words: Sequence[str]) -> Tracked:
    """A word is a run, a job id or a filter. Filters also know `state`, `job_id`, `scheduler` and `name`."""
    tracked, filters = tracked_jobs(store), list(filter(is_filter, words))
    named = {_require(tracked.jobs, word, store).run.id for word in words if word not in filters}
    runs = [dataclasses.replace(job.run, config=job.run.config | _own_fields(job)) for job in tracked.jobs]
    passing = {run.id for run in select(runs, filters) if not named or run.id in named}
    return Tracked([job for job in tracked.jobs if job.run.id in passing], tracked.problems)


def job_named(jobs: Sequence[TrackedJob], word: str) -> TrackedJob | None:
    """By the scheduler's id, the run's id or a unique part of it, the run's folder, or `latest`."""
    if exact := [job for job in jobs if word in (job.job_id, job.run.id, "latest")]:
        return exact[-1]  # Slurm may have used the id before
    if word.isdecimal():  # a mistyped job id must not pass for a part of some run's date
        matches = [job for job in jobs if job.run.id.endswith(f"-{word}")]
    else:
        part = Path(word.removesuffix(RESULT_FILE)).name if "/" in word else word
        matches = [job for job in jobs if part and part in job.run.id]
    if len(matches) > 1:
        raise InputError(f"{word!r} matches {len(matches)} jobs, such as {matches[0].run.id} and {matches[-1].run.id}.")
    return matches[0] if matches else None


def until_over(store: Store, tracked: Tracked, tick_s: float = math.inf) -> Iterator[Tracked]:
    """Gives the jobs again and again, and last when all are over. It outlasts a scheduler's restart.

    Between queries it gives them each `tick_s`, as they were.
    """
    began = answered = time.monotonic()
    yield tracked
    while going := [job for job in tracked.jobs if not job.over]:
        if any(job.over is False for job in going):
            answered = time.monotonic()
        elif time.monotonic() - answered >= PATIENCE_MIN * 60:
            raise SchedulerError(f"the scheduler has not answered for {PATIENCE_MIN} minutes. The jobs may still run.")
        pause_s = min(max(_POLL_S[0], (time.monotonic() - began) / 20), _POLL_S[1])
        while pause_s > tick_s:
            time.sleep(tick_s)
            pause_s -= tick_s
            yield tracked
        time.sleep(pause_s)
        fresh = tracked_jobs(store, [job.run.id for job in going])
        found = {job.run.id: job for job in fresh.jobs}
        jobs = (job if job.over else found.get(job.run.id) or from_its_folder(store, job) for job in tracked.jobs)
        yield (tracked := Tracked([job for job in jobs if job], fresh.problems))


def job_documents(store: Store, jobs: Sequence[TrackedJob]) -> list[dict[str, Any]]:
    """What `harness jobs --json` prints."""
    reached = {job.run.id: _reached_on_disk(store, job) for job in jobs}
    for place, kinds in by_place(job for job in jobs if job.state == RUNNING).items():
        with contextlib.suppress(SchedulerError):  # the user may lack the right to read pods' logs
            output = defaultdict(str, kubernetes.last_output(place, kinds))
            reached |= {job.run.id: last_reached(output[job.job_id]) for job in jobs if job.job_id in kinds}
    return [_document(job, reached[job.run.id] or Reached()) for job in jobs]


def _require(jobs: Sequence[TrackedJob], word: str, store: Store) -> TrackedJob:
    if job := job_named(jobs, word):
        return job
    hint = suggestion(word, [job.run.id for job in jobs[-50:]], "`harness jobs` shows them.")
    raise InputError(f"no submitted job {word!r} in {store.root}. {hint}")


def _own_fields(job: TrackedJob) -> dict[str, Any]:
    return {"job_id": job.job_id, "scheduler": job.scheduler, "name": job.name, "state": job.state}


def _reached_on_disk(store: Store, job: TrackedJob) -> Reached | None:
    if job.has_result and (job.over or job.state == PENDING):
        metrics = job.run.metrics
        if job.run.workload == "inference":
            return Reached(metrics.get("requests_ok"), metrics.get("output_tokens_per_s"))
        losses = metrics.get("losses")
        return Reached(len(losses) if isinstance(losses, list) and losses else None, metrics.get("tokens_per_s"))
    if job.record or job.state == PENDING:
        return None
    log = store.root / job.run.id / SLURM_LOG
    return last_reached(log_tail(log, _TAIL_BYTES)) or last_reached(log_tail(log))  # NCCL may print much after a step


def _document(job: TrackedJob, reached: Reached) -> dict[str, Any]:
    run, serves = job.run, job.run.workload == "inference"
    return {
        "id": run.id,
        **_own_fields(job),
        "over": job.over,
        "reason": job.reason,
        "status": run.status if job.has_result else None,
        "error": run.error,
        "submitted_at": job.submitted_at,
        **{key: run.setting(key) for key in ("label", "suite_job")},
        "workload": run.workload,
        "step": reached.step,
        "steps": run.setting("infer.requests" if serves else "train.steps"),
        "tokens_per_s": reached.tokens_per_s,
        "time_left_s": reached.time_left_s if job.state == RUNNING else None,
    }
