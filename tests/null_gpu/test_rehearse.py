"""`harness rehearse`, and `harness run` where it finds itself on the null GPU."""

import json
import pickle

import pytest

from harness.estimate.memory import allocator_peak_bytes
from tests.support.on_null_gpu import environment
from tests.support.programs import HARNESS, harness_json, run
from tests.support.specs import spec

SHOWN = {"peak_memory_bytes", "peak_reserved_bytes", "fits", "quantized_gemms", "launches_per_step"}


def assert_is_a_rehearsal(result):
    assert (result["status"], result["basis"]) == ("ok", "rehearsed")
    assert {name for name, value in result["metrics"].items() if value is not None} <= SHOWN
    assert result["missing"].keys() == {name for name, value in result["metrics"].items() if value is None}


def test_the_default_job_compiles_for_an_h100_and_takes_the_memory_that_was_planned(store):
    result = harness_json("rehearse", "model.layers=1")
    assert_is_a_rehearsal(result)
    assert (result["config"]["hardware"]["name"], result["config"]["train"]["compile"]) == ("h100", True)
    planned = allocator_peak_bytes(spec("hardware=h100 model.layers=1"))
    assert result["metrics"]["peak_memory_bytes"] == pytest.approx(planned, rel=0.1)
    shown = run([*HARNESS, "show", "latest"]).stdout
    assert "(rehearsed)" in shown and "not shown" in shown and "tokens/s" not in shown
    assert [path.name for path in (store / result["id"]).glob("*.csv")] == []


def test_two_micro_batches_give_the_counts_and_the_peak_of_a_whole_run(store):
    job = ["model=tiny_moe", "precision=fp8cs", "train.compile=false", "train.global_batch=24", "train.steps=4"]
    rehearsed = harness_json("rehearse", *job)
    assert rehearsed["method"]["rehearsal"]["micro_batches"] == 2

    done = run([*HARNESS, "run", *job, "profile.memory=true", "--json"], env=environment("h100"))
    whole = json.loads(done.stdout)
    assert "alloc" in snapshot_actions(store, whole)
    assert_is_a_rehearsal(whole)
    assert "tokens/s" not in done.stderr + (store / whole["id"] / "run.log").read_text()
    assert [path.name for path in (store / whole["id"]).glob("*.csv")] == []
    ours, theirs = rehearsed["metrics"], whole["metrics"]
    assert ours["quantized_gemms"] == theirs["quantized_gemms"]
    assert ours["launches_per_step"] == pytest.approx(theirs["launches_per_step"], abs=3)  # the loop reads the loss
    assert ours["peak_memory_bytes"] == pytest.approx(theirs["peak_memory_bytes"], rel=0.01)


def snapshot_actions(store, result):
    (name,) = result["method"]["profile"]["memory_files"]
    snapshot = pickle.loads((store / result["id"] / name).read_bytes())
    assert snapshot["segments"]
    return {event["action"] for event in snapshot["device_traces"][0]}


def test_a_job_that_runs_out_of_memory_exits_1_and_does_not_fit(store):
    result = harness_json("rehearse", "train.compile=false", "train.micro_batch=8", "profile.memory=true", status=1)
    assert {"alloc", "oom"} <= snapshot_actions(store, result)
    assert (result["status"], result["metrics"]["fits"], result["metrics"]["peak_memory_bytes"]) == ("oom", False, None)
    assert "Try train.micro_batch=1 (now 8)" in result["error"] and "CUDA out of memory" in result["error"]


@pytest.mark.parametrize(
    "job",
    [
        "workload=goodput model=llama31_8b model.layers=2 gpus=16 precision=fp8cs",
        "workload=inference model=llama31_70b model.layers=2 gpus=8 infer.concurrency=4",
    ],
    ids=["goodput", "inference"],
)
def test_one_rank_stands_for_a_job_of_many(job):
    result = harness_json("rehearse", *job.split(), "train.compile=false", "rehearse.ranks=[5]")
    assert_is_a_rehearsal(result)
    assert [rank["rank"] for rank in result["method"]["rehearsal"]["ranks"]] == [5]
    planned = allocator_peak_bytes(spec(f"hardware=h100 train.compile=false {job}"))
    assert result["metrics"]["peak_memory_bytes"] == pytest.approx(planned, rel=0.2)


def test_each_rank_reports_for_itself_and_a_librarys_refusal_is_passed_on():
    job = ["backend=megatron", "model=tiny", "gpus=8", "parallel.pp=2", "train.attention=flash"]
    result = harness_json("rehearse", *job, "env.TORCHDYNAMO_DISABLE=1", status=1)  # flash-attn is not installed
    ranks = result["method"]["rehearsal"]["ranks"]
    assert [(rank["rank"], rank["stage"], rank["status"]) for rank in ranks] == [(0, 0, "failed"), (4, 1, "failed")]
    assert "train.attention=auto" in result["error"] and result["metrics"]["fits"] is None


def test_qwen3_next_on_hopper_is_refused_before_fla_would_refuse_this_triton():
    assert "pip install tilelang" in run([*HARNESS, "rehearse", "model=tiny_next"], status=2).stderr
