"""`harness rehearse`."""

import argparse

from harness.api.running import is_several, rehearse_jobs
from harness.cli.arguments import add_job_arguments
from harness.cli.describe import print_result
from harness.cli.jobs import jobs_from, print_configs, swept_keys
from harness.cli.main import EXIT_FAILED
from harness.cli.output import note, print_json, print_table
from harness.results.table import summary_rows

_WORDS_HELP = """the overrides of `harness run`. With no hardware or recipe, the GPU is an H100. Also:
  'rehearse.ranks=[0,64]'    these ranks, in place of the first, last and fullest pipeline stage
  rehearse.micro_batches=N   this many a step, in place of the fewest that give the true peak"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, _WORDS_HELP)


def execute(arguments: argparse.Namespace) -> int:
    jobs = jobs_from(arguments, arguments.words, here=False, rehearsing=True)
    if arguments.cfg:
        return print_configs(arguments, jobs)
    results = rehearse_jobs(jobs, arguments.store, note, sweep=arguments.multirun)
    several = is_several(jobs, arguments.multirun)
    if arguments.json:
        print_json([result.to_dict() for result in results] if several else results[0].to_dict())
    elif several:
        print_table(summary_rows(results, swept_keys(jobs)))
    else:
        print_result(results[0])
    return 0 if all(result.status == "ok" for result in results) else EXIT_FAILED
