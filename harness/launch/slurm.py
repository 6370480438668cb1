"""Talks to Slurm: submits a script, learns a job's state, and cancels it."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from harness.config.errors import InputError
from harness.launch.job_state import GONE, TIMEOUT_S, JobState, SchedulerError, ask

QUERY_TIMEOUT_S = 0.5  # `list` must answer even when the controller does not
FORGOTTEN = "FORGOTTEN"
ENDINGS = {
    "TIMEOUT": "The Slurm job reached its time limit: raise cluster.time_limit_min.",
    "CANCELLED": "The Slurm job was cancelled.",
    "PREEMPTED": "The Slurm job was preempted.",
    "DEADLINE": "The Slurm job passed its deadline.",
    "NODE_FAIL": "A node of the Slurm job failed.",
    "BOOT_FAIL": "A node of the Slurm job did not boot.",
    "OUT_OF_MEMORY": "The Slurm job ran out of host memory.",
    "FAILED": "The Slurm job failed.",
    "COMPLETED": "The Slurm job ended.",
    FORGOTTEN: "The Slurm job is no longer queued or running, and Slurm has not said why.",
}
STOPPED = ("TIMEOUT", "CANCELLED", "PREEMPTED", "DEADLINE")
_LOGGED = {
    r"\*\*\* .* DUE TO TIME LIMIT": "TIMEOUT",
    r"\*\*\* .* DUE TO NODE FAILURE|srun: error: Node failure": "NODE_FAIL",
    r"\*\*\* .* DUE TO (PREEMPTION|JOB REQUEUE)": "PREEMPTED",
    r"Detected \d+ oom.kill event": "OUT_OF_MEMORY",
    r"\*\*\* JOB .* CANCELLED AT": "CANCELLED",  # a step is also "cancelled" when one of its tasks fails
}
# For what the script asks for without being told to.
_WAYS_OUT = {
    r"\bsegment\b|topology": "Set cluster.segment, or cluster.request_segment=false where Slurm has no block topology.",
    r"time limit|MaxWall": "Set cluster.time_limit_min, and lower train.steps if they no longer fit.",
}


States = dict[str, tuple[str, str]]  # by job id, the state and its reason as Slurm spells them


class UnknownSegmentOptionError(InputError):
    """This Slurm is older than `--segment`."""


def require_sbatch() -> None:
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on PATH. Submit from a Slurm login node, or print the script with --dry-run.")


def submit(script: Path, log: Path) -> str:
    """The job's id. The script is given its own folder."""
    # Slurm reads % in a file name as a pattern, unless the name has a backslash, which it reads as an escape.
    output = str(log).replace("\\", "\\\\") if "\\" in str(log) else str(log).replace("%", "%%")
    command = ["sbatch", "--parsable", f"--output={output}", "--open-mode=append", str(script), str(script.parent)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode or not (found := re.search(r"^(\d+)(;.*)?$", done.stdout, re.MULTILINE)):
        said = " ".join((done.stderr or done.stdout).split())
        ways_out = [way_out for sign, way_out in _WAYS_OUT.items() if re.search(sign, said, re.IGNORECASE)]
        kind = UnknownSegmentOptionError if re.search(r"unrecognized option .--segment", said) else InputError
        raise kind(" ".join([f"sbatch refused the job: {said}", *ways_out]))
    return found[1]


def logged_ending(log: str) -> str | None:
    return next((state for sign, state in _LOGGED.items() if re.search(sign, log)), None)


def ended_jobs(job_ids: Collection[str]) -> dict[str, str]:
    """The state of each of these jobs that is over. If Slurm does not answer, none is."""
    return {job: state for job, (state, _) in states_at_once(job_ids).items() if state in ENDINGS}


def states_at_once(job_ids: Collection[str]) -> States:
    """Empty if Slurm is slow or down."""
    try:
        return job_states(job_ids, job_ids, QUERY_TIMEOUT_S)
    except SchedulerError:
        return {}


def job_states(job_ids: Collection[str], accounted: Collection[str], timeout_s: float = TIMEOUT_S) -> States:
    """The controller forgets a job minutes after its end. Those of `accounted` are then looked up in the accounts."""
    states = _states(_squeue(job_ids, "%i|%T|%r", timeout_s)) if job_ids else {}
    if forgotten := [job for job in accounted if job not in states]:
        with contextlib.suppress(SchedulerError):  # many clusters keep no accounts
            command = ["sacct", "--noheader", "-XP", "--format=JobID,State", f"--jobs={','.join(forgotten)}"]
            states = _states(_ask(command, timeout_s)) | states
    return {job: states.get(job, (FORGOTTEN, "")) for job in job_ids}


def in_common_words(state: str, reason: str = "") -> JobState:
    over = state in ENDINGS
    return JobState(
        GONE if state == FORGOTTEN else state.lower(), over, None if over or reason in ("", "None") else reason
    )


def commands(job_ids: Collection[str]) -> dict[str, str]:
    """The script of each job that the controller has. Its path may hold line breaks."""
    _, *found = re.split(r"^job (\d+)\|", _squeue(job_ids, "job %i|%o", TIMEOUT_S), flags=re.MULTILINE)
    return dict(zip(found[::2], found[1::2], strict=True))


def cancel(job_ids: Collection[str]) -> None:
    _ask(["scancel", *job_ids], TIMEOUT_S)


def _squeue(job_ids: Collection[str], columns: str, timeout_s: float) -> str:
    command = ["squeue", "--noheader", "--states=all", f"--format={columns}", f"--jobs={','.join(job_ids)}"]
    try:
        return _ask(command, timeout_s)
    except SchedulerError as error:
        if "Invalid job id" in str(error):  # its answer about a lone job that it has forgotten
            return ""
        raise


def _states(answer: str) -> States:
    found = re.findall(r"^(\d+)\|(\w+)(?:\|(.*))?", answer, re.MULTILINE)
    return {job: (state, reason) for job, state, reason in found}


def _ask(command: list[str], timeout_s: float) -> str:
    # A user's defaults, such as SQUEUE_PARTITION, could hide a job that is running.
    defaults = ("SQUEUE_", "SACCT_", "SCANCEL_")
    return ask(command, timeout_s, {name: value for name, value in os.environ.items() if not name.startswith(defaults)})
