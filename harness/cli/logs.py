"""`harness logs`."""

import argparse
import re
import sys

from harness.api.logs import run_log
from harness.api.stores import named_store, store_root
from harness.cli.arguments import RUN_HELP, add_store_arguments, counted
from harness.cli.output import note, print_json, write
from harness.results.store import LOG_FILE, Store

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser, "RUN", f"a scheduler's job id, or {RUN_HELP}")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing until the run has ended")


def execute(arguments: argparse.Namespace) -> int:
    name, words = named_store(arguments.words, arguments.store)
    (word,) = counted(words, 1)
    found = run_log(Store(store_root(name)), word, arguments.follow, note)
    job, empty = found.job, True
    if arguments.json:
        print_json({"id": found.folder.name, "job_id": job and job.job_id, "log": "".join(found.text) or None})
        return 0
    for text in filter(None, found.text):
        write(_CONTROL.sub(" ", text) if sys.stdout.isatty() else text)
        sys.stdout.flush()
        empty = False
    if empty:
        note(f"{found.folder.name} has no log" + (f": {job.run.error}" if job and job.run.error else ""))
    elif job and not job.record and (found.folder / LOG_FILE).exists():
        note(f"the first rank's own output is in {found.folder / LOG_FILE}")
    return 0
