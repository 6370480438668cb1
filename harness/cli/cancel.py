"""`harness cancel`."""

import argparse

from harness.api.cancelling import cancel_jobs
from harness.api.following import chosen_jobs
from harness.api.stores import named_store, store_root
from harness.cli.arguments import add_store_arguments
from harness.cli.main import EXIT_FAILED
from harness.cli.output import note, print_json, write
from harness.config.errors import InputError
from harness.results.store import Store
from harness.results.table import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser, "RUN", "runs, scheduler job ids, or filters as for `harness jobs`: label=accept")


def execute(arguments: argparse.Namespace) -> int:
    name, words = named_store(arguments.words, arguments.store)
    if not words:
        raise InputError("name the runs or job ids to cancel. `harness jobs` shows them.")
    store = Store(store_root(name))
    if not (jobs := chosen_jobs(store, words).jobs):
        raise InputError(f"no submitted job in {store.root} matches. `harness jobs` shows them.")
    failures, documents = cancel_jobs(store, jobs), []
    for job in jobs:
        why = failures.get(job.run.id)
        documents.append({"id": job.run.id, "job_id": job.job_id, "cancelled": not (job.over or why), "error": why})
        if why:
            note(f"error: job {job.job_id} was not cancelled: {why}")
        elif job.over:
            note(f"job {job.job_id} is over already: {job.state}")
        elif not arguments.json:
            write(printable(f"cancelled job {job.job_id}, run {job.run.id}") + "\n")
    if arguments.json:
        print_json(documents)
    return EXIT_FAILED if failures else 0
