"""`harness export`."""

import argparse
import re
from collections import Counter
from pathlib import Path

from harness.cli.arguments import add_selection_arguments, runs_to_share
from harness.cli.out_file import out_path, refuse_other_format, write_out
from harness.cli.output import note, print_json, write
from harness.config.errors import InputError
from harness.results.export import FORMATS
from harness.results.trackers import TRACKERS, send

_NAMES = {"md": "markdown", "jsonl": "google"} | {name: name for name in FORMATS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    parser.add_argument(
        "--format",
        choices=sorted([*FORMATS, "md", *TRACKERS]),
        help="default: by the suffix of --out, else csv. google is the event log of a goodput run.\n"
        f"{', '.join(TRACKERS)} send the runs through that tool's client",
    )
    parser.add_argument("--out", metavar="FILE", type=Path, help="default: standard output. For a tracker, a folder")


def execute(arguments: argparse.Namespace) -> int:
    out = out_path(arguments)
    if arguments.format in TRACKERS:
        return _send(arguments, out)
    if arguments.json and arguments.format not in (None, "json"):
        raise InputError(f"--json contradicts --format {arguments.format}.")
    if not (arguments.json or arguments.format):
        way_out = "End the name in .csv, .json, .md or .jsonl, or say what it is to hold with --format."
        refuse_other_format(out, [f".{suffix}" for suffix in _NAMES], way_out)
    suffix = out.suffix.lstrip(".").lower() if out else ""
    name = "json" if arguments.json else _NAMES.get(arguments.format or suffix, "csv")
    results = runs_to_share(arguments)
    text = FORMATS[name](results)
    if out is None:
        write(text)
        return 0
    write_out(out, text)
    note(f"wrote {len(results)} run(s) to {out}" + ("" if _NAMES.get(suffix) == name else f", as {name}"))
    if arguments.json:
        print_json({"path": str(out.absolute()), "bytes": len(text), "runs": len(results)})
    return 0


def _send(arguments: argparse.Namespace, out: Path | None) -> int:
    tracker = arguments.format
    if arguments.out and (out is None or re.match(r"[\w+]+:/", str(out)) or out.is_file()):
        way_out = "To use a server, leave it out and set MLFLOW_TRACKING_URI or WANDB_BASE_URL."
        raise InputError(f"with --format {tracker}, --out takes a folder. {way_out}")
    folder = out.absolute() if out else None
    outcomes = send(tracker, runs_to_share(arguments), folder)
    if counts := ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes.values()).items()):
        note(f"{len(outcomes)} run(s) for {tracker}{f' in {out}' if out else ''}: {counts}")
    if arguments.json:
        print_json({"path": folder and str(folder), "runs": len(outcomes), "outcomes": outcomes})
    return 0
