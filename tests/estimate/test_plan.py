import dataclasses
import json

import pytest

from harness.cli.main import main
from harness.config.budget import with_counts
from harness.config.errors import InputError
from harness.config.published import inference_rows
from harness.config.validate import validate
from harness.estimate.cost import bill
from harness.estimate.plan import plan_metrics
from harness.estimate.ranking import contenders
from harness.estimate.roofline import serving_bounds
from harness.estimate.scaling import larger_jobs
from harness.estimate.serving import max_concurrency
from harness.estimate.throughput import fitted
from harness.metrics.readings import Missing
from harness.results.plan_sweep import standings
from harness.results.store import Store
from tests.support.specs import result, spec

LARGE = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"
SMALL = "model=llama31_8b hardware=h100 gpus=8"


@pytest.fixture
def plan(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(words, status=0):
        assert main(["plan", *words.split()]) == status
        return "".join(capsys.readouterr())

    return call


def budgeted(overrides, **budget):
    return dataclasses.replace(spec(overrides), budget=dataclasses.replace(spec(overrides).budget, **budget))


def test_counts_are_read_as_people_write_them():
    def read(text):
        return with_counts({"tokens": text, "max_batch_tokens": None}, serves=False)["tokens"]

    assert {read(text) for text in ("15T", "15t", "15e12", "15000B", "15000000000000.0", "1.5e+13")} == {15 * 10**12}
    for text in ("0", "-1T", "15X", "nan", "inf", "1e999", ""):
        with pytest.raises(InputError, match="such as 15T"):
            read(text)


def test_the_bill_matches_a_worked_example():
    assert bill(15e12, 369.059, 256, 4.20, 500) == pytest.approx((1837.6, 11.29e6, 47.42e6, 5645), rel=1e-3)
    assert bill(15e12, 369.059, 256, goodput=0.5)[1:] == (pytest.approx(22.58e6, rel=1e-3), None, None)


def test_a_plan_prints_memory_throughput_days_and_cost(plan):
    text = plan(f"{LARGE} budget.tokens=15T")
    for said in ("GiB: fits", "projected, error band", "days, after failures", "indicative", "TDP", "99,840"):
        assert said in text


def test_days_and_cost_follow_from_the_rate_and_failures_add_to_them():
    metrics = plan_metrics(budgeted(LARGE, tokens=15 * 10**12), usd_per_gpu_hour=5)
    days = 15e12 / metrics["tokens_per_s"] / 86400
    assert (metrics["days_to_train"], metrics["cost_usd"]) == pytest.approx((days, days * 24 * 256 * 5))
    assert metrics["energy_mwh"] == pytest.approx(days * 24 * 256 * 1400 / 1e6)
    assert metrics["days_to_train_after_failures"] == pytest.approx(days / metrics["expected_goodput"])
    assert sum(metrics["step_parts_s"].values()) == pytest.approx(metrics["step_time_s"])
    costs = [row["cost_usd_after_failures"] for row in metrics["scaling"]]
    assert costs == sorted(costs) and metrics["scaling"][-1]["global_batch"] == 8192 * 390


def test_larger_jobs_are_valid_and_stop_where_the_batch_runs_out():
    capped = list(larger_jobs(budgeted(LARGE, max_batch_tokens=2**26)))
    assert [(job.gpus, job.tokens_per_step) for job in capped] == [(1024, 2**26), (4096, 2**26)]
    for job in (*capped, *larger_jobs(spec(SMALL))):
        validate(job)


def test_what_is_unknown_is_missing():
    on_cpu = plan_metrics(budgeted("", tokens=10**9), usd_per_gpu_hour=1)
    assert all("CPU" in on_cpu[name].reason for name in ("tokens_per_s_per_gpu", "days_to_train", "cost_usd"))
    assert "budget.tokens" in plan_metrics(spec(SMALL))["days_to_train"].reason
    failing = plan_metrics(budgeted(SMALL, tokens=10**9, gpu_hours_between_failures=0.001))
    assert isinstance(failing["cost_usd"], Missing) and isinstance(failing["days_to_train_after_failures"], Missing)


def test_no_published_server_beats_the_roofline():
    for row in inference_rows():
        job = spec(f"workload=inference model={row['model']} hardware={row['hardware']} precision=fp8")
        lengths = {"input_len": int(row["isl"]), "output_len": int(row["osl"]), "kv_cache": "fp8"}
        job = dataclasses.replace(job, infer=dataclasses.replace(job.infer, **lengths))
        most = max_concurrency(job)
        job = dataclasses.replace(job, infer=dataclasses.replace(job.infer, concurrency=most, requests=most))
        assert 0.2 < float(row["output_tokens_per_s"]) / serving_bounds(job)["output_tokens_per_s_bound"] < 1


def test_calibrate_takes_steady_gpu_runs_and_the_costs_of_failures(plan):
    assert "no steady pretrain run" in plan(f"{SMALL} --calibrate", status=2)
    step_s = 1.3 * plan_metrics(spec(SMALL))["step_time_s"]
    good, goodput = result(SMALL, step_time_s=step_s), result(SMALL, save_cost_s=4.0, recovery_cost_s=90.0)
    for run in (good, goodput, result(SMALL, flags=["unsteady"], step_time_s=99.0)):
        Store().create(run.id).publish(run)
    document = json.loads(plan(f"{SMALL} budget.tokens=1e12 budget.recovery_cost_s=50 --calibrate --json"))
    assert document["method"]["calibration"]["runs"] == [good.id]
    assert document["metrics"]["step_time_s"] == pytest.approx(step_s, rel=0.03)
    budget = document["config"]["budget"]
    assert (budget["tokens"], budget["save_cost_s"], budget["recovery_cost_s"]) == (10**12, 4, 50)


def test_a_searched_sweep_shows_each_points_best_layout_and_keeps_the_refused(plan):
    words = "-m model=llama31_70b hardware=h100 gpus=16 precision=bf16,nvfp4 budget.tokens=1T --search --limit 1"
    best, refused = json.loads(plan(f"{words} --json", status=2).splitlines()[0])
    assert (refused["status"], refused["metrics"]) == ("failed", {}) and "no nvfp4 kernel" in refused["error"]
    layout, lines = best["metrics"]["layouts"][0], plan(words, status=2).splitlines()
    days = round(layout["days_to_train_after_failures"])
    assert days != round(best["metrics"]["days_to_train_after_failures"]) and len(lines) < 20
    first, second = (next(line for line in lines if line.startswith(name)) for name in ("bf16", "nvfp4"))
    assert first.split()[4:6] == [f"{2 * fitted()['band']:.0%}", f"{days}"] and first.endswith(
        " ".join(layout["overrides"])
    )
    assert f"refused: {refused['error']}" in second


def test_a_search_replaces_a_layout_that_does_not_divide_the_gpus_or_the_batch(plan):
    resized = "recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx gpus=12"
    assert "needs a multiple of 8 GPUs" in plan(resized, status=2)
    document = json.loads(plan(f"{resized} --search --limit 1 --json"))
    assert "ep=8" in document["method"]["layout_replaced"] and document["metrics"]["fits"]
    again = json.loads(plan(f"{resized} {' '.join(document['metrics']['layouts'][0]['overrides'])} --json"))
    assert again["config"] == document["config"] and again["config"]["gpus"] == 12
    assert "layout replaced" in plan(f"{SMALL} train.global_batch=4 --search --limit 1")
    assert "no valid layout of 2 GPUs fits" in plan(f"{LARGE} gpus=2 --search", status=2)


def test_a_precision_that_only_dense_rows_have_is_an_extrapolation_and_wins_nothing(plan):
    text = plan(f"-m {LARGE} precision=fp8mx,nvfp4")
    assert (
        "nvfp4: no fitted MoE row is wholly in nvfp4" in text and "no winner: the error bands rule out none of" in text
    )
    assert plan_metrics(spec("recipe=llama3_70b_pretrain_64gpu_gb300_nvfp4"))["extrapolations"] == []


def test_a_point_wins_only_if_it_fits_and_its_band_is_clear_of_all_that_do_its_work():
    def point(low, high, overrides=SMALL, verdict="fits"):
        band = [low, high] if low else None
        return result(overrides, tokens_per_s_per_gpu=high, tokens_per_s_per_gpu_band=band, memory_verdict=verdict)

    def leaders(*plans):
        return [standing.contenders for standing in standings(plans)]

    assert leaders(point(7, 13), point(14, 26), point(70, 130, verdict="does not fit")) == [[1]]
    assert leaders(point(7, 13), point(12, 22), point(1, 2)) == leaders(point(None, 1), point(14, 26)) == [[0, 1]]
    assert leaders(point(7, 13), point(70, 130, "")) == []
    costs = [{"cost_usd_after_failures_band": band} for band in ([5, 9], [1, 4])]
    assert contenders(costs, "cost_usd_after_failures") == [1]


@pytest.mark.parametrize(
    ("setting", "missed", "met"),
    [("tpot_limit_ms", 4.4, 4.6), ("ttft_limit_ms", 4.4, 4.6), ("e2e_limit_ms", 560, 590), ("rate", 20, 1)],
)
def test_a_limit_that_the_bound_rules_out_is_named(setting, missed, met):
    job = spec("workload=inference model=llama31_8b hardware=h100")  # 15.0 GB at 3,350 GB/s take 4.5 ms a token

    def out_of_reach(value):
        infer = dataclasses.replace(job.infer, **{setting: value})
        return plan_metrics(dataclasses.replace(job, infer=infer))["limits_out_of_reach"]

    assert [said.split()[0] for said in out_of_reach(missed)] == [f"infer.{setting}={missed}"]
    assert out_of_reach(met) == []


def test_a_steps_gemms_are_called_so_on_the_terminal_and_keep_their_key_in_json(plan):
    assert "\n    GEMMs " in plan(SMALL) and "products" in plan_metrics(spec(SMALL))["step_parts_s"]
