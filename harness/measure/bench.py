"""What `harness doctor --bench` measures, and how the ranks' rates become metrics and outliers."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from harness.config.spec import Spec
from harness.config.workloads import BENCH as BENCH
from harness.config.workloads import bench_config as bench_config
from harness.metrics.bus import bus_gb_per_s as bus_gb_per_s
from harness.metrics.readings import Missing, Readings
from harness.results.fabric import MARKED_ALL_REDUCE, MARKED_BYTES, MESSAGE_BYTES

_UNREPORTED = Missing("the ranks did not report")
Rank = dict[str, Any]  # its identity and its rates


@dataclass(frozen=True)
class Sizes:
    matmul_dtype: str
    matmul_side: int
    copy_bytes: int
    message_bytes: int
    rounds: int
    local_calls: int
    link_calls: int
    host_bytes: int = 1 << 20
    marked_bytes: int = 0  # of the all-reduce that is held against the published marks, if there is one


SIZES = {  # on a GPU the products last seconds, so that a card that throttles has time to
    "cuda": Sizes(
        "bfloat16",
        8192,
        1 << 30,
        MESSAGE_BYTES,
        rounds=7,
        local_calls=300,
        link_calls=5,
        host_bytes=1 << 28,
        marked_bytes=MARKED_BYTES,
    ),
    "cpu": Sizes("float32", 256, 1 << 24, 1 << 20, rounds=3, local_calls=3, link_calls=2),
}


@dataclass(frozen=True)
class Rate:
    title: str
    unit: str
    least_share: float | None = None  # of the other ranks' median; None for a rate of the whole job
    absent: str = "there is one rank"


RATES = {
    "matmul_tflops": Rate("GEMMs", "TFLOP/s", 0.9),
    "memory_gb_per_s": Rate("memory", "GB/s", 0.9),
    "all_reduce_bus_gb_per_s": Rate("all-reduce", "GB/s of bus bandwidth"),
    MARKED_ALL_REDUCE: Rate("all-reduce", "GB/s of bus bandwidth", absent="it needs two GPUs, each with 16 GiB free"),
    "all_gather_bus_gb_per_s": Rate("all-gather", "GB/s of bus bandwidth"),
    "reduce_scatter_bus_gb_per_s": Rate("reduce-scatter", "GB/s of bus bandwidth"),
    "all_to_all_bus_gb_per_s": Rate("all-to-all", "GB/s of bus bandwidth"),
    "within_node_gb_per_s": Rate("links within a node", "GB/s", 0.8, "each node has one rank"),
    "between_nodes_gb_per_s": Rate("links between nodes", "GB/s", 0.8, "there is one node"),
    # A link that has lost a PCIe generation or half its lanes runs at half the rate. Far memory costs less than that.
    "host_to_device_gb_per_s": Rate("copies from the host", "GB/s", 0.6, "the ranks did not time it"),
    "device_to_host_gb_per_s": Rate("copies to the host", "GB/s", 0.6, "the ranks did not time it"),
}
# Each rank also sends these relative errors.
CHECKED = {"matmul_error": "GEMM", "copy_error": "copy", "host_copy_error": "copy from the host and back"}


def node_pairings(nodes: int) -> list[dict[int, int]]:
    """Rounds in which each node meets both its neighbours on a ring, one at a time."""
    rounds: dict[int, dict[int, int]] = {}
    for node in range(nodes if nodes > 2 else nodes - 1):
        after = (node + 1) % nodes
        rounds.setdefault(2 if nodes % 2 and not after else node % 2, {}).update({node: after, after: node})
    return list(rounds.values())


def bench_method(spec: Spec) -> dict[str, Any]:
    return asdict(SIZES[spec.device]) | {
        "bandwidth_convention": "nccl-tests bus bandwidth",
        "memory_convention": "bytes read and written by a copy",
        "clock": "cuda_events" if spec.device == "cuda" else "host",
        "matmul_peak_tflops": spec.hardware.bf16_tflops,
    }


def bench_metrics(spec: Spec, ranks: Sequence[Rank], why_none: Missing = _UNREPORTED) -> Readings:
    if not ranks:
        return dict.fromkeys((*RATES, "matmul_share_of_peak", "outliers"), why_none)
    metrics: Readings = {}
    for name, rate in RATES.items():
        values = [rank[name] for rank in ranks if name in rank]
        metrics[name] = (median if rate.least_share else min)(values) if values else Missing(rate.absent)
        if values and rate.least_share:
            metrics[f"{name}_by_rank"] = [rank.get(name) for rank in ranks]
    peak = spec.hardware.bf16_tflops
    metrics["matmul_share_of_peak"] = metrics["matmul_tflops"] / peak if peak else Missing("no bf16 peak is known")
    metrics["outliers"] = list(outliers(ranks)) if len(ranks) > 1 else Missing("one rank has no other to differ from")
    return metrics


def outliers(ranks: Sequence[Rank]) -> Iterator[str]:
    """Each node whose ranks are all slow against the other nodes', and each other rank that is slow."""
    for name, rate in RATES.items():
        measured = [rank for rank in ranks if name in rank]
        if rate.least_share is None or len(measured) < 2:
            continue
        for host in dict.fromkeys(rank["host"] for rank in measured):
            own = [rank for rank in measured if rank["host"] == host]
            elsewhere = [rank[name] for rank in measured if rank["host"] != host]
            if elsewhere and max(rank[name] for rank in own) < rate.least_share * median(elsewhere):
                yield _shortfall(f"node {host}", rate, median(rank[name] for rank in own), median(elsewhere))
                continue
            for rank in own:
                usual = median(other[name] for other in measured if other is not rank)
                if rank[name] < rate.least_share * usual:
                    gpu = f" (GPU {rank['uuid']})" if rank["uuid"] else ""
                    yield _shortfall(f"rank {rank['rank']} on {host}{gpu}", rate, rank[name], usual)


def _shortfall(who: str, rate: Rate, value: float, usual: float) -> str:
    return f"{who}: {rate.title} at {value:,.4g} {rate.unit}, {value / usual:.0%} of the others' {usual:,.4g}"
