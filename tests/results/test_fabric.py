"""The ranks' rates are made up. The marks are those that Azure publishes."""

import functools

import pytest

from harness.config.compose import compose_spec
from harness.config.workloads import bench_config
from harness.launch.ranks import Ending
from harness.results.export import to_csv, to_json
from harness.results.fabric import fabric_marks, why_unmarked
from harness.results.record import Result
from harness.results.store import Store
from harness.workloads.outcomes.bench import BenchOutcome
from tests.support.importing import read

LARGE = "all_reduce_16gib_bus_gb_per_s"


@functools.cache
def spec_of(*overrides):
    return compose_spec(["workload=bench", *overrides])


def measured(hardware, gpus, rate, *overrides, rack_gpus=72, environment=None, last_copy=52, **of_ranks):
    spec = spec_of(f"hardware={hardware}", f"gpus={gpus}", *overrides)
    ranks = [
        {
            "rank": rank, "host": f"n{rank // spec.hardware.gpus_per_node}", "gpu": hardware, "uuid": f"u{rank}",
            "nvlink_clique": rack_gpus and f"ab.{rank // rack_gpus}", "pcie_generation": 5, "power_limit_w": None,
        }
        for rank in range(gpus)
    ]  # fmt: skip
    own = {"matmul_tflops": 600, LARGE: rate, "device_to_host_gb_per_s": 52, "host_memory_near": True} | of_ranks
    rates = [own | {"host_to_device_gb_per_s": copy} for copy in [52] * (gpus - 1) + [last_copy]]
    result = Result.begin(bench_config(spec.to_dict()))
    outcome = BenchOutcome(spec, system={"ranks": ranks, "environment": environment or {}}, rates=rates)
    outcome.complete(result, Ending({}, None))
    return result


@pytest.mark.parametrize(
    ("hardware", "gpus", "options", "scope", "expected", "minimum"),
    [
        ("h100", 8, {}, "one node", 480, 460),
        ("h100", 16, {}, "over the network", 450, 400),
        ("h100", 64, {"environment": {"NCCL_COLLNET_ENABLE": "1"}}, "over the network", 450, 400),
        ("gb300", 64, {}, "in a rack", 937, 800),
        ("gb300", 64, {"rack_gpus": 4}, "over the network", 200, 180),
        ("gb300", 64, {"environment": {"NCCL_MNNVL_ENABLE": "0"}}, "over the network", 200, 180),
    ],
)
def test_a_fabric_that_is_slow_everywhere_fails_its_mark(hardware, gpus, options, scope, expected, minimum):
    sound, slow = (measured(hardware, gpus, rate, **options) for rate in (minimum, minimum - 0.1))
    mark, *others = fabric_marks(slow)
    assert (mark.metric, mark.scope, mark.expected, mark.minimum) == (LARGE, scope, expected, minimum)
    assert "Azure" in mark.source and all(other.scope == "host copies" for other in others)
    assert (sound.flags, slow.flags, slow.metrics["outliers"], why_unmarked(slow)) == ([], ["below_mark"], [], "")


@pytest.mark.parametrize(
    ("job", "options", "why"),
    [
        (("h100", 4, 100), {}, "whole nodes of 8 GPUs"),
        (("h100", 64, 100), {}, "needs SHARP"),
        (("h100", 16, 100, "hardware.network_gbit_per_s=200"), {}, "a network of 400 Gb/s"),
        (("gb300", 4, 100), {}, "no mark is published for gb300 on one node"),
        (("gb300", 64, 100), {"rack_gpus": 32}, "crosses both"),
        (("gb300", 64, 100), {"rack_gpus": None}, "unknown whether"),
        (("h100", 8, 100), {"environment": {"NCCL_NVLS_ENABLE": "0"}}, "own choice of algorithm"),
        (("b200", 8, 100), {}, "no mark is published for b200"),
    ],
)
def test_a_run_unlike_the_source_is_not_marked(job, options, why):
    result = measured(*job, **options)
    assert why in why_unmarked(result) and LARGE not in [mark.metric for mark in fabric_marks(result)]
    assert not result.flags


def test_the_slowest_host_copy_is_marked_on_pcie_5_with_near_memory():
    assert "copy from the host ran at 40.0 GB/s" in measured("h100", 8, 470, last_copy=40).findings["below_mark"]
    for unlike in ({"pcie_generation": 4}, {"pcie_generation": None}, {"host_memory_near": False}):
        assert [mark.metric for mark in fabric_marks(measured("h100", 8, 470, last_copy=40, **unlike))] == [LARGE]


@pytest.mark.parametrize("change", [{"basis": "rehearsed"}, {"flags": ["cpu"]}, {"flags": ["mixed_gpus"]}])
def test_only_a_measurement_of_that_gpu_is_marked(change):
    result = measured("h100", 8, 100)
    vars(result).update(change)
    assert not fabric_marks(result) and why_unmarked(result)


def test_a_host_copy_that_arrives_wrong_fails_the_run():
    result = measured("h100", 8, 470, host_copy_error=0.5)
    assert (result.status, fabric_marks(result)) == ("failed", []) and "from the host and back" in result.error


def test_a_brief_listing_and_both_exports_give_the_same_marks(tmp_path):
    result, store = measured("h100", 8, 470, last_copy=40.5), Store()
    store.create(result.id).publish(result)
    copies = [*store.list(brief=True).results, *read(tmp_path, to_json([result])), *read(tmp_path, to_csv([result]))]
    assert len(fabric_marks(result)) == 3
    assert [(fabric_marks(copy), copy.metrics[LARGE]) for copy in copies] == [(fabric_marks(result), 470)] * 3
