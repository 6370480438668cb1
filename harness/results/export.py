"""Results as CSV, JSON, Markdown or Google's goodput events. Users' text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from harness.config.errors import InputError
from harness.results import fast_json
from harness.results.record import Result
from harness.results.table import summary_rows

RANKS = "rank_breakdowns"
_RANKS_IN_A_CELL = 64  # a spreadsheet's cell holds 32,767 characters
_FORMULA_STARTS = ("=", "+", "-", "@")


def to_json(results: Sequence[Result]) -> str:
    return fast_json.dumps([result.to_dict() for result in results]) + "\n"


def to_csv(results: Sequence[Result]) -> str:
    """A row a run, with every metric and setting. An unknown value is an empty cell."""
    return rows_as_csv([_with_ranks_spread(result.row()) for result in results], first="id")


def rows_as_csv(rows: Sequence[dict[str, Any]], first: str) -> str:
    columns = dict.fromkeys([first, *(column for row in rows for column in row)])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns))
    writer.writerow({column: _csv_cell(column) for column in columns})
    writer.writerows({column: _csv_cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def to_markdown(results: Sequence[Result]) -> str:
    return markdown_table(summary_rows(results))


def markdown_table(table: Sequence[Sequence[str]]) -> str:
    heading, *rows = table
    cells = [heading, ["---"] * len(heading), *([markdown_text(cell) for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def to_google(results: Sequence[Result]) -> str:
    """The event log that Google's goodput calculator reads. Each run's id is its job name."""
    return "".join(json.dumps(event) + "\n" for result in results for event in _google_events(result))


FORMATS: dict[str, Callable[[Sequence[Result]], str]] = {
    "csv": to_csv,
    "json": to_json,
    "markdown": to_markdown,
    "google": to_google,
}


def unguarded(cell: str) -> str:
    """A CSV cell's text, without the mark that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else str(cell)


def _google_events(result: Result) -> list[dict[str, Any]]:
    if not (milestones := result.method.get("milestones")):
        raise InputError(f"{result.id} has no goodput events. Name a goodput run, or add the filter workload=goodput.")
    try:
        return [
            # The calculator sorts times as text, so all have one width. They are UTC, with no zone like its own.
            {"timestamp": f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%S.%f}", "job_name": result.id}
            | {"event_type": event_type}
            | ({} if step is None else {"step": step})
            for at, event_type, step in milestones
        ]
    except (TypeError, ValueError, OverflowError, OSError):
        raise InputError(f"the goodput events of {result.id} are damaged.") from None


def _with_ranks_spread(row: dict[str, Any]) -> dict[str, Any]:
    """The ranks that do not fit their cell go on in `rank_breakdowns.64`, and so on."""
    if type(ranks := row.get(RANKS)) is list:
        for first in range(0, len(ranks), _RANKS_IN_A_CELL):
            row[f"{RANKS}.{first}" if first else RANKS] = ranks[first : first + _RANKS_IN_A_CELL]
    return row


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        value = ";".join(map(str, value))
    elif isinstance(value, list | dict):
        value = json.dumps(value)
    return f"'{value}" if isinstance(value, str) and _is_formula(value) else value


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))


def markdown_text(cell: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", cell)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
