"""`harness label`."""

import argparse
import shlex

from harness.api import tidying
from harness.cli.arguments import RUN_HELP, add_store_arguments, store_and_words
from harness.cli.output import note, print_json, print_table
from harness.config.errors import InputError
from harness.results.fields import check_key
from harness.results.query import key_filtered_by
from harness.results.store import Store
from harness.results.table import text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser, "RUN|FILTER", f"the runs, then their new label. A run is {RUN_HELP}")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--to", metavar="TEXT", help="the new label, in place of the last word")
    choice.add_argument("--remove", action="store_true", help="take the label off")


def execute(arguments: argparse.Namespace) -> int:
    store, words = store_and_words(arguments)
    label = arguments.to
    if label is None and not arguments.remove:
        if len(words) < 2:
            raise InputError("name the runs and then the label, as in `harness label latest baseline`.")
        label = words.pop()
        _refuse_a_selection(label, store)
    runs = tidying.chosen_runs(store, words)
    tidying.check_label(runs, label)
    tidying.relabel_runs(store, runs, label)
    changes = [
        {"id": run.folder.name, "was": run.result.setting("label"), "label": label} for run in runs if run.result
    ]
    if not runs:
        note(f"no matching runs in {store.root}")
    if arguments.json:
        print_json(changes)
    elif runs:
        print_table([["run", "was", "label"], *([text(value) for value in each.values()] for each in changes)])
    return 0


def _refuse_a_selection(last: str, store: Store) -> None:
    """If the label was forgotten, the last run or filter would overwrite the labels of the others."""
    if key := key_filtered_by(last):
        try:
            check_key(key, store.list().results)
        except InputError:
            return
    elif all(folder.name != last for folder in store.folders()):
        return
    way_out = f"--to {shlex.quote(last.removeprefix('label='))}"
    raise InputError(f"the last word is the new label, but {last!r} selects runs. If it is the label, write {way_out}.")
