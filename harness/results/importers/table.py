"""A plain table of results, a row a run."""

import re
from collections import Counter
from datetime import datetime
from typing import Any

from harness.config.declared import KEYS, Declared
from harness.config.declared_finetuning import FINETUNE_KEYS, METHODS
from harness.config.errors import InputError
from harness.metrics.readings import Missing
from harness.results.dates import read_dates
from harness.results.flags import Flag
from harness.results.importers.draft import begin, positive, warn
from harness.results.importers.serving import LATENCIES, STATISTICS, record_serving, spread
from harness.results.importers.source import Source
from harness.results.importers.training import record_training, speeds
from harness.results.record import Result
from harness.results.sheets import Cell, column_name, parse_number, read_table

SPEEDS = ("step_time_s", "tokens_per_s", "tokens_per_s_per_gpu", "output_tokens_per_s")
MAX_GAP = 0.05  # between figures that should agree, and were rounded
_SETTINGS = [key for key in KEYS if key not in (*SPEEDS, "train.warmup") and not key.endswith((".name", ".source"))]
_FIGURES = (*SPEEDS, "power_w", "tflops_per_gpu", "mfu", *(f"{x}_{s}" for x in LATENCIES for s in STATISTICS))
_NUMBERS = {*_FIGURES, *(key for key, kind in (KEYS | FINETUNE_KEYS).items() if kind is not str)}
_COLUMNS = (
    {column_name(key): key for key in _SETTINGS}
    | {column_name(key): key for key in FINETUNE_KEYS}
    | {key.rpartition(".")[2]: key for key in (*_SETTINGS, *_FIGURES)}
    | {"gpu": "hardware", "num_gpus": "gpus", "framework_version": "version", "sequence_length": "train.seq_len"}
    | {"gbs": "train.global_batch", "global_batch_size": "train.global_batch", "mbs": "train.micro_batch"}
    | dict.fromkeys(("model_tflops_per_gpu", "tflop_s_gpu", "tflop_s_per_gpu"), "tflops_per_gpu")
    | {
        f"{before}tokens{per_s}{after}": name
        for per_s in ("_s", "_sec", "_per_s", "_per_sec", "_per_second")
        for before, after, name in (
            ("", "", "tokens_per_s"),
            ("", "_gpu", "tokens_per_s_per_gpu"),
            ("", "_per_gpu", "tokens_per_s_per_gpu"),
            ("output_", "", "output_tokens_per_s"),
        )
    }
)
_DEVICE = {  # by column: our metric, and how many of its units the column's is
    **dict.fromkeys(("power_w", "power_watts", "power_per_gpu_w", "gpu_power_w"), ("power_w", 1)),
    **{
        f"peak_memory_{unit}": ("peak_memory_bytes", size) for unit, size in (("bytes", 1), ("gib", 2**30), ("gb", 1e9))
    },
    **{name: (name, 1) for name in ("energy_j", "tokens_per_joule", "window_s")},
}
_SERVING = (
    "total_tokens_per_s", "requests_per_s", "tokens_per_s_per_user", "input_len_mean", "output_len_mean",
    "concurrency_mean",
)  # fmt: skip
_COUNTS = ("requests_ok", "requests_failed", "input_tokens", "output_tokens", "quantized_gemms")
_DATES = ("date", "started_at", "run_date", "datetime", "date_time", "timestamp")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
_AVERAGE = re.compile(r"(grand ?)?(average|avg|mean|median):?", re.IGNORECASE)
_NOTHING = ("", "-", "\u2013", "\u2014", "n/a", "na", "null", "none")


def speed_column(names: set[str]) -> str | None:
    """One of these column names that gives a speed."""
    return next((name for name in sorted(names) if _COLUMNS.get(name) in SPEEDS), None)


def cell_number(cell: str, where: str) -> float | None:
    if cell.lower() in _NOTHING:
        return None
    if not cell.endswith("%"):
        return parse_number(cell, where)
    bare = Cell(cell[:-1].strip() or cell)
    bare.decimal_mark = getattr(cell, "decimal_mark", None)
    return (parse_number(bare, where) or 0) / 100


def read(source: Source, column: str, declared: Declared) -> list[Result]:
    headers, rows = read_table(source.path, [column])
    keys = [_COLUMNS.get(column_name(header), column_name(header)) for header in headers]
    if twice := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise InputError(f"{source.path} has more than one column for {twice[0]}.")
    date_column = next((key for key in _DATES if key in keys), "date")
    dates = read_dates(cells[keys.index(date_column)] for cells in rows if date_column in keys)
    results: list[Result] = []
    seen = Counter[str]()
    for number, cells in enumerate(rows, start=1):
        filled = {key: cell for key, cell in zip(keys, cells, strict=True) if key and cell.lower() not in _NOTHING}
        first, where = next(filter(None, cells)), f"{source.path}, row {number} under the header"
        if _TOTAL.fullmatch(first) or (_AVERAGE.fullmatch(first) and not _is_run(filled, first, bool(results))):
            source.note("skipped as a total or an average of other rows", f"row {number} ({first!r})")
            continue
        if not filled.keys() & set(SPEEDS) and len(filled) <= 1:
            source.note("skipped as a note, with no speed", f"row {number} ({first[:40]!r})")
            continue
        row: dict[str, Any] = {
            key: cell_number(cell, f"{where}, {key}") if key in _NUMBERS else str(cell) for key, cell in filled.items()
        }
        content = repr(sorted(row.items()))
        seen[content] += 1  # equal rows are repeats
        started = _started(source, number, filled[date_column], dates) if date_column in filled else None
        more = _more_metrics(source, number, filled)
        results.append(_result(source, row, more, declared, [content, seen[content]], started, where))
    return results


