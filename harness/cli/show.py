"""`harness show`."""

import argparse

from harness.cli.arguments import RUN_HELP, add_store_arguments, named_runs, store_and_words
from harness.cli.describe import print_result
from harness.cli.output import print_json
from harness.results.shapes import checked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser, "RUN", RUN_HELP)


def execute(arguments: argparse.Namespace) -> int:
    (result,) = named_runs(*store_and_words(arguments), count=1)
    if arguments.json:
        print_json(result.to_dict())
    else:
        print_result(checked(result))
    return 0
