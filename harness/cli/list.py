"""`harness list`."""

import argparse

from harness.cli.arguments import add_selection_arguments, selected_runs
from harness.cli.output import print_table, write
from harness.results.export import to_json
from harness.results.table import summary_rows

add_arguments = add_selection_arguments


def execute(arguments: argparse.Namespace) -> int:
    results = selected_runs(arguments, brief=not arguments.json)
    if arguments.json:
        write(to_json(results))
    elif results:
        print_table(summary_rows(results))
    return 0
