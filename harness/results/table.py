"""The columns that sum up a run, shared by the terminal and by Markdown."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from harness.estimate.capacity import GIB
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


def any_value(value: Any) -> str:
    value = value.get("p50") if isinstance(value, dict) else value
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value).lower() if isinstance(value, bool) else text(value)


def job_title(result: Result) -> str:
    """An imported result may lack any part of it."""
    precision, gpus, hardware = (result.setting(key) for key in ("precision", "gpus", "hardware"))
    model = result.setting("model.source") or result.setting("model") or "an unnamed model"
    place = f" on {gpus} x {hardware or 'unnamed devices'}" if gpus else f" on {hardware}" if hardware else ""
    return f"{model}{f' in {precision}' if precision else ''}{place} ({result.basis})"


COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "run": ("id", text),
    "status": ("status", text),
    "model": ("model", text),
    "precision": ("precision", text),
    "backend": ("backend", text),
    "hardware": ("hardware", text),
    "gpus": ("gpus", text),
    "tokens/s": ("tokens_per_s", number("{:,.0f}")),
    "MFU": ("mfu", number("{:.1%}")),
    "GiB": ("peak_memory_bytes", number("{:.2f}", GIB)),
    "W": ("power_w", number("{:.0f}")),
    "flags": ("flags", text),
    "label": ("label", text),
}
_LAST = ("flags", "label")
_EVERY_RUN = ("run", "status", "hardware", "gpus")
_INFERENCE_COLUMNS = {
    **{name: COLUMNS[name] for name in ("model", "precision")},
    "in": ("input_len_mean", number("{:,.0f}")),
    "out": ("output_len_mean", number("{:,.0f}")),
    "concurrency": ("infer.concurrency", number("{:,.0f}")),
    "output tokens/s": ("output_tokens_per_s", number("{:,.0f}")),
    "TTFT ms": ("ttft_ms.p50", number("{:,.1f}")),
    "TPOT ms": ("tpot_ms.p50", number("{:,.2f}")),
}
_BENCH_COLUMNS = {
    "matmul TFLOP/s": ("matmul_tflops", number("{:,.4g}")),
    "memory GB/s": ("memory_gb_per_s", number("{:,.4g}")),
    "all-reduce bus GB/s": ("all_reduce_bus_gb_per_s", number("{:,.4g}")),
    "all-to-all bus GB/s": ("all_to_all_bus_gb_per_s", number("{:,.4g}")),
}
_GOODPUT_COLUMNS = {name: COLUMNS[name] for name in COLUMNS if name not in _LAST} | {
    "goodput": ("goodput", number("{:.1%}")),
    "restarts": ("restarts", text),
}
_OWN_COLUMNS = {"goodput": _GOODPUT_COLUMNS, "inference": _INFERENCE_COLUMNS, "bench": _BENCH_COLUMNS}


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
        columns["tokens/s/GPU"] = ("tokens_per_s_per_gpu", number("{:,.0f}"))
    if any(result.basis != "measured" and not result.id.startswith(result.basis) for result in results):
        columns["basis"] = ("basis", text)  # a projection must not pass for a measurement
    shown = {*_LAST, *(key.removesuffix(".p50") for key, _ in columns.values()), *(key for key, _ in columns.values())}
    columns |= {printable(key): (key, any_value) for key in also if key not in shown}
    columns |= {name: COLUMNS[name] for name in _LAST}
    cells = (map(show, map(_model_of if key == "model" else reader_of(key), results)) for key, show in columns.values())
    return [list(columns), *map(list, zip(*cells, strict=True))]
