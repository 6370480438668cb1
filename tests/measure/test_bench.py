import json
import os
import sys

import pytest

from harness.measure.bench import bus_gb_per_s, node_pairings, outliers
from tests.support.programs import HARNESS, harness_json, run


def ranks(metric, *nodes):
    places = [(f"n{index}", value) for index, node in enumerate(nodes) for value in node]
    return [
        {"rank": rank, "host": host, "uuid": f"u{rank}", metric: value} for rank, (host, value) in enumerate(places)
    ]


def test_bus_bandwidth_follows_nccl_tests():
    assert bus_gb_per_s("all_reduce", 10**9, 0.01, ranks=8) == pytest.approx(175)
    assert bus_gb_per_s("all_to_all", 10**9, 0.01, ranks=8) == pytest.approx(87.5)


@pytest.mark.slow
def test_three_gloo_ranks_move_the_bytes_that_nccl_tests_counts(tmp_path):
    """Each call is said to take a nanosecond, so a rate is a count of bytes. Three ranks divide no power of two."""
    program = """
import dataclasses, json, os, sys, torch, torch.distributed as dist
from harness.measure import probes
from harness.measure.device import Device

for rank in (1, 2, 0):
    if not rank or not os.fork():
        break
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 3), rank=rank, world_size=3)
probes.SIZES["cpu"] = dataclasses.replace(probes.SIZES["cpu"], message_bytes=1024, marked_bytes=3000)
probes.Probes._time_s = lambda self, work, calls: (dist.barrier(), work(), 1e-9)[-1]
made = probes.Probes(Device(), rank, ["a", "a", "b"])
rates = made.measure() | made.host_copies()
if rank == 1:  # it alone lacks the memory
    def full(size_bytes):
        raise torch.OutOfMemoryError
    made._buffer = full
rates["after_oom"] = made._marked_all_reduce()
dist.barrier()
if not rank:
    print(json.dumps(rates), flush=True)
os._exit(0)
"""
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    rates = json.loads(run([sys.executable, "-c", program, tmp_path / "meet"], env=loopback, timeout=120).stdout)
    share = 336  # nccl-tests gives each of three ranks 84 floats of 1,024 bytes
    expected = {
        "all_reduce_bus_gb_per_s": 4 * share, "all_gather_bus_gb_per_s": 2 * share,
        "reduce_scatter_bus_gb_per_s": 2 * share, "all_to_all_bus_gb_per_s": 2 * share,
        "all_reduce_16gib_bus_gb_per_s": 4000, "host_to_device_gb_per_s": 2**20, "device_to_host_gb_per_s": 2**20,
        "host_copy_error": 0,
    }  # fmt: skip
    assert {name: rates[name] for name in expected} == pytest.approx(expected)
    assert rates["after_oom"] == {}


@pytest.mark.parametrize("nodes", range(1, 8))
def test_each_node_meets_both_neighbours_and_only_one_at_a_time(nodes):
    rounds = node_pairings(nodes)
    assert all(partners[other] == node for partners in rounds for node, other in partners.items())
    for node in range(nodes):
        met = sorted(partners[node] for partners in rounds if node in partners)
        assert met == sorted({(node - 1) % nodes, (node + 1) % nodes} - {node})


def test_a_slow_gpu_or_a_slow_node_is_named_and_ordinary_spread_is_not():
    assert not list(outliers(ranks("matmul_tflops", [700, 670], [690, 720])))
    assert list(outliers(ranks("matmul_tflops", [700, 700], [700, 350]))) == [
        "rank 3 on n1 (GPU u3): GEMMs at 350 TFLOP/s, 50% of the others' 700"
    ]
    (line,) = outliers(ranks("between_nodes_gb_per_s", [48, 48], [24, 24], [48, 48]))
    assert line.startswith("node n1: links between nodes at 24 GB/s")


@pytest.mark.slow
def test_two_cpu_ranks_store_a_result_that_the_other_commands_read():
    result = harness_json("doctor", "--bench", "gpus=2")
    metrics = result["metrics"]
    assert (result["workload"], result["flags"][0], "model" in result["config"]) == ("bench", "cpu", False)
    assert len(metrics["matmul_tflops_by_rank"]) == len(metrics["within_node_gb_per_s_by_rank"]) == 2
    assert metrics["all_to_all_bus_gb_per_s"] > 0 and result["missing"]["between_nodes_gb_per_s"] == "there is one node"
    assert len(metrics["host_to_device_gb_per_s_by_rank"]) == 2 and metrics["reduce_scatter_bus_gb_per_s"] > 0
    assert (metrics["nodes"], metrics["all_reduce_16gib_bus_gb_per_s"]) == (1, None)
    for command, said in {
        "list": "all-reduce bus GB/s",
        "export": "memory_gb_per_s",
        "show latest": "nccl-tests",
    }.items():
        assert said in run([*HARNESS, *command.split()]).stdout
