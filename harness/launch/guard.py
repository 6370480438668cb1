"""Runs a command, and ends it with all that it started when it ends, when told to, or when the harness dies.

Run as a script, with the harness's process id, a folder to remove and the command. It needs only the standard library.
Servers put workers in sessions of their own, so a signal to one process group would not reach them all.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

GRACE_S, ORPHAN_GRACE_S = 10.0, 1.0
_PERIOD_S = 0.05
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CANNOT_START = 127


def guard(harness: int, command: list[str]) -> int:
    """Gives the command's exit status, as a shell would."""
    stops: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: stops.append(number))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a worker whose parent is gone becomes ours, and so can be found
    try:
        server = subprocess.Popen(command, preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", flush=True)
        return _CANNOT_START
    deadline = float("inf")
    while server.poll() is None and time.monotonic() < deadline:
        orphaned = os.getppid() != harness
        if stops or orphaned:
            if deadline == float("inf"):
                server.terminate()
            deadline = min(deadline, time.monotonic() + (ORPHAN_GRACE_S if orphaned else GRACE_S))
        time.sleep(_PERIOD_S)
    server.kill()
    status = server.wait()
    _kill_the_rest()
    return status if status >= 0 else 128 - status


def _kill_the_rest() -> None:
    """Until no child is left, since one may start another before it dies."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in _descendants():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(_PERIOD_S)


def _descendants() -> list[int]:
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            children[int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1])].append(int(stat.name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


if __name__ == "__main__":
    status = guard(int(sys.argv[1]), sys.argv[3:])
    shutil.rmtree(sys.argv[2], ignore_errors=True)
    sys.exit(status)
