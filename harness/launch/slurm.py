"""Talks to Slurm: submits a script, and learns how a job ended."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from harness.config.errors import InputError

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
    listed = f"--jobs={','.join(job_ids)}"
    states = _ask(["squeue", "--noheader", "--states=all", "--format=%i|%T", listed])
    if states is None:
        return {}
    if any(job not in states for job in job_ids):  # the controller forgets a job minutes after its end
        states = (_ask(["sacct", "--noheader", "-XP", "--format=JobID,State", listed]) or {}) | states
    return {job: state for job in job_ids if (state := states.get(job, FORGOTTEN)) in ENDINGS}


def _ask(command: list[str]) -> dict[str, str] | None:
    # A user's defaults, such as SQUEUE_PARTITION, could hide a job that is running.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SACCT_"))}
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, capture_output=True, text=True, timeout=QUERY_TIMEOUT_S, env=env)
        if not done.returncode or "Invalid job id" in done.stderr:
            return dict(re.findall(r"^(\d+)\|(\w+)", done.stdout, re.MULTILINE))
    return None
