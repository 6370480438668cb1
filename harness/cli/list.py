"""`harness list`."""

import argparse

from harness.cli.arguments import BY_TIME, add_selection_arguments, selected_runs
from harness.cli.output import print_table, write
from harness.results.export import to_json
from harness.results.query import key_filtered_by
from harness.results.table import summary_rows

add_arguments = add_selection_arguments


def execute(arguments: argparse.Namespace) -> int:
    results = selected_runs(arguments, brief=not arguments.json)
    if arguments.json:
        write(to_json(results))
    elif results:
        ranged = [key for word in arguments.words if ("<" in word or ">" in word) and (key := key_filtered_by(word))]
        print_table(summary_rows(results, ranged if arguments.sort == BY_TIME else [*ranged, arguments.sort]))
    return 0
