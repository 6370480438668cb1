"""Reads a run's log, from its folder or from its pods."""

import codecs
import os.path
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from harness.api.calls import Log
from harness.api.following import job_named, until_over
from harness.api.queue import Tracked, TrackedJob, tracked_jobs
from harness.config.errors import InputError
from harness.launch.job_state import PENDING, SchedulerError
from harness.launch.kubernetes import jobs as kubernetes
from harness.launch.sbatch import SLURM_LOG
from harness.results.store import LOG_FILE, RESULT_FILE, Store
from harness.session.kubernetes_record import KubernetesRecord

_POLL_S, _CHUNK_BYTES = 0.5, 1 << 16


@dataclass(frozen=True)
class RunLog:
    folder: Path
    job: TrackedJob | None  # None for a run that was not submitted
    text: Iterator[str]  # in pieces, as they are written


def run_log(store: Store, word: str, follow: bool, log: Log) -> RunLog:
    """With `follow`, the text goes on until the run has ended."""
    tracked = tracked_jobs(store)
    folder, job = _found(store, tracked, word)
    if job is None:
        rounds = _until(lambda: not follow or (folder / RESULT_FILE).exists() or not folder.exists())
        return RunLog(folder, None, _from_file(folder / LOG_FILE if folder.is_dir() else folder, rounds))
    first = Tracked([job], tracked.problems if job.over is None else [])
    if job.record and not (job.over and (folder / LOG_FILE).exists()):
        states = _states(until_over(store, first) if follow else [first], log)
        return RunLog(folder, job, _from_pods(job.record, states, follow, log))
    states = _states(until_over(store, first, _POLL_S) if follow else [first], log)
    return RunLog(folder, job, _from_file(folder / (LOG_FILE if job.record else SLURM_LOG), states))


def _found(store: Store, tracked: Tracked, word: str) -> tuple[Path, TrackedJob | None]:
    """A run that is going has a folder and no result, so the store cannot find it."""
    if not word:
        raise InputError("a run's name is empty.")
    jobs = {job.run.id: job for job in tracked.jobs}
    names = sorted({*jobs, *(path.name for path in store.root.glob("[!.]*/"))})
    if word == "latest" and names:
        matches = [max(names, key=lambda name: (name[:1].isdigit(), name))]  # an import's id begins with no date
    elif word in names:
        matches = [word]
    elif job := job_named(tracked.jobs, word):
        matches = [job.run.id]
    elif os.path.exists(word):  # noqa: PTH110 (it takes any text without raising)
        return Path(word).parent if Path(word).name == RESULT_FILE else Path(word), None
    else:
        matches = [name for name in names if word in name and (not word.isdecimal() or f"-{word}-" in f"-{name}-")]
    if len(matches) > 1:
        raise InputError(f"{word!r} matches {len(matches)} runs, such as {matches[0]} and {matches[-1]}.")
    if not matches:
        raise InputError(f"no run or job {word!r} in {store.root}. `harness jobs` and `harness list` show them.")
    return store.root / matches[0], jobs.get(matches[0])


def _states(answers: Iterable[Tracked], log: Log) -> Iterator[TrackedJob]:
    said: set[str] = set()
    for tracked in answers:
        waiting = [f"job {job.job_id} is pending" for job in tracked.jobs if job.state == PENDING]
        for line in {*tracked.problems, *waiting} - said:
            log(line)
            said.add(line)
        yield from tracked.jobs


def _until(ended: Callable[[], bool]) -> Iterator[None]:
    while not ended():
        yield None
        time.sleep(_POLL_S)
    yield None


def _from_file(path: Path, rounds: Iterator[object]) -> Iterator[str]:
    """Opens the file anew each round, which is when a network filesystem shows what another host wrote."""
    offset, decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")
    for _ in rounds:
        if path.is_file():
            with path.open("rb") as file:
                file.seek(offset)
                while chunk := file.read(_CHUNK_BYTES):
                    offset += len(chunk)
                    yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _from_pods(record: KubernetesRecord, states: Iterator[TrackedJob], follow: bool, log: Log) -> Iterator[str]:
    """A job that restarts has new pods, so their output is asked for again."""
    since = None
    for job in states:
        if follow and job.state == PENDING:
            continue
        try:
            yield from kubernetes.output(record.place, record.name, follow and not job.over, since)
            since = datetime.now(UTC).isoformat()
        except SchedulerError as error:
            if not follow or job.over:
                raise
            log(str(error))
