"""`harness doctor`."""

import argparse
import dataclasses

from harness.cli.arguments import add_job_arguments, store_and_words
from harness.cli.jobs import bench_overrides, jobs_from
from harness.cli.output import print_json, print_pairs
from harness.cli.run import run_and_print
from harness.config.errors import InputError
from harness.measure.checkup import check_machine

_WORDS_HELP = """store=DIR, the results folder to check. With --bench, overrides such as:
  gpus=8 hardware=h100 env.NCCL_DEBUG=INFO label=TEXT"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bench", action="store_true", help="measure each GPU and link, and name the slow ones")
    add_job_arguments(parser, _WORDS_HELP)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.bench:
        return run_and_print(arguments, jobs_from(arguments, bench_overrides(arguments.words), here=True))
    store, others = store_and_words(arguments)
    options = {"-m": arguments.multirun, "--cfg": arguments.cfg, "--config-dir": arguments.config_dir}
    if others := others + [option for option, given in options.items() if given]:
        raise InputError(f"doctor takes only store=DIR, not {others[0]}, unless --bench is given.")
    checks = check_machine(store)
    if arguments.json:
        print_json({"checks": [dataclasses.asdict(check) for check in checks]})
    else:
        print_pairs([(f"{'yes' if check.ok else 'no':<3}  {check.name}", check.detail) for check in checks])
    return 0
