import json
import re

from harness.config.compose import compose_spec
from harness.estimate.plan import plan_metrics
from harness.metrics.definitions import METRICS, UNITS
from harness.results.compare import compare_groups
from harness.results.flags import Flag
from harness.results.table import summary_rows
from tests.support.made_up_runs import served, trained
from tests.support.programs import ROOT


def test_every_metric_of_a_released_store_and_of_a_plan_is_defined():
    stored = (ROOT / "tests/released/00fbfea/store").glob("*/result.json")
    names = {name for path in stored for name in json.loads(path.read_text())["metrics"]}
    for workload in ("pretrain", "inference"):
        names |= plan_metrics(compose_spec(["hardware=h100", f"workload={workload}"])).keys()
    assert {"mfu", "ttft_ms", "goodput", "matmul_tflops", "ttft_ms_bound"} <= names
    assert not names - METRICS.keys()
    assert {metric.unit for metric in METRICS.values()} == UNITS.keys()


def test_the_reference_names_every_metric_and_flag():
    metrics, flags = (ROOT / "docs/reference.md").read_text().split("\n## Flags\n")
    assert not METRICS.keys() - set(re.findall(r"`(\w+)`", metrics))
    assert not set(Flag) - set(re.findall(r"`(\w+)`", flags))


def test_a_column_takes_its_heading_and_unit_from_the_definition():
    cells = dict(zip(*summary_rows([trained(0)]), strict=True))
    assert (cells["GiB"], cells["MFU"], cells["tokens/s/GPU"]) == ("60.00", "40.0%", "10,000")


def test_a_comparison_knows_which_way_is_better():
    slow, fast = ([served(n, pace_ms=pace + n / 100) for n in range(3)] for pace in (20, 10))
    metrics = ("output_tokens_per_s", "tpot_ms.p50", "ttft_ms.p50")
    assert [compare_groups(slow, fast).improved(metric) for metric in metrics] == [True, True, None]
    assert compare_groups(fast, slow).improved("tpot_ms.p50") is False
