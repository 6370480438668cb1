"""`harness run`."""

import argparse
import dataclasses
from collections.abc import Sequence

from harness.api import running
from harness.cli.arguments import add_job_arguments
from harness.cli.describe import print_result
from harness.cli.jobs import jobs_from, print_configs, swept_keys
from harness.cli.main import EXIT_FAILED
from harness.cli.output import note, print_json
from harness.cli.progress import Progress
from harness.cli.sweep import print_sweep
from harness.config.compose import Job
from harness.config.machine import find_launcher
from harness.config.workloads import with_bench_flag
from harness.results.searches import went_well
from harness.session.goodput import process_started_unix_s
from harness.session.job import follow_job

add_arguments = add_job_arguments


def execute(arguments: argparse.Namespace) -> int:
    return run_and_print(arguments, jobs_from(arguments, arguments.words, here=True))


def run_and_print(arguments: argparse.Namespace, jobs: Sequence[Job]) -> int:
    if arguments.cfg:
        return print_configs(arguments, jobs)
    launcher, spec = find_launcher(), jobs[0].spec
    if launcher and launcher.rank != 0 and spec:  # rank 0 stores and prints the result
        running.check_launcher(jobs, arguments.multirun)
        return 0 if follow_job(spec, Progress(spec)) else EXIT_FAILED
    started = process_started_unix_s() if spec and spec.recovers else None
    results = running.run_jobs(jobs, arguments.store, note, sweep=arguments.multirun, watch=Progress, started=started)
    several = running.is_several(jobs, arguments.multirun)
    if arguments.json:
        print_json([result.to_dict() for result in results] if several else results[0].to_dict())
    elif several:
        print_sweep(results, swept_keys(jobs))
    else:
        print_result(results[0])
    return 0 if all(map(went_well, results)) else EXIT_FAILED


def run_jobs(arguments: argparse.Namespace, jobs: Sequence[Job], bench: bool = False) -> int:
    """Keeps the released signature of `run_and_print`."""
    flagged = [dataclasses.replace(job, spec=job.spec and with_bench_flag(job.spec, bench)) for job in jobs]
    return run_and_print(arguments, flagged)
