"""`harness submit slurm` and `harness submit k8s`."""

import argparse

from harness.api.calls import silent
from harness.api.running import is_several
from harness.api.submitting import SubmitOptions, submit_jobs
from harness.api.suites import submit_suite
from harness.cli.arguments import add_job_arguments
from harness.cli.jobs import bench_overrides, jobs_from, print_configs
from harness.cli.main import EXIT_BAD_INPUT
from harness.cli.output import note, print_json, write
from harness.config.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scheduler", choices=["slurm", "k8s"])
    add_job_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="print each script or manifest and submit nothing")
    parser.add_argument("--again", action="store_true", help="send a suite's every job, not only the missing or failed")
    parser.add_argument("--bench", action="store_true", help="submit `harness doctor --bench` in place of a run")


def execute(arguments: argparse.Namespace) -> int:
    overrides = bench_overrides(arguments.words) if arguments.bench else arguments.words
    jobs = jobs_from(arguments, overrides, here=False, submitting=True)
    if arguments.cfg:
        return print_configs(arguments, jobs)
    options = SubmitOptions(arguments.scheduler, arguments.dry_run, arguments.store, arguments.config_dir)
    announce, again = silent if arguments.json else write, getattr(arguments, "again", False)
    if jobs[0].suite:
        documents, refusals = submit_suite(jobs, options, note, announce, again)
    elif again:
        raise InputError("--again is for a suite. Any other job is sent each time that it is submitted.")
    else:
        documents, refusals = submit_jobs(jobs, options, note, announce)
    for refusal in refusals:
        note(f"error: {refusal}")
    if arguments.json:
        print_json(documents if is_several(jobs, arguments.multirun) else documents[0])
    return EXIT_BAD_INPUT if refusals else 0
