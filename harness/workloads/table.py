"""The table of workloads: for each, its settings, its entry point, its outcome and its headline metrics.

Entry points and outcomes are given by name and loaded on use. The supervisor reads the same table as the ranks, and
must load neither torch nor, unless the job is against a server, aiohttp.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from harness.config.workloads import (
    FINETUNE,
    GOODPUT,
    INFERENCE,
    OWN_SERVER,
    PRETRAIN,
    SERVER,
    SYSTEM_BENCH,
    Settings,
    settings_of,
)

_TRAINING = ("tokens_per_s_per_gpu", "tokens_per_s", "step_time_s", "mfu", "losses")
_SERVING = ("output_tokens_per_s", "ttft_ms", "tpot_ms", "e2e_ms")


@dataclass(frozen=True)
class Workload:
    """An entry point takes the arguments of `run_rank`, unless its row says who else calls it."""

    settings: Settings
    entry: str  # MODULE:NAME within this package, as is `outcome`
    outcome: str
    headline: tuple[str, ...]  # keys of a result's metrics, the most telling first

    def load_entry(self) -> Callable[..., Any]:
        return resolve_name(f"{__package__}.{self.entry}")

    def load_outcome(self) -> Callable[..., Any]:
        return resolve_name(f"{__package__}.{self.outcome}")


WORKLOADS = (
    Workload(PRETRAIN, "rank:run_rank", "outcomes.training:TrainingOutcome", _TRAINING),
    Workload(FINETUNE, "rank:run_rank", "outcomes.training:TrainingOutcome", (*_TRAINING, "trained_tokens_per_s")),
    Workload(INFERENCE, "inference_rank:run_inference_rank", "outcomes.inference:InferenceOutcome", _SERVING),
    Workload(
        SYSTEM_BENCH,
        "bench_rank:enter",
        "outcomes.bench:BenchOutcome",
        ("matmul_tflops", "memory_gb_per_s", "all_reduce_bus_gb_per_s", "all_to_all_bus_gb_per_s"),
    ),
    # goodput/worker.py calls this one, once for each attempt.
    Workload(GOODPUT, "goodput.loop:run_attempt", "outcomes.goodput:GoodputOutcome", ("goodput", *_TRAINING)),
    # It has no ranks: session/server.py runs the client in the supervisor's process.
    Workload(SERVER, "server.measurement:Measurement", "server.outcome:ServerOutcome", _SERVING),
    Workload(OWN_SERVER, "server.measurement:Measurement", "server.outcome:ServerOutcome", _SERVING),
)


def workload_of(config: Mapping[str, Any]) -> Workload:
    """Finds the row for a job's or a result's config."""
    settings = settings_of(config)
    return next(workload for workload in WORKLOADS if workload.settings is settings)
