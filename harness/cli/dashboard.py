"""`harness dashboard`."""

import argparse
from pathlib import Path
from typing import Any

from harness.cli.arguments import BY_TIME, add_store_arguments, runs_to_share, store_and_words
from harness.cli.out_file import out_path, refuse_other_format, write_out
from harness.cli.output import note, print_json, warn_once, write
from harness.config.budget import with_counts
from harness.config.errors import InputError
from harness.config.spec import BudgetSpec
from harness.explorer.document import build_document
from harness.explorer.page import render_page

_FAILURE_SETTINGS = ("gpu_hours_between_failures", "save_cost_s", "recovery_cost_s")
_SETTINGS = ("prices", "tokens", *_FAILURE_SETTINGS)
_WORDS_HELP = """run ids, or filters on your runs as `list` takes: 'model=llama*' flags!=cpu 'mfu>0.4'
and settings, as `plan` takes:
  budget.prices=FILE budget.tokens=15T
  budget.gpu_hours_between_failures=50700 budget.save_cost_s=30 budget.recovery_cost_s=600"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser, "FILTER", _WORDS_HELP)
    parser.add_argument("--out", metavar="FILE", type=Path, default="dashboard.html", help="default: dashboard.html")
    parser.set_defaults(sort=BY_TIME, reverse=False, limit=None, published=False)


def execute(arguments: argparse.Namespace) -> int:
    settings = [word for word in arguments.words if word.startswith("budget.") and "=" in word]
    budget, out = _budget(settings), out_path(arguments)
    refuse_other_format(out, (".html", ".htm"), "End the name in .html. The page saves its charts as PNG.")
    if out is None and arguments.json:
        raise InputError("--json and --out - both want standard output. Name a file.")
    arguments.words = [word for word in arguments.words if word not in settings]
    results = runs_to_share(arguments)
    document = build_document(results, store_and_words(arguments)[0], budget, warn_once)
    page = render_page(document)
    for problem in document["skipped"]:
        note(f"skipped {problem}")
    if out is None:
        write(page)
        return 0
    write_out(out, page)
    published = sum(run["basis"] == "published" for run in document["runs"])
    runs, size = len(document["runs"]) - published, len(page.encode())
    if arguments.json:
        print_json({"path": str(out.absolute()), "bytes": size, "runs": runs, "published": published})
    else:
        write(f"wrote {out} ({size / 1e6:.1f} MB): {runs:,} run(s) and {published} published results\n")
    return 0


def _budget(words: list[str]) -> BudgetSpec:
    values: dict[str, Any] = {"tokens": None, "max_batch_tokens": None}
    for word in words:
        name, _, value = word.removeprefix("budget.").partition("=")
        if name not in _SETTINGS:
            known = ", ".join(f"budget.{setting}" for setting in _SETTINGS)
            raise InputError(f"the dashboard has no setting budget.{name}. It takes {known}.")
        values[name] = _amount(name, value) if name in _FAILURE_SETTINGS else value.strip("'\"")
    return BudgetSpec(**with_counts(values, serves=False))


def _amount(name: str, text: str) -> float:
    may_be_zero = name == "recovery_cost_s"
    try:
        if 1e-6 <= (value := float(text)) <= 1e12 or (may_be_zero and value == 0):
            return value
    except ValueError:
        pass
    raise InputError(f"budget.{name}={text[:40]} must be a number above 0.")
