"""`harness list`."""

import argparse
import sys
from collections.abc import Sequence

from harness.cli.arguments import BY_TIME, add_selection_arguments, selected_runs
from harness.cli.output import print_table, write
from harness.results.export import to_json
from harness.results.query import key_filtered_by
from harness.results.record import Result
from harness.results.table import summary_rows, text

add_arguments = add_selection_arguments


def execute(arguments: argparse.Namespace) -> int:
    results = selected_runs(arguments, brief=not arguments.json)
    if arguments.json:
        write(to_json(results))
    elif results:
        ranged = [key for word in arguments.words if ("<" in word or ">" in word) and (key := key_filtered_by(word))]
        _print_tables(results, ranged if arguments.sort == BY_TIME else [*ranged, arguments.sort])
    return 0


def _print_tables(results: Sequence[Result], also: Sequence[str]) -> None:
    """The columns of all workloads fit no terminal. A pipe gets one table, so that each line but the first is a run."""
    workloads = dict.fromkeys(result.workload for result in results)
    if len(workloads) == 1 or not sys.stdout.isatty():
        return print_table(summary_rows(results, also))
    for place, workload in enumerate(workloads):
        write("\n" * bool(place) + f"workload={text(workload)}\n")
        print_table(summary_rows([result for result in results if result.workload == workload], also))
