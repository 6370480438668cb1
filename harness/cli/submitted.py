"""`harness submitted`: what a script from `harness submit` runs on each rank, and once more when they have ended."""

import argparse
import os
from pathlib import Path

from harness.api.running import run_jobs
from harness.cli.describe import print_result
from harness.cli.main import EXIT_FAILED
from harness.cli.output import note
from harness.config.catalog import Catalog
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.machine import find_launcher
from harness.config.server import ServerSpec
from harness.config.support import check_installed
from harness.config.target import resolve_target
from harness.launch.elastic import NODES, Node
from harness.launch.environment import RUN_FOLDER
from harness.launch.nsys import check_wrapped
from harness.results.searches import went_well
from harness.results.store import Store
from harness.session.goodput import process_started_unix_s
from harness.session.job import follow_job, run_job
from harness.session.progress import ForecastingLines
from harness.session.storing import note_fault
from harness.session.submission import Submission, reopen, settle
from harness.workloads.goodput import EXIT_RESUMABLE
from harness.workloads.outcomes.goodput import ENDED_EARLY


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ended", action="store_true", help="see that the job has a result that says how it ended")


def execute(arguments: argparse.Namespace) -> int:
    if not os.environ.get(RUN_FOLDER):
        raise InputError("this command is for the scripts that `harness submit` writes.")
    path = Path(os.environ[RUN_FOLDER])
    if arguments.ended:
        settle(Submission.open(path), os.environ.get("SLURM_JOB_ID"))
        return 0
    launcher = None if NODES in os.environ else find_launcher()
    rank = launcher.rank if launcher else Node.of_submitted_job().rank if NODES in os.environ else 0
    try:
        return _run(Submission.open(path), rank)
    except InputError as error:
        note_fault(path, rank, failures=[{"rank": rank, "status": "failed", "message": str(error)}])
        raise


def _run(submission: Submission, rank: int) -> int:
    """For goodput, `rank` is the node's."""
    spec, path = submission.spec, submission.folder.path
    if submission.server:
        return _serve(submission, submission.server)
    check_wrapped(spec, rank, os.environ)
    on_this_node = {}
    if spec.recovers:
        os.environ.pop("SLURM_STEP_NUM_TASKS", None)  # srun's tasks are nodes here, and must not pass for ranks
        on_this_node = {"gpus": spec.gpus // Node.of_submitted_job().count}
    # Nothing is resolved again. These two only refuse a node that is not what the job was validated for.
    resolve_target(spec.to_dict() | {"chosen": {}} | on_this_node, Catalog(), here=True)
    check_installed(spec)
    resumable = EXIT_RESUMABLE if spec.recovers else EXIT_FAILED
    lines = ForecastingLines(spec, note)
    if rank:
        return 0 if follow_job(spec, lines, run_folder=path) else resumable
    if spec.recovers:
        reopen(submission, os.environ.get("SLURM_JOB_ID"))
    started = process_started_unix_s()
    result = run_job(spec, Store(path.parent), lines, submission.folder, started)
    print_result(result)
    lost_a_node = (result.error or "").startswith(ENDED_EARLY)
    return 0 if result.status == "ok" else resumable if result.status == "interrupted" or lost_a_node else EXIT_FAILED


def _serve(submission: Submission, server: ServerSpec) -> int:
    from harness.session.server import first_run_in  # it loads aiohttp, which other jobs do not need

    resolve_target(submission.spec.to_dict() | {"chosen": {}}, Catalog(), here=True)  # refuses a node of another kind
    job = _OneRepeat(submission.typed, server.to_dict(), None, server=server)
    with first_run_in(submission.folder):
        results = run_jobs([job], submission.folder.path.parent, note)
    print_result(results[-1])
    return 0 if all(map(went_well, results)) else EXIT_FAILED


class _OneRepeat(Job):
    """Each repeat was submitted as a job of its own."""

    @property
    def repeats(self) -> int:
        return 1
