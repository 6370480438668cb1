"""`harness rm`."""

import argparse
import sys
from typing import Any

from harness.api import tidying
from harness.cli.arguments import RUN_HELP, add_store_arguments, store_and_words
from harness.cli.output import note, print_json, print_table
from harness.config.errors import InputError
from harness.results.table import text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser, "RUN|FILTER", f"{RUN_HELP};\nor filters: status=failed 'started_at<2026-12'")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="list what would be deleted, and stop")
    parser.add_argument("--force", action="store_true", help="also a named run that has no readable result")


def execute(arguments: argparse.Namespace) -> int:
    store, words = store_and_words(arguments)
    runs = tidying.chosen_runs(store, words)
    tidying.check_removal(runs, arguments.force)
    listed = [_document(run) for run in runs]
    rows = [
        [text(each["id"]), text(each["status"]), text(each["label"]), f"{each['bytes'] / 2**20:,.1f}"]
        for each in listed
    ]
    if not runs:
        note(f"no matching runs in {store.root}")
    elif arguments.json:
        for row in rows:
            note("  ".join(row) + " MiB")
    else:
        print_table([["run", "status", "label", "MiB"], *rows])
    subject = f"{len(runs)} run(s) from {store.root}"
    if deleted := bool(runs) and not arguments.dry_run and (arguments.yes or _agreed(subject)):
        tidying.remove_runs(store, runs)
    note(f"deleted {subject}" if deleted else "nothing was deleted")
    if arguments.json:
        print_json([each | {"deleted": deleted} for each in listed])
    return 0


def _document(run: tidying.Stored) -> dict[str, Any]:
    status, label = (run.result.status, run.result.setting("label")) if run.result else (None, None)
    return {"id": run.folder.name, "status": status, "label": label, "bytes": tidying.size_bytes(run)}


def _agreed(subject: str) -> bool:
    sys.stdout.flush()
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(f"there is no terminal to ask on. Add --yes to delete {subject}.")
    print(f"Delete {text(subject)}? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
