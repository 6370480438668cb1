"""Starts a task's process, and ends it with all that it started. Ranks and torchrun leave their process group."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

_MARK = "GPU_CHECK_TASK"  # a random value that the task's descendants inherit
_LONGEST_EXIT_S = 30


class Process:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self._mark = secrets.token_hex(16)
        with log.open("a") as output:
            self._popen = subprocess.Popen(
                command,
                env={**environment, _MARK: self._mark},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,
            )

    def status(self) -> int | None:
        return self._popen.poll()

    def end(self) -> None:
        """When this returns, nothing of the task is on the GPU."""
        _end_marked(self._mark)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.communicate()


def end_with_the_check() -> None:
    """Called in a task. Its input closes when the check dies, also by SIGKILL."""
    lifeline = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    def watch() -> None:
        os.read(lifeline, 1)
        _end_marked(os.environ[_MARK])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _end_marked(mark: str) -> None:
    ending: set[int] = set()
    deadline = time.monotonic() + _LONGEST_EXIT_S
    while time.monotonic() < deadline:
        for pid in _marked(mark):
            ending.add(pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # A dying process loses its environment before it gives back the GPU's memory.
        if not (ending := set(filter(_is_alive, ending))):
            return
        time.sleep(0.02)


def _marked(mark: str) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"{_MARK}={mark}".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return [pid for pid in found if pid != os.getpid()]


def _is_alive(pid: int) -> bool:
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
        return state != "Z" or len(list(Path(f"/proc/{pid}/task").iterdir())) > 1
    except OSError:
        return False
