"""`harness rerun`."""

import argparse

from harness.api.rerunning import check_rerun
from harness.cli.arguments import RUN_HELP, add_job_arguments, find_run, name_and_overrides, store_and_words
from harness.cli.jobs import jobs_from
from harness.cli.output import note
from harness.cli.run import run_and_print


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    add_job_arguments(parser)
    parser.add_argument(
        "--trust", action="store_true", help="apply the variables, endpoint and folders in someone else's result"
    )


def execute(arguments: argparse.Namespace) -> int:
    arguments.run, arguments.words = name_and_overrides(arguments.run, arguments.words)
    store, _ = store_and_words(arguments)
    stored = find_run(store, arguments.run)
    check_rerun(stored, store, arguments.words, getattr(arguments, "trust", False), note)
    return run_and_print(arguments, jobs_from(arguments, arguments.words, here=True, base=stored.config))
