"""`harness rehearse`."""

import argparse

from harness.cli.arguments import add_job_arguments
from harness.cli.describe import print_result
from harness.cli.jobs import jobs_from, print_configs, swept_keys
from harness.cli.main import EXIT_FAILED
from harness.cli.output import note, print_json, print_table
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.rehearsal import Rehearsal
from harness.results.record import REHEARSED, Result
from harness.results.store import Store
from harness.results.table import summary_rows
from harness.session.job import record_refusal
from harness.session.rehearsal.job import rehearse_job

_WORDS_HELP = """the overrides of `harness run`. With no hardware or recipe, the GPU is an H100. Also:
  'rehearse.ranks=[0,64]'    these ranks, in place of the first, last and fullest pipeline stage
  rehearse.micro_batches=N   this many a step, in place of the fewest that give the true peak"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, _WORDS_HELP)


def execute(arguments: argparse.Namespace) -> int:
    jobs = jobs_from(arguments, arguments.words, here=False, rehearsing=True)
    if arguments.cfg:
        return print_configs(arguments, jobs)
    results = []
    for number, job in enumerate(jobs, start=1):
        if arguments.multirun:
            note(f"[{number}/{len(jobs)}] {' '.join(job.overrides)}")
        store = Store(job.store or arguments.store)
        results.append(result := _rehearse(job, store, refusal_is_a_result=len(jobs) > 1))
        note(f"{result.status}: {result.error}" if result.error else "done")
        note(f"run folder: {store.root / result.id}")
        if result.status == "interrupted":
            break
    if arguments.json:
        print_json([result.to_dict() for result in results] if arguments.multirun else results[0].to_dict())
    elif arguments.multirun:
        print_table(summary_rows(results, swept_keys(jobs)))
    else:
        print_result(results[0])
    return 0 if all(result.status == "ok" for result in results) else EXIT_FAILED


def _rehearse(job: Job, store: Store, refusal_is_a_result: bool) -> Result:
    try:
        if job.spec is None:
            raise InputError(str(job.refusal))
        return rehearse_job(job.spec, job.rehearsal or Rehearsal(), store, note)
    except InputError as error:
        if not refusal_is_a_result:
            raise
        return record_refusal(job.config, str(error), store, basis=REHEARSED)
