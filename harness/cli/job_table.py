"""Shows submitted jobs: as a table, and while `harness jobs --wait` waits for them."""

import sys
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from harness.api.following import job_documents, until_over
from harness.api.queue import Tracked
from harness.cli.output import note
from harness.launch.job_state import RUNNING
from harness.results.store import Store
from harness.results.table import UNKNOWN, cell_of, printable, text

_LINES_AROUND = 4  # the heading, the count, and room for the prompt
_ID_CHARACTERS = 8  # all of a Slurm id, and the part of a Kubernetes name that finds the run


def job_rows(jobs: Sequence[dict[str, Any]]) -> list[list[str]]:
    rate = cell_of("tokens_per_s")
    rows = [["job", "name", "state", "step", "tokens/s", "left", "result", "run", "label", "reason"]]
    for job in jobs:
        left = None if job["time_left_s"] is None else timedelta(seconds=round(job["time_left_s"]))
        name = job["name"] if job["name"] is None else str(job["name"]).removeprefix("harness-")
        first = [job["job_id"], name, job["state"], _step(job), rate(job["tokens_per_s"]), left]
        rows.append([text(cell) for cell in (*first, job["status"], job["id"], job["label"], job["reason"])])
    return rows


def wait_for(store: Store, tracked: Tracked) -> Tracked:
    """On a terminal the jobs are redrawn in place. Anywhere else each change of state is one line."""
    if not sys.stderr.isatty():
        return _wait_plainly(store, tracked)
    from rich import console, live

    terminal = console.Console(stderr=True)
    with live.Live(console=terminal, transient=True, auto_refresh=False, redirect_stdout=False) as display:
        for now in until_over(store, tracked):
            display.update(_picture(store, now, terminal.height - _LINES_AROUND), refresh=True)
    return now


def _wait_plainly(store: Store, tracked: Tracked) -> Tracked:
    states, problems = {job.run.id: job.state for job in tracked.jobs}, list[str]()
    note(f"waiting: {_counts(tracked)}")
    for now in until_over(store, tracked):
        if len(now.problems) > len(problems):  # an outage is told of once, though its message may have the time
            for problem in now.problems:
                note(f"warning: {problem}")
        problems = now.problems
        for job in now.jobs:
            if job.over is not None and job.state != states[job.run.id]:
                states[job.run.id] = job.state
                note(f"job {job.job_id} ({job.name}): {job.state}")
    return now


def _picture(store: Store, tracked: Tracked, height: int) -> Any:
    from rich import console, progress_bar, table
    from rich.text import Text

    going = sorted((job for job in tracked.jobs if not job.over), key=lambda job: job.state != RUNNING)
    jobs = job_documents(store, going[: max(height - len(tracked.problems), 1)])
    heading, *rows = (row[:6] for row in job_rows(jobs))
    columns = (table.Column(name, no_wrap=name != "name", overflow="ellipsis") for name in heading)
    grid = table.Table(*columns, "", box=None, pad_edge=False)
    for job, row in zip(jobs, rows, strict=True):
        known = job["step"] and job["steps"]
        bar = progress_bar.ProgressBar(job["steps"], job["step"], width=12) if known else None
        cells = (Text(cell, no_wrap=True) for cell in (row[0][-_ID_CHARACTERS:], *row[1:]))
        grid.add_row(*cells, bar or Text(text(job["reason"]), no_wrap=True))
    warnings = (Text(printable(f"warning: {problem}")) for problem in tracked.problems)
    return console.Group(*warnings, Text(_counts(tracked)), grid)


def _counts(tracked: Tracked) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(job.state for job in tracked.jobs).items())


def _step(job: dict[str, Any]) -> str:
    return UNKNOWN if job["step"] is None else f"{job['step']}/{text(job['steps'])}"
