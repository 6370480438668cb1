"""`harness report`."""

import argparse
from pathlib import Path

from harness.api.reporting import make_report
from harness.api.stores import named_store, store_root
from harness.cli.arguments import add_store_arguments
from harness.cli.garbage import kept_to_the_end
from harness.cli.main import EXIT_REGRESSION
from harness.cli.out_file import out_path, write_out
from harness.cli.output import note, print_table, write
from harness.config.errors import InputError
from harness.results.report import Report
from harness.results.report_formats import FORMATS, report_table
from harness.results.store import Store
from harness.results.table import printable

_NAMES = {"md": "markdown", "htm": "html"} | {name: name for name in FORMATS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser, "FILTER", "run ids, or filters as for `harness list`: label=accept suite=gb300")
    parser.add_argument(
        "--against",
        metavar="FILTER",
        action="append",
        default=[],
        help="your own runs as the reference: a filter, a run, or `previous`. Repeat it to narrow them",
    )
    parser.add_argument(
        "--format", choices=sorted([*FORMATS, "md"]), help="default: by the suffix of --out, else a table"
    )
    parser.add_argument("--out", metavar="FILE", type=Path, help="a .html, .md, .csv or .json file to write")


def execute(arguments: argparse.Namespace) -> int:
    out = out_path(arguments)
    name = _format_of(arguments, out)
    named, words = named_store(arguments.words, arguments.store)
    with kept_to_the_end():
        report = make_report(Store(store_root(named)), words, arguments.against, note, to_share=bool(name))
        if out:
            write_out(out, FORMATS[str(name)](report))
            note(f"wrote {len(report.rows):,} row(s) to {out}")
        if arguments.json:
            write(FORMATS["json"](report))
        elif name and not out:
            write(FORMATS[name](report))
        else:
            _print_report(report)
    return 0 if report.holds else EXIT_REGRESSION


def _format_of(arguments: argparse.Namespace, out: Path | None) -> str | None:
    if arguments.json and not out and arguments.format not in (None, "json"):
        raise InputError(f"--json contradicts --format {arguments.format}, unless that goes to --out.")
    suffix = out.suffix.lstrip(".").lower() if out else ""
    if out and not arguments.format and suffix not in _NAMES:
        raise InputError(
            f"--out {out.name}: end the name in .html, .md, .csv or .json, or add --format. The page prints to a PDF."
        )
    return _NAMES.get(arguments.format or suffix)


def _print_report(report: Report) -> None:
    print_table(report_table(report))
    left_out = "".join(printable(f"left out {name}: {why}") + "\n" for name, why in report.left_out)
    write(f"\n{left_out}{report.headline}\n")
