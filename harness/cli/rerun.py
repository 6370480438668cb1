"""`harness rerun`."""

import argparse

from harness.cli.arguments import RUN_HELP, add_job_arguments, find_run, name_and_overrides, store_and_words
from harness.cli.jobs import jobs_from
from harness.cli.run import run_jobs
from harness.config.errors import InputError
from harness.measure.bench import BENCH
from harness.results.record import REHEARSED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    add_job_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    arguments.run, arguments.words = name_and_overrides(arguments.run, arguments.words)
    store, _ = store_and_words(arguments)
    stored = find_run(store, arguments.run)
    if stored.basis not in ("measured", REHEARSED):
        raise InputError(f"{stored.id} is {stored.basis}, and has no whole config to run. Try a recipe.")
    if stored.workload == BENCH:
        raise InputError(f"{stored.id} ran no model. Repeat it with `harness doctor --bench`.")
    return run_jobs(arguments, jobs_from(arguments, arguments.words, here=True, base=stored.config))
