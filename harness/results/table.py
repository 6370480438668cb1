"""The columns that sum up a run, shared by the terminal and by Markdown."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from harness.metrics.definitions import heading, metric_of, unit_of
from harness.results.breakdowns import is_trace, trace_title
from harness.results.finetuning import FINETUNE, method_title
from harness.results.query import reader_of
from harness.results.record import Result

UNKNOWN = "-"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: object) -> str:
    """Users' text on one line, with nothing in it that a terminal would act on."""
    line = str(text)
    return line if line.isprintable() else _UNPRINTABLE.sub(" ", line)


def number(template: str, unit: float = 1) -> Callable[[Any], str]:
    return lambda value: template.format(value / unit) if isinstance(value, (int, float)) else UNKNOWN


def text(value: Any) -> str:
    return UNKNOWN if value in (None, []) else printable(",".join(map(str, value)) if type(value) is list else value)


def named(names: Iterable[str], most: int = 12) -> str:
    listed = list(names)
    return printable(", ".join(listed[:most]) + f" and {len(listed) - most:,} more" * (len(listed) > most))


def any_value(value: Any) -> str:
    value = value.get("p50") if isinstance(value, dict) else value
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value).lower() if isinstance(value, bool) else text(value)


def job_title(result: Result) -> str:
    """An imported result may lack any part of it."""
    precision, gpus, hardware = (result.setting(key) for key in ("precision", "gpus", "hardware"))
    model = result.setting("model.source") or result.setting("model")
    model = trace_title(model) if is_trace(result) else model or "an unnamed model"
    model = f"{method} of {model}" if (method := method_title(result)) else model
    place = f" on {gpus} x {hardware or 'unnamed devices'}" if gpus else f" on {hardware}" if hardware else ""
    return f"{model}{f' in {precision}' if precision else ''}{place} ({result.basis})"


def short_commit(commit: object) -> str:
    return text(commit)[:12]


def revision_text(result: Result) -> str | None:
    if not (commit := result.system.get("harness_commit")):
        return None
    changes = ", with uncommitted changes" if result.system.get("harness_dirty") else ""
    return f"{result.harness_version}, commit {short_commit(commit)}{changes}"


def cell_of(key: str) -> Callable[[Any], str]:
    """Writes a metric's value in its shown unit."""
    return number(f"{{:{metric_of(key).digits}}}", unit_of(key).size)


def _metrics(*keys: str) -> dict[str, tuple[str, Callable[[Any], str]]]:
    return {heading(key): (key, cell_of(key)) for key in keys}


COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "run": ("id", text),
    **{name: (name, text) for name in ("status", "model", "precision", "backend", "hardware", "gpus")},
    **_metrics("tokens_per_s", "mfu", "peak_memory_bytes", "power_w"),
    "verdict": ("verdict", text),
    "flags": ("flags", text),
    "label": ("label", text),
}
_LAST = ("verdict", "flags", "label")
_EVERY_RUN = ("run", "status", "hardware", "gpus")
_INFERENCE_COLUMNS = {
    **{name: COLUMNS[name] for name in ("model", "precision")},
    **_metrics("input_len_mean", "output_len_mean"),
    "concurrency": ("infer.concurrency", number("{:,.0f}")),
    **_metrics("output_tokens_per_s", "ttft_ms.p50", "tpot_ms.p50"),
}
_BENCH_COLUMNS = _metrics("matmul_tflops", "memory_gb_per_s", "all_reduce_bus_gb_per_s", "all_to_all_bus_gb_per_s")
_GOODPUT_COLUMNS = {name: COLUMNS[name] for name in COLUMNS if name not in _LAST} | _metrics("goodput", "restarts")
_FINETUNE_COLUMNS = {
    "model": COLUMNS["model"],
    "method": ("finetune.method", text),
    **{name: COLUMNS[name] for name in COLUMNS if name not in _LAST},
    **_metrics("trained_tokens_per_s", "packing_efficiency"),
}
_OWN_COLUMNS = {
    FINETUNE: _FINETUNE_COLUMNS,
    "goodput": _GOODPUT_COLUMNS,
    "inference": _INFERENCE_COLUMNS,
    "bench": _BENCH_COLUMNS,
}


def _model_of(result: Result) -> Any:
    return result.setting("model") or result.setting("infer.served_model")


def summary_rows(results: Sequence[Result], also: Sequence[str] = ()) -> list[list[str]]:
    """The heading row, then a row a result. Each workload that is present adds its columns, and `also` adds keys."""
    workloads = {result.workload for result in results}
    columns = COLUMNS if workloads - _OWN_COLUMNS.keys() or not results else {n: COLUMNS[n] for n in _EVERY_RUN}
    for workload, own in _OWN_COLUMNS.items():
        columns = columns | own if workload in workloads else columns
    columns = {name: column for name, column in columns.items() if name not in _LAST}
    if any(result.metrics.get("tokens_per_s_per_gpu") and result.config.get("gpus") != 1 for result in results):
        columns |= _metrics("tokens_per_s_per_gpu")
    if any(result.basis != "measured" and not result.id.startswith(result.basis) for result in results):
        columns["basis"] = ("basis", text)  # a projection must not pass for a measurement
    shown = {*_LAST, *(key.removesuffix(".p50") for key, _ in columns.values()), *(key for key, _ in columns.values())}
    columns |= {printable(key): (key, any_value) for key in also if key not in shown}
    columns |= {name: COLUMNS[name] for name in _LAST}
    cells = (map(show, map(_model_of if key == "model" else reader_of(key), results)) for key, show in columns.values())
    return [list(columns), *map(list, zip(*cells, strict=True))]
