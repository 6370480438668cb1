"""`harness explain`."""

import argparse

from harness.api.explaining import explain
from harness.cli.arguments import RUN_HELP, add_store_arguments, store_and_words
from harness.cli.describe_explanation import print_explanation
from harness.cli.output import print_json
from harness.config.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(
        parser, "RUN", f"the run to explain, then perhaps another to set it against.\nEach is {RUN_HELP}"
    )


def execute(arguments: argparse.Namespace) -> int:
    store, words = store_and_words(arguments)
    if len(words) not in (1, 2):
        raise InputError(f"name 1 or 2 runs, not {len(words)}: {RUN_HELP}.")
    explanation = explain(*words, store=store)
    if arguments.json:
        print_json(explanation.to_dict())
    else:
        print_explanation(explanation)
    return 0
