"""Ranks' reports in, a Result out."""

import json

import pytest

from harness.launch.ranks import Ending
from harness.measure.report import RankReport, Step
from harness.metrics.latency import Timing
from harness.results.record import Result
from harness.workloads.outcomes.goodput import GoodputOutcome
from harness.workloads.outcomes.inference import InferenceOutcome
from harness.workloads.outcomes.training import TrainingOutcome
from tests.support.made_up_ranks import HEALTHY
from tests.support.specs import spec

JOB = spec("hardware=h100 gpus=2 train.steps=12 train.warmup=2 train.global_batch=16")
FIRST_LOSS = 12.2
STEADY = [30.0, 2.0] + [1.5] * 10


def report(rank, times=STEADY, local_work_s=0.1, gpu="NVIDIA H100 80GB HBM3", missing=(), **readings):
    identity = {"rank": rank, "host": f"n{rank}", "gpu": gpu, "power_limit_w": 700, "default_power_limit_w": 700}
    values = HEALTHY | readings | dict.fromkeys(missing)
    return RankReport(identity, times, [local_work_s] * 10, values, dict.fromkeys(missing, "not supported"))


def finish(*ranks, loss=FIRST_LOSS):
    result = Result.begin(JOB.to_dict())
    steps = [Step(number + 1, time_s, loss, 1.0) for number, time_s in enumerate(ranks[0].step_times_s)]
    TrainingOutcome(JOB, list(ranks), steps=steps).complete(result, Ending())
    return result


def test_a_healthy_run_has_no_flag_and_adds_up():
    result = finish(report(0), report(1, energy_j=9600, power_w=640, peak_memory_bytes=9))
    assert (result.status, result.flags, result.missing) == ("ok", [], {})
    expected = {"step_time_s": 1.5, "warmup_s": 32, "energy_j": 18600, "power_w": 620, "peak_memory_bytes": 9}
    assert {name: result.metrics[name] for name in expected} == expected
    assert result.metrics["mfu"] == pytest.approx(16 * 8192 / 1.5 / 2 * 9_025_093_632 / 989e12)
    assert (result.method["flop_convention"], result.method["window_steps"]) == ("causal", [3, 12])


@pytest.mark.parametrize(
    ("second", "flag", "said"),
    [
        (report(1, times=[*STEADY[:-1], 3.0]), "unsteady", "vary"),
        (report(1, times=STEADY[:7] + [1.57] * 5), "unsteady", "drifts by +4.6%"),
        (report(1, local_work_s=0.13), "straggler", "rank 1 on n1 takes 1.30 times"),
        (report(1, throttle_reasons=["power_brake"]), "throttled", "rank 1 on n1: power_brake"),
        (report(1, other_processes=1), "shared_gpu", "1 other"),
        (report(1, energy_j=187.4, energy_sampled_j=326.9), "energy_mismatch", "187.4 J and sampled power 326.9 J"),
        (report(1, compiled_in_window=True), "recompiled", "inside the measured window"),
        (report(1, data_wait_s=1.0), "data_stall", "1.00 s"),
        (report(1, overflowed_steps=3), "buffer_overflow", "3 measured step"),
        (report(1, gpu="NVIDIA H200"), "mixed_gpus", "H200"),
    ],
)
def test_one_bad_rank_flags_the_run(second, flag, said):
    result = finish(report(0), second)
    assert result.flags == [flag]
    assert said in result.findings[flag]
    assert (result.metrics["mfu"] is None) == (flag == "mixed_gpus")


@pytest.mark.parametrize(("window", "wide"), [([1.5] * 5 + [3.0] * 5, True), ([1.5, 3.0] * 5, False)])
def test_an_interval_that_stretches_of_load_made_wide_is_explained(window, wide):
    result = finish(*(report(rank, times=STEADY[:2] + window) for rank in (0, 1)))
    low, high = result.metrics["tokens_per_s_ci95"]
    assert (high / low > 100, "10 steps count as 2 independent" in result.findings["unsteady"]) == (wide, wide)


def test_mfu_above_the_peak_is_flagged():
    assert "above_peak" in finish(*(report(rank, times=[0.5] * 12) for rank in (0, 1))).flags


