"""The case for `harness doctor --bench`."""

import os
import subprocess
import sys
from typing import Any

from gpu_cases.framework import Figures, Node, expect

LEAST_SHARE_OF_PEAK = 0.4
LEAST_GB_FOR_MARKS = 24  # room for 16 GiB beside the other buffers


def system_bench(node: Node) -> Figures:
    ranks = node.gpus if node.gpu else 2
    command = [sys.executable, "-P", "-m", "harness", "doctor", "--bench", "--json", f"store={node.folder / 'store'}"]
    bound = os.environ | {"HARNESS_CPU_BIND": "numa"}
    done = subprocess.run([*command, *node.target, f"gpus={ranks}"], stdout=subprocess.PIPE, text=True, env=bound)
    expect(done.stdout, "the benchmark gave no result")
    result = node.read(done.stdout)
    metrics = result["metrics"]
    expect(result["status"] == "ok", f"the benchmark ended as {result['status']}: {result['error']}")
    for name in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all"):
        has_rate = metrics[f"{name}_bus_gb_per_s"] is not None
        node.judge("the collectives' rates", has_rate == (ranks > 1), f"several ranks have {name}, and one has not")
    for name in ("host_to_device_gb_per_s", "device_to_host_gb_per_s"):
        node.judge("the host copies' rates", metrics[name], f"there is no {name}")
    if (share := metrics["matmul_share_of_peak"]) is not None:
        node.judge("the products' rate", LEAST_SHARE_OF_PEAK < share <= 1, f"products ran at {share:.0%} of the peak")
    if not node.gpu:
        return metrics
    _judge_fabric(node, result)
    log = (node.folder / "store" / result["id"] / "run.log").read_text()
    binding = [line for line in log.splitlines() if "the CPUs near" in line]
    expect(len(binding) == ranks, "each rank must say how it was bound")
    return metrics | {"binding": binding}


def _judge_fabric(node: Node, result: dict[str, Any]) -> None:
    """A sound node that fails a mark here shows that our probe is not the source's, and the mark must go."""
    metrics = result["metrics"]
    fastest = max(metrics["host_to_device_gb_per_s"], metrics["device_to_host_gb_per_s"])
    node.judge("the host copies' clock", fastest < metrics["memory_gb_per_s"] / 2, "a host copy was not waited for")
    node.judge("the PCIe generation", metrics["pcie_generation"], "NVML gave no PCIe generation")
    if node.gpus > 1 and (result["config"]["hardware"]["memory_gb"] or 0) >= LEAST_GB_FOR_MARKS:
        node.judge("the largest all-reduce", metrics["all_reduce_16gib_bus_gb_per_s"], "16 GiB were not all-reduced")
    node.judge("the published marks", "below_mark" not in result["flags"], str(result["findings"].get("below_mark")))
