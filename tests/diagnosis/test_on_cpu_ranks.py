"""Real runs with a fault put in from outside. Each fault is far larger than a busy machine's noise."""

import pytest

import harness
from tests.support.programs import ROOT, harness_json

SHORT = ["train.steps=6", "train.seq_len=32"]
SLOW_GEMMS = """
import os, time
if os.environ.get("RANK") == "1":
    import torch
    mm = torch.mm
    torch.mm = lambda *operands, **more: (time.sleep(0.04), mm(*operands, **more))[1]
"""
SLOW_DATA = """
import os, time
if "RANK" in os.environ:
    from harness.data import loader, sequences
    loader._MAX_STEPS_PER_FILL, read = 1, sequences.SyntheticSequences.sequence
    sequences.SyntheticSequences.sequence = lambda *asked: (time.sleep(0.08), read(*asked))[1]
"""


@pytest.fixture
def explained(tmp_path):
    def run(*overrides, fault=""):
        (tmp_path / "sitecustomize.py").write_text(fault)
        result = harness_json("run", *SHORT, *overrides, *[f"env.PYTHONPATH={tmp_path}:{ROOT}"] * bool(fault))
        return result, harness.explain(result["id"])

    return run


@pytest.mark.slow
def test_a_slowed_rank_comes_first_on_megatron(explained):
    cause = explained("backend=megatron", "gpus=2", "parallel.tp=2", fault=SLOW_GEMMS)[1].causes[0]
    assert cause.name == "slow_rank" and cause.evidence.startswith("rank 1 on")


@pytest.mark.slow
def test_a_slowed_loader_comes_first(explained):
    assert [cause.name for cause in explained(fault=SLOW_DATA)[1].causes] == ["data_wait"]


@pytest.mark.slow
def test_a_deep_pipeline_with_few_micro_batches_comes_first_and_each_stage_is_profiled(explained, store):
    layout = ["backend=megatron", "gpus=4", "parallel.pp=4", "model.layers=4", "train.micro_batch=2"]
    result, explanation = explained(*layout, "train.global_batch=2", "profile.steps=2")
    assert (explanation.causes[0].name, explanation.causes[0].cost_share) == ("pipeline_bubble", 0.75)
    metrics, files = result["metrics"], result["method"]["profile"]["files"]
    assert [row["rank"] for row in metrics["rank_breakdowns"]] == [0, 1, 2, 3]
    assert sorted(files) == sorted(path.name for path in (store / result["id"]).glob("trace*"))
    assert {"forward", "backward", "optimizer"} <= {
        name for name, seconds in metrics["step_phases_s"].items() if seconds
    }


def test_a_healthy_run_has_no_cause_and_its_parts_add_up(explained):
    result, explanation = explained("profile.steps=2")
    metrics = result["metrics"]
    assert (explanation.causes, explanation.summary) == ([], "Nothing stands out.")
    assert sum(metrics["step_breakdown_s"].values()) == pytest.approx(metrics["profiled_step_s"])
    assert metrics["step_breakdown_s"]["gemm"] > 0 and metrics["step_breakdown_s"]["attention"] > 0
    assert metrics["profiling_slowdown"] == pytest.approx(metrics["profiled_step_s"] / metrics["step_time_s"] - 1)
    assert (result["method"]["profile"]["source"], result["method"]["profile"]["steps"]) == ("operators", 2)
    assert len(metrics["losses"]) == 6 and "CPU" in explanation.notes[0]
