"""`plan` with budget.usd and budget.days, as a user meets it."""

import json

import pytest

import harness
from harness.config.compose import compose_jobs, compose_spec
from harness.results.record import Result
from harness.results.work import job_of, work_of
from tests.support.specs import refusal, result, spec

WORK = ("model=llama31_8b", "budget.tokens=1T")
ON_H100 = (*WORK, "hardware=h100", "precision=bf16")
USD, DAYS = "cost_usd_after_failures", "days_to_train_after_failures"


def test_everything_left_open_is_searched_and_each_rows_overrides_give_its_job():
    asked = (*WORK, "budget.usd=250k", "budget.days=10")
    plan = harness.plan(*asked, limit=2)
    rows = plan.metrics["budget_jobs"]
    ranked = [row[USD] for row in rows if row["role"] in ("cheapest", "runner-up")]
    assert plan.metrics["within_budget"] and plan.metrics[USD] == ranked[0] and ranked == sorted(ranked)
    assert compose_spec([*asked, *rows[0]["overrides"]]).to_dict() == plan.config
    assert "a100" in plan.method["budget_search"]["left_out"] and len({row["hardware"] for row in rows}) > 1
    for row in rows:
        alone = harness.plan(*WORK, *row["overrides"])
        assert alone.metrics["fits"] and alone.method["price"] == row["price"]
        assert alone.metrics[USD] == row[USD] <= 250_000 and alone.metrics[DAYS] == row[DAYS] <= 10


@pytest.mark.parametrize(
    "fixed",
    [
        "gpus=40 train.global_batch=120 train.recompute=full",
        "backend=megatron parallel.tp=4 parallel.pp=2 train.micro_batch=3",
        "backend=te parallel.replicas=2 provider=Lambda",
    ],
)
def test_what_is_typed_is_kept(fixed):
    asked = (*ON_H100, *fixed.split(), "budget.days=90")
    plan = harness.plan(*asked, limit=2)
    assert plan.metrics["within_budget"]
    for row in plan.metrics["budget_jobs"]:
        job = Result.begin(compose_spec([*asked, *row["overrides"]]).to_dict())
        assert all(str(job.setting(word.split("=")[0])) == word.split("=")[1] for word in fixed.split())


def test_a_recipe_keeps_its_hardware_and_precision():
    asked = ("recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx", "budget.tokens=1T", "budget.days=10")
    plan = harness.plan(*asked, limit=1)
    assert (plan.setting("hardware"), plan.setting("precision")) == ("gb300", "fp8mx") and plan.setting("gpus") > 8
    assert compose_spec([*asked, *plan.metrics["budget_jobs"][0]["overrides"]]).to_dict() == plan.config


def test_the_nearest_job_says_what_it_would_take(cli):
    asked = (*ON_H100, "backend=te", "budget.usd=50k", "budget.days=10")
    printed = cli("plan", *asked).out
    assert "No job is within $50,000 and 10 days (projected" in printed and "% more budget.usd" in printed
    assert "cheapest job" not in printed and "price of h100" in printed and "indicative" in printed
    metrics = json.loads(cli("plan", *asked, "--json").out)["metrics"]
    assert metrics["within_budget"] is False and metrics["budget_jobs"][0]["role"] == "nearest"
    enough = harness.plan(*ON_H100, "backend=te", f"budget.usd={metrics[USD]!r}", f"budget.days={metrics[DAYS]!r}")
    assert enough.metrics["within_budget"] and enough.metrics[USD] == metrics[USD]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("hardware=h100 provider=nobody", "no price from nobody"),
        ("hardware=h100 precision=fp32", "fp32 has no projection"),
        ("device=cpu", "a CPU has no projection"),
        ("hardware=h100 gpus=1", "no layout on gpus=1"),
    ],
)
def test_a_job_with_no_price_rate_or_room_is_never_within_the_budget(words, why):
    plan = harness.plan(*WORK, "budget.days=1e6", *words.split())
    assert plan.metrics["within_budget"] is None and plan.metrics["budget_jobs"] == []
    assert why in plan.missing["within_budget"]


def test_a_sweep_marks_the_cheapest_point_for_each_limit(cli):
    asked = ("plan", "-m", *WORK, "precision=bf16", "gpus=8", "backend=te", "--limit", 1)
    plans = json.loads(cli(*asked, "hardware=h100,b200", "budget.usd=1k,1M", "--json").out)
    within = [plan for plan in plans if plan["metrics"]["within_budget"]]
    marked = [plan for plan in plans if plan["metrics"]["cheapest_of_sweep"]]
    assert len(within) == 2 and marked == [min(within, key=lambda plan: plan["metrics"][USD])]
    printed = cli(
        *asked, "hardware=h100,a100_pcie", "hardware.link_gb_per_s=64", "hardware.gpus_per_node=8", "budget.days=300"
    ).out
    assert printed.count("The cheapest job within 300 days") == 1 and "no price is known" in printed


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("budget.tokens=1T", "needs the model"),
        ("model=llama31_8b", "needs the tokens"),
        ("model=llama31_8b usecase=chat", "is for training"),
        ("model=llama31_8b budget.tokens=1T budget.usd_per_gpu_hour=2", "one kind of GPU"),
        ("model=llama31_8b budget.tokens=1T provider=nobody", "no price from nobody"),
        ("model=llama31_8b budget.tokens=1T parallel.tp=7 backend=megatron hardware=h100", "tp=7 does not divide"),
    ],
)
def test_a_question_with_no_answer_is_refused(cli, words, said):
    assert said in cli("plan", "budget.usd=1M", *words.split(), status=2).err


@pytest.mark.parametrize("typed", ["2.5M", "2500000", "$2500k", "'2,500,000'"])
def test_dollars_read_as_people_type_them(typed):
    assert spec(f"budget.tokens=1T budget.usd={typed}").budget.usd == 2_500_000


@pytest.mark.parametrize("name", ["usd", "days"])
@pytest.mark.parametrize("typed", ["0", "-5", "nan", "lots"])
def test_nonsense_gets_a_short_error(name, typed):
    message = refusal("budget.tokens=1T", f"budget.{name}={typed}")
    assert f"budget.{name}" in message and len(message) < 130


def test_limits_are_no_part_of_the_job_and_may_be_absent_from_a_stored_one():
    plain, limited = result("budget.tokens=1T"), result("budget.tokens=1T budget.usd=99.5 budget.days=2")
    assert (job_of(plain), work_of(plain)) == (job_of(limited), work_of(limited))
    stored = json.loads(json.dumps(plain.to_dict()))
    del stored["config"]["budget"]["usd"], stored["config"]["budget"]["days"]
    assert Result.from_dict(stored).config == plain.config
    for before, after in ((stored["config"], plain), (limited.config, limited)):
        assert compose_jobs([], here=False, base=before)[0].config == after.config