def _is_run(filled: dict[str, str], word: str, follows_runs: bool) -> bool:
    """`median` may be a run's label. A sheet's own average is under the runs, and names no model or hardware."""
    named = [key for key, cell in filled.items() if KEYS.get(key) is str and key != "label"]
    if any(filled[key] == word for key in named):
        return False
    return bool(filled.keys() & set(SPEEDS)) and (bool(named) or ("label" in filled and not follows_runs))


def _started(source: Source, number: int, text: str, dates: dict[str, list[datetime]]) -> str | None:
    if len(readings := dates[text]) == 1:
        return readings[0].isoformat()
    if readings:
        either = " or ".join(f"{moment.day} {moment:%b %Y}" for moment in readings)
        source.note(
            "dated at the import, since the date is ambiguous (write it as 2026-01-31)",
            f"row {number} ({text!r}: {either})",
        )
    else:
        source.note(
            "dated at the import, since the date cannot be read (write it as 2026-01-31)",
            f"row {number} ({text[:40]!r})",
        )
    return None


def _more_metrics(source: Source, number: int, filled: dict[str, str]) -> dict[str, Any]:
    """The columns that are named as our other metrics."""
    metrics: dict[str, Any] = {}
    for key, cell in filled.items():
        if key in (*_DEVICE, *_SERVING, *_COUNTS):
            name, unit = _DEVICE.get(key, (key, 1))
            try:
                value = cell_number(cell, key)
            except InputError:
                value = None
            if value is None or not (positive(value) or (value == 0 and key == "requests_failed")):
                source.note(
                    "left out, since it is not plainly a number above 0", f"{key} in row {number} ({cell[:40]!r})"
                )
            else:
                metrics[name] = round(value * unit) if name in (*_COUNTS, "peak_memory_bytes") else value
    return metrics


def _finetuning(row: dict[str, Any]) -> dict[str, Any]:
    """A `workload` column often names the model, so only our own words in it count."""
    stated, workload = {key: row.get(key) for key in FINETUNE_KEYS}, str(row.get("workload")).lower()
    if workload in METHODS:
        stated["finetune.method"] = stated["finetune.method"] or workload
    return stated | ({"workload": workload} if workload in ("pretrain", "finetune") else {})


def _result(
    source: Source,
    row: dict[str, Any],
    more: dict[str, Any],
    declared: Declared,
    identity: Any,
    started: str | None,
    where: str,
) -> Result:
    if not row.keys() & set(SPEEDS):
        raise InputError(f"{where} has no speed. Fill in one of {', '.join(SPEEDS)}, or remove the row.")
    if wrong := [key for key in _FIGURES if key in row and not positive(row[key])]:
        raise InputError(f"{where}: {wrong[0]} is {row[wrong[0]]:g}. It must be above 0, or empty if it is unknown.")
    declared = declared.over({key: row.get(key) for key in _SETTINGS} | _finetuning(row), where)
    serves = "output_tokens_per_s" in row
    if not serves and (latency := next((key for key in row if key.startswith(LATENCIES)), None)):
        raise InputError(
            f"{where} has {latency}, so it is no training run. "
            "Name the column output_tokens_per_s if it counts generated tokens alone."
        )
    result = begin(source, "table", "inference" if serves else declared.training_workload, declared, identity, started)
    reported = {key: value for key, value in row.items() if key not in (*_SETTINGS, *FINETUNE_KEYS)}
    if reported.get("mfu", 0) > 1:  # a percentage without its sign
        reported["mfu"] /= 100
    if serves:
        latencies = {name: spread({s: row.get(f"{name}_{s}") for s in STATISTICS}) for name in LATENCIES}
        record_serving(result, declared, latencies | more | {"output_tokens_per_s": row["output_tokens_per_s"]})
        result.method["reported"] = reported
        return result
    time_s, total, per_gpu = (row.get(name) for name in SPEEDS[:3])
    metrics = speeds(declared, time_s, total, per_gpu) | {
        name: value for name, value in more.items() if name not in _SERVING
    }
    record_training(result, declared, metrics | {"tokens_per_s_ci95": Missing("the table gives one figure")}, reported)
    gpus, tokens = declared.get("gpus"), result.metrics["tokens_per_step"]
    rates = [
        rate for rate in (total, per_gpu and gpus and per_gpu * gpus, time_s and tokens and tokens / time_s) if rate
    ]
    if rates and max(rates) > (1 + MAX_GAP) * min(rates):
        seen = f"the row's figures give both {min(rates):,.0f} and {max(rates):,.0f} tokens/s"
        warn(result, Flag.FIGURES_DIFFER, f"{seen}. Check them, gpus and the batch.")
    return result
