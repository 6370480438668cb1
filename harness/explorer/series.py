"""A run's figures over time, thinned so that a large store still makes a small page."""

import csv
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from harness.explorer.glossary import METRICS
from harness.explorer.profiles import profile_of
from harness.explorer.values import items, mapping, number, rounded, text
from harness.results.record import Result

RUNS_WITH_SERIES, MAX_POINTS, MAX_RANKS, MAX_SPANS = 200, 160, 4, 600
MAX_REQUESTS = 2000  # the first of a run, which are drawn


def series_of(result: Result, folder: Path | None) -> dict[str, Any]:
    steps = [row for row in _read(folder, "steps.csv", ("step", "time_s", "kept")) if row[2] != "0"]
    losses = [pair for pair in enumerate(items(result.metrics.get("losses")), 1) if number(pair[1]) is not None]
    series = {
        "steps": thinned(*_numbers(steps, 0, 1)),
        "loss": thinned(*_numbers(losses, 0, 1)),
        **_telemetry(folder),
        **_goodput(result.metrics),
        "requests": _requests(result, folder),
        "ranks": _ranks(result.metrics),
        "profile": profile_of(result),
    }
    return {name: value for name, value in series.items() if value}


def thinned(xs: list[float], ys: list[float], scale: float = 1) -> list[list[float]]:
    """As [xs, ys]. The lowest and highest of each stretch are kept, so that no spike is lost."""
    kept: Iterable[int] = range(len(xs))
    if len(xs) > MAX_POINTS:
        size, extremes = -(-len(xs) // (MAX_POINTS // 2 - 1)), {0, len(xs) - 1}
        for start in range(0, len(xs), size):
            stretch = ys[start : start + size]
            extremes.update((start + stretch.index(min(stretch)), start + stretch.index(max(stretch))))
        kept = sorted(extremes)
    return [[round(xs[i], 2) for i in kept], [float(f"{ys[i] * scale:.5g}") for i in kept]] if xs else []


def request_latencies(folder: Path | None, most: int | None = None) -> list[list[float]]:
    """[TTFT, TPOT, end to end] of each finished request, in milliseconds from the timetable, as the limits count."""
    columns = ("ttft_s", "tpot_s", "e2e_s", "due_s", "sent_s", "failure")
    latencies = []
    try:
        for ttft, tpot, e2e, due, sent, failure in _read(folder, "requests.csv", columns, most):
            if not failure:
                held = float(sent) - float(due) if due else 0.0
                latencies.append([(held + float(ttft)) * 1e3, float(tpot or 0) * 1e3, (held + float(e2e)) * 1e3])
    except ValueError:
        return []
    return latencies if math.isfinite(sum(map(sum, latencies))) else []


def _requests(result: Result, folder: Path | None) -> list[list[list[float]]]:
    latencies = request_latencies(folder, MAX_REQUESTS) if result.workload == "inference" else []
    numbers: list[float] = list(range(1, len(latencies) + 1))
    return [thinned(numbers, list(side)) for side in zip(*latencies, strict=True)]


def _ranks(metrics: dict[str, Any]) -> list[list[Any]]:
    """[metric, ranks, rates] for each rate of a system benchmark."""
    lines = []
    for name in (name.removesuffix("_by_rank") for name in metrics if name.endswith("_by_rank")):
        rates = [pair for pair in enumerate(items(metrics[f"{name}_by_rank"])) if number(pair[1]) is not None]
        if rates and name in METRICS:
            lines.append([name, *thinned(*_numbers(rates, 0, 1))])
    return lines


def _known(*values: float | None) -> bool:
    return None not in values


def _read(folder: Path | None, name: str, columns: Sequence[str], most: int | None = None) -> list[tuple[str, ...]]:
    """A column that the file lacks is empty. Telemetry is read only as far as the ranks that are drawn."""
    rows: list[tuple[str, ...]] = []
    ranks: set[str] = set()
    try:
        if folder is None or not (folder / name).is_file():
            return rows
        with (folder / name).open(newline="", encoding="utf-8", errors="replace") as file:
            lines = csv.reader(file)
            heading = next(lines, [])
            pick = itemgetter(*(heading.index(column) if column in heading else -1 for column in columns))
            for line in itertools.islice(lines, most):
                if len(line) >= len(heading) > 0:
                    rows.append(pick([*line, ""]))
                    if columns[0] == "rank":
                        ranks.add(rows[-1][0])
                        if len(ranks) > MAX_RANKS:
                            return rows[:-1]
    except (OSError, csv.Error):
        return []
    return rows


def _numbers(rows: Sequence[tuple[Any, ...]], x: int, y: int) -> tuple[list[float], list[float]]:
    """Two columns, of the rows in which both are finite numbers."""
    xs, ys = [], []
    for row in rows:
        try:
            at, value = float(row[x]), float(row[y])
        except ValueError:
            continue
        if math.isfinite(at + value):
            xs.append(at)
            ys.append(value)
    return xs, ys


def _telemetry(folder: Path | None) -> dict[str, Any]:
    ranks = defaultdict(list)
    for sample in _read(folder, "telemetry.csv", ("rank", "time_s", "power_w", "memory_used_bytes")):
        ranks[sample[0]].append(sample)
    series = {}
    for name, column, scale in (("power", 2, 1), ("memory", 3, 2**-30)):
        lines = ((text(rank), thinned(*_numbers(samples, 1, column), scale)) for rank, samples in ranks.items())
        series[name] = [[rank, *line] for rank, line in lines if line]
    return series


def _goodput(metrics: dict[str, Any]) -> dict[str, Any]:
    buckets = {"productive": metrics.get("productive_s")} | mapping(metrics.get("badput_s"))
    spans: list[list[Any]] = [
        [text(span[0]), *span[1:]]
        for span in items(metrics.get("timeline"))
        if len(items(span)) == 3 and _known(*map(number, span[1:]))
    ]
    longest = sorted(spans, key=lambda span: span[1] - span[2])[:MAX_SPANS]
    return {
        "buckets": [[name, rounded(time)] for name, time in buckets.items() if (number(time) or 0) >= 5e-4],
        "timeline": sorted(longest, key=lambda span: span[1]),
        "spansLeftOut": len(spans) - len(longest),
        "faults": _records(metrics.get("faults"), ("at_s",), ("fault",))[:MAX_SPANS],
        "outlook": _records(metrics.get("projected_goodput"), ("gpus", "best_interval_s", "goodput")),
    }


def _records(stored: Any, numbers: Sequence[str], texts: Iterable[str] = ()) -> list[list[Any]]:
    return [
        [*(rounded(record[key]) for key in numbers), *(text(record.get(key)) for key in texts)]
        for record in map(mapping, items(stored))
        if _known(*(number(record.get(key)) for key in numbers))
    ]
