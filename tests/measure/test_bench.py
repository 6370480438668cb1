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
    for command, said in {
        "list": "all-reduce bus GB/s",
        "export": "memory_gb_per_s",
        "show latest": "nccl-tests",
    }.items():
        assert said in run([*HARNESS, *command.split()]).stdout
