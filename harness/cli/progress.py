"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
import time
from typing import Any

from harness.cli.output import note
from harness.config.spec import Spec
from harness.measure.report import Step
from harness.session.job import step_line

_SECONDS_BETWEEN_LINES = 1.0


class Progress:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._total = spec.infer.requests if spec.serves else spec.train.steps
        self._bar: Any = None
        self._last_line_at = float("-inf")

    def __enter__(self) -> "Progress":
        if sys.stderr.isatty():
            from rich import console, progress

            text = progress.TextColumn("{task.description}", markup=False)
            columns = (progress.BarColumn(20), progress.TimeElapsedColumn(), text)
            self._bar = progress.Progress(
                *columns, console=console.Console(stderr=True), transient=True, refresh_per_second=2
            )
            starting = "starting; the first step compiles" if self._spec.train.compile else "starting"
            self._task = self._bar.add_task(starting, total=self._total)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def step(self, step: Step) -> None:
        self._show(step.step, step_line(self._spec, step))

    def answered(self, count: int) -> None:
        self._show(count, f"{count}/{self._total} requests")

    def output(self, rank: int, line: str) -> None:
        note(f"[rank {rank}] {line}")

    def _show(self, done: int, line: str) -> None:
        if self._bar:
            self._bar.update(self._task, completed=done, description=line)
        elif time.monotonic() - self._last_line_at > _SECONDS_BETWEEN_LINES or done == self._total:
            self._last_line_at = time.monotonic()
            note(line)
