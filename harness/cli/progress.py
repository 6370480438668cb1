"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
from typing import Any

from harness.cli.output import note
from harness.config.spec import Spec
from harness.config.workloads import settings_of
from harness.session.progress import ProgressLines


class Progress(ProgressLines):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, note)
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        if sys.stderr.isatty() and settings_of(self._spec.to_dict()).has_model:  # without one there are no steps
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

    def _show(self, done: int, line: str) -> None:
        if self._bar:
            self._bar.update(self._task, completed=done, description=line)
        else:
            super()._show(done, line)
