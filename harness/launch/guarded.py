"""A program that cannot outlive the harness, with its output in a file."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.launch import guard
from harness.launch.ranks import deferring_stop_signals, kill_group

_CLEAN_UP_S = 30.0  # a process that holds much GPU memory takes a while to die


class Guarded:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path, scratch: Path) -> None:
        """`scratch` is removed once the program has ended."""
        self._scratch = scratch
        with log.open("ab") as output:
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, str(os.getpid()), str(scratch), *command],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # neither Ctrl-C nor a SIGKILL to the harness's group may take the guard
            )

    def ending(self, wait_s: float = 0.0) -> str | None:
        """How it ended, or None while it runs."""
        try:
            status = self._guard.wait(wait_s)
        except subprocess.TimeoutExpired:
            return None
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-status if status < 0 else status - 128).name}"
        return f"exited with status {status}"

    def stop(self) -> None:
        with deferring_stop_signals():
            self._guard.terminate()
            if self.ending(guard.GRACE_S + _CLEAN_UP_S) is None or self._guard.returncode < 0:
                kill_group(self._guard.pid)
                shutil.rmtree(self._scratch, ignore_errors=True)
