"""The CSV exports of AIPerf and GenAI-Perf: tables one under another, which hold the figures of the JSON export."""

import re
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.results.importers import aiperf, genai_perf
from harness.results.importers.source import Source
from harness.results.importers.table import cell_number
from harness.results.record import Result
from harness.results.sheets import column_name, read_rows

_WITH_UNIT = re.compile(r"(.*?)(?:\(([^()]*)\))?")
_NAMES = {"total_input_sequence_length": "total_isl", "total_output_sequence_length": "total_osl"}
_COLUMNS = {"avg": "avg", "value": "avg", "p50": "p50", "p90": "p90", "p99": "p99"}


def recognises(names: set[str], head: str) -> bool:
    """`names` are those of one line's cells."""
    return (
        "metric" in names
        and bool(names & {"avg", "value"})
        and bool(re.search(r"(?i)(request|output token) throughput", head))
    )


def read(source: Source, declared: Declared) -> list[Result]:
    run: dict[str, Any] = {}
    header: list[str] = []
    for number, cells in read_rows(source.path, ["metric"]):
        if "metric" in (names := [column_name(cell) for cell in cells]):
            header = names
            continue
        row = dict(zip(header, cells, strict=False))
        label, unit = _WITH_UNIT.fullmatch(" ".join(row.get("metric", "").split())).groups()  # type: ignore[union-attr]
        name, where = _NAMES.get(column_name(label), column_name(label)), f"{source.path}, line {number}"
        if any(cells[max(index for index, column in enumerate(header) if column) + 1 :]):
            raise InputError(f"{where} has more cells than its header. A number that holds a comma needs quotes.")
        values = {
            ours: cell_number(row[theirs], where)
            for theirs, ours in _COLUMNS.items()
            if theirs in row and name in aiperf.FIGURES
        }
        if gpu := row.get("gpu_uuid") or row.get("gpu"):
            run.setdefault("telemetry_stats", {}).setdefault(name, {"unit": unit})[str(gpu)] = values
        elif values and name in run:
            raise InputError(f"{where} gives {label.strip()} again. Import each run's file by itself.")
        elif values:
            run[name] = values | {"unit": unit}
    by_genai_perf = run.get("request_throughput", {}).get("unit") == "per sec"
    return [aiperf.result_of(source, run, declared, genai_perf.NAME if by_genai_perf else aiperf.NAME)]
