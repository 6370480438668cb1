"""Asks a scheduler, and holds what it says of a job in the same words for Slurm and Kubernetes."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

TIMEOUT_S = 20.0
PENDING, RUNNING = "pending", "running"
COMPLETED, FAILED, TIMEOUT, CANCELLED = "completed", "failed", "timeout", "cancelled"
GONE = "gone"  # the scheduler answers, and no longer has the job
UNKNOWN = "unknown"  # the scheduler does not answer


class SchedulerError(OSError):
    """The scheduler did not answer, or refused. That says nothing about any job."""

    @classmethod
    def of(cls, program: str, errors: str) -> "SchedulerError":
        """The last line has the cause. Those before it are the program's retries."""
        return cls((errors.strip().splitlines() or [f"{program} failed"])[-1][-300:])


@dataclass(frozen=True)
class JobState:
    name: str = UNKNOWN
    over: bool | None = None
    reason: str | None = None  # why it waits or failed, in the scheduler's words


def ask(command: Sequence[str], timeout_s: float = TIMEOUT_S, env: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
            env=env,
        )
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{command[0]} did not answer within {timeout_s:g} s") from None
    except OSError as error:
        why = "is not on PATH" if isinstance(error, FileNotFoundError) else f"did not start: {error.strerror}"
        raise SchedulerError(f"{command[0]} {why}") from None
    if done.returncode:
        raise SchedulerError.of(command[0], done.stderr)
    return done.stdout