def test_energy_is_null_if_any_rank_lacks_it():
    result = finish(report(0), report(1, missing=["energy_j"]))
    assert (result.metrics["energy_j"], result.metrics["tokens_per_joule"]) == (None, None)
    assert result.missing["energy_j"] == "rank 1: not supported"


def test_a_loss_that_is_not_finite_fails_the_run_and_leaves_no_speed():
    result = finish(report(0), report(1), loss=float("nan"))
    assert (result.status, result.metrics["tokens_per_s"], result.metrics["losses"][0]) == ("failed", None, None)


def finish_goodput(folder, *ranks, warmup=2, **step):
    job = spec(f"workload=goodput hardware=h100 gpus=2 train.steps=12 train.warmup={warmup} train.global_batch=16")
    step = {"time_s": 1.5, "loss": FIRST_LOSS, "grad_norm": 1, "compile_s": 0, "wait_s": 0, "saving": False} | step
    events = [{"kind": "attempt"}, {"kind": "ready"}, {"kind": "restored", "step": 0, "skipped": [], "afresh": []}]
    events += [*({"kind": "step", "step": number} | step for number in range(1, 13)), {"kind": "finished"}]
    (folder / "events").mkdir()
    lines = (json.dumps(event | {"at": at * step["time_s"]}) + "\n" for at, event in enumerate(events))
    (folder / "events/rank0.jsonl").write_text("".join(lines))
    (folder / "report.json").write_text(json.dumps({"kind": "report", "ranks": list(map(vars, ranks)), "method": {}}))
    GoodputOutcome(job, run_folder=folder).complete(result := Result.begin(job.to_dict()), Ending())
    return result


@pytest.mark.parametrize(
    ("step", "flags"),
    [
        ({}, []),
        ({"warmup": 0}, []),
        ({"time_s": 0.5}, ["above_peak"]),
        ({"wait_s": 0.5}, ["data_stall"]),
        ({"overflowed": True}, ["buffer_overflow"]),
        ({"compile_s": 0.1}, ["few_steps"]),
    ],
)
def test_goodput_is_audited_as_pretraining_is(tmp_path, step, flags):
    assert finish_goodput(tmp_path, report(0), report(1), **step).flags == flags


def test_goodput_keeps_the_quantization_error_and_has_no_mfu_on_mixed_gpus(tmp_path):
    result = finish_goodput(tmp_path, report(0, quantization_snr_db=31), report(1, gpu="NVIDIA H200"))
    assert (result.metrics["quantization_snr_db"], result.metrics["mfu"], result.flags) == (31, None, ["mixed_gpus"])


def test_inference_on_mixed_gpus_has_no_share_of_the_peak_bandwidth():
    job = spec("workload=inference hardware=h100 gpus=2 parallel.tp=2")
    decode = dict.fromkeys(("steps", "time_s", "rows", "positions", "experts"), 1)
    ranks = [report(rank, gpu=gpu, decode=decode, warmup_s=1) for rank, gpu in enumerate(("H100", "H200"))]
    InferenceOutcome(job, ranks=ranks).complete(result := Result.begin(job.to_dict()), Ending())
    assert result.metrics["decode_gb_per_s"] and "H200" in result.missing["memory_bandwidth_share"]


@pytest.mark.parametrize(("finished", "stop_signal"), [(2, "SIGTERM"), (6, None)])
def test_interrupted_inference_is_partial(finished, stop_signal):
    job = spec("workload=inference hardware=h100 infer.requests=6")
    timings = [Timing(0.0, 2, chunks_s=[1.0, 2.0], input_tokens=8, output_tokens=2)] * finished
    outcome = InferenceOutcome(job, ranks=[report(0, decode={}, warmup_s=1)], timings=timings)
    outcome.complete(result := Result.begin(job.to_dict()), Ending(stop_signal=stop_signal))
    assert ("2 of 6 requests" in result.findings.get("partial", "")) == bool(stop_signal)


@pytest.mark.parametrize(("kernel", "flags"), [("torch", ["plain_delta_rule", "plain_scan"]), ("fla", [])])
def test_slow_recurrent_kernels_are_flagged_on_a_gpu(kernel, flags):
    outcome = TrainingOutcome(JOB, method={"delta_rule_kernel": kernel, "mamba_kernel": kernel})
    outcome.complete(result := Result.begin(JOB.to_dict()), Ending())
    assert result.flags == flags
