"""Cancels submitted jobs."""

from collections.abc import Sequence

from harness.api.queue import TrackedJob, by_place, keep_ending
from harness.launch import slurm
from harness.launch.job_state import CANCELLED, JobState, SchedulerError
from harness.launch.kubernetes import jobs as kubernetes
from harness.results.store import Store
from harness.session.submission import SCRIPT_FILE


def cancel_jobs(store: Store, jobs: Sequence[TrackedJob]) -> dict[str, str]:
    """Gives why, for each run that could not be cancelled. A job that is over is left alone."""
    going = [job for job in jobs if not job.over]
    failures = _cancel_on_slurm(store, [job for job in going if not job.record])
    for place, kinds in by_place(going).items():
        records = [job.record for job in going if job.record and job.job_id in kinds]
        try:
            kubernetes.job_states(place, kinds)  # it refuses a context that now names another cluster
            kubernetes.delete(place, kinds)
        except SchedulerError as error:
            failures |= {record.run_id: str(error) for record in records}
        else:
            for record in records:
                keep_ending(store, record, JobState(CANCELLED, True))
    return failures


def _cancel_on_slurm(store: Store, jobs: Sequence[TrackedJob]) -> dict[str, str]:
    """A store may be shared with another cluster, where the same id is some other job."""
    failures = {}
    try:
        scripts = slurm.commands([job.job_id for job in jobs]) if jobs else {}
        for job in jobs:
            if job.run.id not in scripts.get(job.job_id, "") and (store.root / job.run.id / SCRIPT_FILE).exists():
                failures[job.run.id] = (
                    "in this Slurm that id does not run the run's script. If it is yours, use scancel"
                )
        if ours := [job.job_id for job in jobs if job.run.id not in failures]:
            slurm.cancel(ours)
    except SchedulerError as error:
        return {job.run.id: str(error) for job in jobs} | failures
    return failures
