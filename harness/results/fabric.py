"""Holds a system benchmark against the published bandwidths in conf/published/fabric.csv.

A mark applies only to a run like the one that it came from: the same GPU, whole nodes, the same kind of link and the
same message size. Everything here reads a result's metrics, config, flags and basis, which a brief listing keeps.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from harness.config.published import Row, fabric_rows
from harness.config.workloads import BENCH
from harness.metrics.definitions import title
from harness.results.flags import Flag
from harness.results.record import Result

MESSAGE_BYTES = 1 << 30  # the size of every collective but the next, which has the size of the published marks
MARKED_ALL_REDUCE, MARKED_BYTES = "all_reduce_16gib_bus_gb_per_s", 16 << 30
_SCOPES = {"node": "one node", "rack": "in a rack", "network": "over the network", "host": "host copies"}
_NEVER_MARKED = {
    Flag.CPU: "no GPU was used",
    Flag.MIXED_GPUS: "its GPUs are of several kinds",
    Flag.BAD_ARITHMETIC: "its arithmetic was wrong",
}


@dataclass(frozen=True)
class Mark:
    """A rate against a published one, all in GB/s (10^9 bytes). It fails when `measured` is below `minimum`."""

    metric: str
    measured: float  # of the slowest rank
    expected: float  # the minimum, where the source gives nothing else
    minimum: float
    scope: str  # a few words for people, such as "in a rack"
    source: str

    @property
    def failed(self) -> bool:
        return self.measured < self.minimum


def fabric_marks(result: Result) -> list[Mark]:
    """The marks that apply to the run, the all-reduce's first."""
    if _why_never(result):
        return []
    marks = []
    for row in _rows_for(result):
        if (measured := _slowest(result, row["metric"])) is not None and not _why_not(row, result):
            minimum = float(row["minimum_gb_per_s"])
            expected = float(row["expected_gb_per_s"] or minimum)
            marks.append(Mark(row["metric"], measured, expected, minimum, _SCOPES[row["scope"]], row["source"]))
    return marks


def why_unmarked(result: Result) -> str:
    """Why the links between GPUs have no mark, or "" if they have one. Host copies may have marks all the same."""
    if why := _why_never(result):
        return why
    if _slowest(result, MARKED_ALL_REDUCE) is None:
        return "the marks are for an all-reduce of 16 GiB, and this run has none"
    if result.metrics.get("algorithms_limited") is True:
        return "the marks are for NCCL's own choice of algorithm, and NCCL_ALGO or NCCL_NVLS_ENABLE=0 was set"
    nodes, gpus, per_node = _count(result, "nodes"), result.setting("gpus"), result.setting("hardware.gpus_per_node")
    if not nodes:
        return "the number of nodes is unknown"
    if not _is_number(per_node) or gpus != nodes * per_node:
        return f"the marks are for whole nodes of {per_node} GPUs, and this run has {gpus} on {nodes}"
    if nodes > 1 and not _count(result, "nvlink_domains"):
        return "it is unknown whether the nodes share an NVLink domain"
    if not (scope := _scope(result)):
        return "no mark is published for traffic that crosses both a rack's NVLink and the network"
    rows = [row for row in _rows_for(result) if row["scope"] == scope and _has_nodes(row, nodes)]
    if not rows:
        where = _SCOPES[scope] if nodes == 1 else f"{nodes} nodes {_SCOPES[scope]}"
        return f"no mark is published for {result.setting('hardware')} on {where}"
    return _why_other_links(rows[0], result)


def below_marks(result: Result) -> Iterator[tuple[Flag, str]]:
    """The finding of a run that fails any mark."""
    shortfalls = [
        f"{title(mark.metric)} ran at {mark.measured:,.1f} GB/s, and the minimum ({mark.scope}) is {mark.minimum:,g}"
        for mark in fabric_marks(result)
        if mark.failed
    ]
    if shortfalls:
        yield Flag.BELOW_MARK, "; ".join(shortfalls)


def limits_algorithms(environment: Mapping[str, str]) -> bool:
    """The marks need NCCL's own choice, which reduces in the NVLink switch. People force a ring to test a network."""
    return bool(environment.get("NCCL_ALGO")) or environment.get("NCCL_NVLS_ENABLE") == "0"


def _why_never(result: Result) -> str:
    if result.setting("workload") != BENCH:
        return "it is not a system benchmark"
    if result.basis not in ("measured", "imported"):
        return f"it is {result.basis}, not measured"
    if why := next((why for flag, why in _NEVER_MARKED.items() if flag in result.flags), ""):
        return why
    if not (hardware := result.setting("hardware")):
        return "its hardware is unknown"
    return "" if _rows_for(result) else f"no mark is published for {hardware}"


def _rows_for(result: Result) -> list[Row]:
    hardware = result.setting("hardware")
    return [row for row in fabric_rows() if row["hardware"] == hardware and row["metric"]]


def _why_not(row: Row, result: Result) -> str:
    if row["scope"] == "host":
        return _why_other_links(row, result)
    if row["scope"] != _scope(result) or not _has_nodes(row, _count(result, "nodes")):
        return "the mark is for another layout"
    return why_unmarked(result)


def _why_other_links(row: Row, result: Result) -> str:
    if row["needs"] == "sharp" and result.metrics.get("sharp") is not True:
        return "the mark for over two nodes needs SHARP, and NCCL_COLLNET_ENABLE=1 was not seen"
    if row["needs"] == "pcie5" and _count(result, "pcie_generation") != 5:
        return "the mark is for PCIe 5"
    if row["scope"] == "host" and result.metrics.get("host_memory_near") is not True:
        return "the mark is for host memory on the GPU's own NUMA node"
    needed, network = row["network_gbit_per_s"], result.setting("hardware.network_gbit_per_s")
    if needed and not (_is_number(network) and network >= float(needed)):
        return f"the mark is for a network of {needed} Gb/s a GPU, and hardware.network_gbit_per_s is {network}"
    return ""


def _scope(result: Result) -> str | None:
    nodes, domains = _count(result, "nodes"), _count(result, "nvlink_domains")
    if nodes == 1:
        return "node"
    return {1: "rack", nodes: "network"}.get(domains) if nodes else None


def _has_nodes(row: Row, nodes: int) -> bool:
    return int(row["min_nodes"]) <= nodes <= int(row["max_nodes"] or nodes)


def _slowest(result: Result, metric: str) -> float | None:
    by_rank = result.metrics.get(f"{metric}_by_rank")
    rates: list[Any] = by_rank if isinstance(by_rank, list) else [result.metrics.get(metric)]
    return min(filter(_is_number, rates), default=None)


def _count(result: Result, metric: str) -> int:
    """0 stands for unknown. Someone may have edited the stored file."""
    return value if type(value := result.metrics.get(metric)) is int else 0


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
