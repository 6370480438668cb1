"""A submitted job's run folder: what goes in before it is queued, and the one result that it holds afterwards.

Rank 0 stores the result as in any run. If it cannot, the batch script does; if the script dies too, or never starts,
the next command that reads the store does.
"""

import contextlib
import json
import re
import shutil
import time
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from harness.config.errors import InputError
from harness.config.server import ServerSpec
from harness.config.spec import Spec, from_dict
from harness.config.stored import up_to_date
from harness.config.workloads import BENCH, with_bench_flag
from harness.launch import slurm
from harness.launch.ranks import Ending
from harness.launch.sbatch import EXIT_FILE, JOB_FILE, SLURM_LOG
from harness.results.record import Result, UnreadableResult
from harness.results.store import RESULT_FILE, SUBMITTED, RunFolder, Store, read_result, write_whole
from harness.session.job import new_outcome
from harness.session.naming import job_name
from harness.session.storing import FAULT_FILE, begin_result
from harness.session.submitted_server import node_spec, server_of

SCRIPT_FILE = "job.sbatch"
_LOG_TAIL_BYTES, _LOG_TAIL_LINES = 1 << 18, 3


@dataclass(frozen=True)
class Submission:
    folder: RunFolder
    spec: Spec
    _: KW_ONLY
    server: ServerSpec | None = None  # with infer.serve, where `spec` only describes the node
    typed: tuple[str, ...] = ()

    @classmethod
    def open(cls, path: Path) -> "Submission":
        try:
            job = json.loads((path / JOB_FILE).read_text())
            config = up_to_date(job["config"])
            server = server_of(config, job["launch"]) if "launch" in job else None
            spec, bench = node_spec(server) if server else from_dict(Spec, config), job["bench"]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"cannot read the job in {path}: {error}. Every node needs the store.") from None
        if (server or spec).to_dict() != config:
            raise InputError("the job was submitted from a harness with other settings. Use one version for both.")
        return cls(RunFolder(path), with_bench_flag(spec, bench), server=server, typed=tuple(job.get("typed", ())))


def job_document(spec: Spec, swept: Collection[str] = (), repeat: int | None = None) -> dict[str, Any]:
    """`swept` has the overrides that set the job apart from those that are submitted with it."""
    bench = spec.workload.name == BENCH  # an image may hold an earlier release, which reads only this flag
    name, point = job_name(spec, swept, repeat)
    return {"name": name, **({"point": point} if point else {}), "bench": bench, "config": spec.to_dict()}


def submit(store: Store, run_id: str, job: dict[str, Any], script: str) -> str:
    """Queues the job and gives Slurm's id for it. One that Slurm refuses leaves nothing in the store."""
    folder = store.create(run_id)
    try:
        folder.write(JOB_FILE, json.dumps(job | {"submitted_unix_s": time.time()}) + "\n")
        (folder.path / SCRIPT_FILE).write_text(script, encoding="utf-8", errors="surrogateescape")
        job_id = slurm.submit(folder.path / SCRIPT_FILE, folder.path / SLURM_LOG)
    except (InputError, OSError):
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    (store.root / SUBMITTED).mkdir(exist_ok=True)
    write_whole(store.root / SUBMITTED / run_id, job_id)
    return job_id


def reopen(submission: Submission, job_id: str | None) -> None:
    """A requeued job goes on, so what said that it had ended is withdrawn."""
    path = submission.folder.path
    for name in (RESULT_FILE, EXIT_FILE):
        (path / name).unlink(missing_ok=True)
    if job_id:
        (path.parent / SUBMITTED).mkdir(exist_ok=True)
        write_whole(path.parent / SUBMITTED / path.name, job_id)


def awaited_jobs(store: Store) -> dict[str, str]:
    """Slurm's id for each run that it has not been seen to finish."""
    waiting = {}
    for marker in (store.root / SUBMITTED).glob("[!.]*"):
        with contextlib.suppress(OSError, ValueError):
            waiting[marker.name] = str(int(marker.read_text()))
    return waiting


def settle_store(store: Store) -> None:
    """Give a result to each submitted job that is over and has none, and tell the store why the others have none."""
    waiting = awaited_jobs(store)
    states = slurm.states_at_once(set(waiting.values()))
    for run_id in waiting.keys() - settle_ended(store, waiting, states):
        job_id = waiting[run_id]
        state = (
            f"is {slurm.in_common_words(*states[job_id]).name}"
            if job_id in states
            else "was submitted, and Slurm is slow or down"
        )
        store.awaited[run_id] = f"it has no result: Slurm job {job_id} {state}. See `harness jobs`"


