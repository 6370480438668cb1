"""No timing means anything on the null GPU, and compiling every candidate of fla's kernels takes minutes."""

import math
from typing import Any


def take_first_triton_config() -> None:
    from triton.runtime.autotuner import Autotuner

    prune, bench = Autotuner.prune_configs, Autotuner._bench

    def until_one_runs(tuner: Any, arguments: dict[str, Any]) -> list[Any]:
        candidates = prune(tuner, arguments)
        tuner.has_working_config = False
        return candidates

    def bench_unless_found(tuner: Any, *arguments: Any, **options: Any) -> list[float]:
        if tuner.has_working_config:
            return [math.inf] * 3
        tuner.do_bench = _run_once
        times = bench(tuner, *arguments, **options)
        tuner.has_working_config = math.isfinite(times[0])
        return times

    Autotuner.prune_configs, Autotuner._bench = until_one_runs, bench_unless_found


def _run_once(kernel: Any, quantiles: tuple[float, ...]) -> list[float]:
    kernel()
    return [1.0] * len(quantiles)
