"""The case for `harness doctor --bench`."""

import os
import subprocess
import sys

from gpu_cases.framework import Figures, Node, expect

LEAST_SHARE_OF_PEAK = 0.4


def system_bench(node: Node) -> Figures:
    ranks = node.gpus if node.gpu else 2
    command = [sys.executable, "-P", "-m", "harness", "doctor", "--bench", "--json", f"store={node.folder / 'store'}"]
    bound = os.environ | {"HARNESS_CPU_BIND": "numa"}
    done = subprocess.run([*command, *node.target, f"gpus={ranks}"], stdout=subprocess.PIPE, text=True, env=bound)
    expect(done.stdout, "the benchmark gave no result")
    result = node.read(done.stdout)
    metrics = result["metrics"]
    expect(result["status"] == "ok", f"the benchmark ended as {result['status']}: {result['error']}")
    has_rate = metrics["all_reduce_bus_gb_per_s"] is not None
    node.judge("the all-reduce's rate", has_rate == (ranks > 1), "only several ranks have an all-reduce")
    if (share := metrics["matmul_share_of_peak"]) is not None:
        node.judge("the products' rate", LEAST_SHARE_OF_PEAK < share <= 1, f"products ran at {share:.0%} of the peak")
    if not node.gpu:
        return metrics
    log = (node.folder / "store" / result["id"] / "run.log").read_text()
    binding = [line for line in log.splitlines() if "the CPUs near" in line]
    expect(len(binding) == ranks, "each rank must say how it was bound")
    return metrics | {"binding": binding}