def settle_ended(store: Store, waiting: dict[str, str], states: slurm.States) -> set[str]:
    """Gives the runs that it settled. A reader may lack the right to, and goes on."""
    settled = set()
    for run_id, job_id in waiting.items():
        path, (state, _) = store.root / run_id, states.get(job_id, ("", ""))
        with contextlib.suppress(OSError, InputError):
            if not path.exists():
                (store.root / SUBMITTED / run_id).unlink()
            elif state in slurm.ENDINGS or (path / EXIT_FILE).exists():
                settle(Submission.open(path), job_id, state if state in slurm.ENDINGS else None)
                settled.add(run_id)
    return settled


def settle(submission: Submission, job_id: str | None, state: str | None = None) -> None:
    """Once the job is over: store a result if there is none, and add to a bad one what rank 0 could not see."""
    path, log = submission.folder.path, log_tail(submission.folder.path / SLURM_LOG)
    if state in (None, slurm.FORGOTTEN):
        state = slurm.logged_ending(log) or (None if (path / EXIT_FILE).exists() else state)
    try:
        stored = read_result(path / RESULT_FILE)
    except UnreadableResult:
        stored = None
    if stored is None or (
        stored.status != "ok" and stored.system.get("slurm_state", slurm.FORGOTTEN) == slurm.FORGOTTEN
    ):
        result = _explained(submission, stored, state, log)
        result.system |= {"slurm_job_id": job_id, "slurm_state": state}
        submission.folder.publish(result, replace=stored is not None)
    (path.parent / SUBMITTED / path.name).unlink(missing_ok=True)


def _explained(submission: Submission, stored: Result | None, state: str | None, log: str) -> Result:
    path = submission.folder.path
    outcome, ending = new_outcome(submission.spec, path), Ending()
    for note in sorted(path.glob(FAULT_FILE.format("*")), key=lambda note: note.stat().st_mtime_ns):
        with contextlib.suppress(ValueError, LookupError):
            fault = json.loads(note.read_text())
            outcome.failures += fault["failures"]
            ending.crashes |= {int(rank): status for rank, status in fault["crashes"].items()}
            outcome.last_output |= {int(rank): line for rank, line in fault["last_output"].items()}
    from_faults = begin_result(submission.spec, path.name)
    outcome.complete(from_faults, ending)
    if submission.server:  # of the rest, nothing is true of this job
        refused = Result.refused(submission.server.to_dict(), str(from_faults.error), "measured")
        from_faults = replace(refused, id=path.name, config=submission.server.to_dict())
    if stored and "host" not in stored.system:  # no rank wrote it: a reader on another cluster took the job for lost
        stored = None
    result = stored or from_faults
    why = slurm.ENDINGS.get(state or "", "")
    if state in slurm.STOPPED:  # ranks that are told to stop break each other's connections
        result.error = f"{why} {stored.error if stored and stored.status == 'interrupted' else ''}"
        result.status = "interrupted"
    elif outcome.failures or ending.crashes:
        result.status, result.error = from_faults.status, f"{from_faults.error} {why}"
    elif submission.spec.recovers and (stored or from_faults.metrics.get("wall_s")):  # its events say why
        result.error = f"{result.error} {why}"
    elif stored:
        result.error = f"{why} {stored.error} " + ("" if state == "NODE_FAIL" else _last_words(path, log))
        result.status = "failed" if state == "NODE_FAIL" else result.status
    else:
        result.status, result.error = "failed", f"{why} No rank left a result. {_last_words(path, log)}"
    result.status = "oom" if state == "OUT_OF_MEMORY" else result.status
    result.error = " ".join(result.error.split())
    return result


def _last_words(path: Path, log: str) -> str:
    lines = [line[:300] for line in log.splitlines() if line.strip() and not line.startswith(("run folder:", "step "))]
    telling = [line for line in lines if re.search(r"error|fatal|not found|no such|no module", line, re.IGNORECASE)]
    said = " | ".join(list(dict.fromkeys(telling))[:_LOG_TAIL_LINES] or lines[-_LOG_TAIL_LINES:])
    status = log_tail(path / EXIT_FILE).strip()
    return (f"srun exited with status {status}. " if status else "") + (f"From {SLURM_LOG}: {said}" if said else "")


def log_tail(path: Path, size_bytes: int = _LOG_TAIL_BYTES) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - size_bytes, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
