"""The result of `harness doctor --bench` as a table for people."""

from collections.abc import Iterator

from harness.measure.bench import RATES
from harness.metrics.definitions import title
from harness.results.record import Result
from harness.results.table import number, text

_figure = number("{:,.4g}")


def bench_lines(result: Result) -> Iterator[tuple[str, str]]:
    if result.status != "ok":
        return
    metrics, method = result.metrics, result.method
    for name, rate in RATES.items():
        if metrics.get(name) is None:
            yield title(name), f"unknown: {result.missing.get(name)}"
            continue
        clauses = [f"{_figure(metrics[name])} {rate.unit}"]
        if name == "matmul_tflops":
            clauses[0] += f" in {method.get('matmul_dtype')}"
            if share := metrics.get("matmul_share_of_peak"):
                clauses.append(f"{number('{:.0%}')(share)} of the peak")
        if len(each := [value for value in metrics.get(f"{name}_by_rank") or () if value]) > 1:
            clauses.append(f"ranks from {_figure(min(each))} to {_figure(max(each))}")
        if rate.least_share is None:
            clauses.append(f"as nccl-tests counts it, on {number('{:,.0f}', 2**20)(method.get('message_bytes'))} MiB")
        yield title(name), ", ".join(clauses)
    if (slow := metrics.get("outliers")) is not None:
        yield from (("outlier", text(line)) for line in slow or ["none"])
