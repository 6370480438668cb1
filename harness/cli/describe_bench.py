"""The result of `harness doctor --bench`, or of an import from nccl-tests, as a table for people."""

from collections.abc import Iterator
from typing import Any

from harness.measure.bench import RATES
from harness.metrics.definitions import METRICS, title
from harness.results.fabric import MARKED_ALL_REDUCE, fabric_marks, why_unmarked
from harness.results.record import Result
from harness.results.table import number, text

_figure = number("{:,.4g}")
_BUS_RATES = [name for name in METRICS if name.endswith("_bus_gb_per_s")]
_LAYOUT = ("nodes", "nvlink_domains", "sharp")


def bench_lines(result: Result) -> Iterator[tuple[str, str]]:
    if result.status != "ok":
        return
    metrics = result.metrics
    for name in dict.fromkeys((*RATES, *_BUS_RATES)):
        if metrics.get(name) is not None:
            yield title(name), ", ".join(_clauses(result, name))
        elif name in metrics:
            yield title(name), f"unknown: {result.missing.get(name)}"
    if isinstance(by_size := metrics.get("bus_gb_per_s_by_size"), list) and by_size:
        size, rate = max(by_size, key=lambda pair: pair[1])
        yield "fastest size", f"{_figure(rate)} GB/s of bus bandwidth on {_size(size)}"
    if (slow := metrics.get("outliers")) is not None:
        yield from (("outlier", text(line)) for line in slow or ["none"])
    yield from _mark_lines(result)


def _clauses(result: Result, name: str) -> Iterator[str]:
    metrics, method = result.metrics, result.method
    if name in _BUS_RATES:
        yield f"{_figure(metrics[name])} GB/s of bus bandwidth"
        if name != MARKED_ALL_REDUCE:
            yield f"as nccl-tests counts it, on {_size(method.get('message_bytes'))}"
        return
    dtype = f" in {method.get('matmul_dtype')}" if name == "matmul_tflops" else ""
    yield f"{_figure(metrics[name])} {RATES[name].unit}{dtype}"
    if dtype and (share := metrics.get("matmul_share_of_peak")):
        yield f"{number('{:.0%}')(share)} of the peak"
    if len(each := [value for value in metrics.get(f"{name}_by_rank") or () if value]) > 1:
        yield f"ranks from {_figure(min(each))} to {_figure(max(each))}"


def _size(size_bytes: Any) -> str:
    small = isinstance(size_bytes, int) and size_bytes < 2**20
    return f"{size_bytes:,} bytes" if small else f"{number('{:,.0f}', 2**20)(size_bytes)} MiB"


def _mark_lines(result: Result) -> Iterator[tuple[str, str]]:
    marks = fabric_marks(result)
    for mark in marks:
        expected = f", expected {mark.expected:,g}" if mark.expected != mark.minimum else ""
        against = f"published minimum {mark.minimum:,g}{expected} ({mark.scope})"
        yield (
            "mark",
            f"{'FAIL' if mark.failed else 'pass'}: {title(mark.metric)} at {mark.measured:,.1f} GB/s; {against}",
        )
    yield from (("marks from", source) for source in dict.fromkeys(mark.source for mark in marks))
    if why := why_unmarked(result):
        yield "mark", f"none for the links between GPUs: {why}"
        unknown = [name for name in _LAYOUT if result.missing.get(name) == f"set {name}"]
        if unknown and result.metrics.get(MARKED_ALL_REDUCE):
            yield "", f"the file does not state {', '.join(unknown)}: an import takes each as an override"
