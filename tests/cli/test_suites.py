"""Suites: how they are sized, planned and remembered. tests/launch/test_real_slurm.py submits one."""

import dataclasses
import json
import re

import pytest

import harness
from harness.api.jobs import checked_jobs
from harness.api.suites import begin_round
from harness.config.catalog import Catalog
from harness.config.suite import read_suite
from harness.explorer.shipped import recipes
from harness.results.record import Result
from harness.results.store import Store

OWN = """
overrides: [device=cpu, train.steps=3, train.seq_len=16]
jobs:
  - {name: dense, overrides: [model=tiny]}
  - {name: wrong, overrides: [model=tiny, train.warmup=9]}
  - {name: wide, overrides: [model=tiny, gpus=4]}
"""


@pytest.fixture
def own(tmp_path):
    def write(text=OWN, encoding="utf-8"):
        (tmp_path / "conf/suite").mkdir(parents=True, exist_ok=True)
        (tmp_path / "conf/suite/own.yaml").write_bytes(text.encode(encoding))
        return ["suite=own", "--config-dir", tmp_path / "conf"]

    return write


def answer(cli, *words, status=0):
    return json.loads(cli(*words, "--json", status=status).out)


def verdicts(cli, *words, status):
    return {row["name"]: row["verdict"] for row in answer(cli, "report", *words, status=status)}


def test_the_shipped_suites_hold_nvidias_workloads_and_the_core_recipes():
    def work(name):
        grown = [entry for entry in read_suite(Catalog(), name).entries if entry.recipes and entry.gpus == "max"]
        specs = [[recipes()[recipe] for recipe in entry.recipes] for entry in grown]
        kinds = [{(spec.model.name, spec.precision.name, spec.hardware.name) for spec in each} for each in specs]
        return sorted(f"{model} {precision}" for ((model, precision, hardware),) in kinds if hardware == name)

    assert work("h100") == [  # NVIDIA/exemplar-performance @e249aa3
        "gpt_oss_120b bf16", "llama31_70b bf16", "llama31_70b fp8cs", "nemotronh_56b fp8cs", "qwen3_235b_a22b bf16",
    ]  # fmt: skip
    assert len(set(work("gb300"))) == 14
    core = {recipe for entry in read_suite(Catalog(), "qwen3_gb300").entries for recipe in entry.recipes}
    assert len(core) == 16 and all(re.match("qwen3.*_gb300_", name) and name in recipes() for name in core)


def test_a_plan_sizes_each_job_and_prices_the_whole(cli):
    words = ["plan", "suite=h100", "suite.max_gpus=140", "budget.usd_per_gpu_hour=2", "train.steps=40"]
    out, err = cli(*words, "--json")
    plans = {plan["config"]["suite_job"]: plan for plan in json.loads(out)}
    sizes = {name: plan["config"]["gpus"] for name, plan in plans.items()}
    assert list(sizes.values()) == [8, 16, 136, 8, 8, 16, 128, 128, 128, 128]
    assert "left out qwen3_235b_a22b_bf16: it needs 256 GPUs, and suite.max_gpus is 140" in err
    llama, fabric = plans["llama3_70b_fp8cs"], plans["fabric"]["metrics"]
    assert llama["config"]["train"]["global_batch"] == 2 * recipes()[llama["config"]["recipe"]].train.global_batch
    hours = (5 + 40 * llama["metrics"]["step_time_s"] / 60) * 128 / 60
    assert (llama["metrics"]["gpu_hours"], llama["metrics"]["run_cost_usd"]) == pytest.approx((hours, 2 * hours))
    assert (fabric["gpu_hours"], fabric["gpu_hours_at_limit"], fabric["run_cost_usd_at_limit"]) == (None, 68, 136)
    assert all(plan["basis"] == "projected" and plan["metrics"].get("fits", True) for plan in plans.values())


@pytest.mark.slow
def test_each_job_for_gb300_is_valid_on_512_gpus_and_fits(cli):
    shown = cli("plan", "suite=gb300").out
    assert "18 to run, 0 refused, 0 left out" in shown and "does not fit" not in shown
    hours = [
        float(line.split()[6].replace(",", "")) for line in shown.splitlines() if " fits " in line or " tight " in line
    ]
    assert float(re.search(r"expected +([\d,.]+) GPU-hours", shown)[1].replace(",", "")) == pytest.approx(
        sum(hours), abs=1
    )


def test_a_node_runs_the_precisions_that_its_gpus_have(gpus):
    gpus(*["NVIDIA H100 80GB HBM3"] * 2)
    jobs = checked_jobs(["suite=node"], here=True, config_only=True)
    assert {job.title: job.spec.gpus for job in jobs if job.title != "serving"} == dict.fromkeys(
        ["system", "dense_bf16", "dense_fp8cs", "moe_bf16", "moe_fp8cs"], 2
    )
    assert [name for name, _ in jobs[0].suite.left_out] == ["dense_fp8mx", "dense_nvfp4", "moe_fp8mx", "moe_nvfp4"]


def test_an_override_goes_to_the_jobs_that_take_it(cli):
    configs = answer(cli, "run", "suite=smoke", "train.steps=4", "infer.requests=3", "label=a, b", "--cfg", "job")
    assert [config["workload"]["name"] for config in configs] == ["bench", *["pretrain"] * 3, "inference"]
    assert (configs[1]["train"]["steps"], configs[-1]["infer"]["requests"]) == (4, 3)
    assert {config["label"] for config in configs} == {"a, b"}


def test_both_schedulers_name_each_job_and_a_dry_run_keeps_nothing(cli, own, store):
    for scheduler in ("slurm", "k8s"):
        out, err = cli("submit", scheduler, *own(), "--dry-run", "--json", status=2)
        names = [
            re.search(r"harness-[a-z]+", job.get("script") or job["manifests"][0]["metadata"]["name"])[0]
            for job in json.loads(out)
        ]
        assert names == ["harness-dense", "harness-wide"] and "error: wrong: train.warmup=9" in err
    assert not store.exists()


def test_a_suite_that_no_scheduler_took_leaves_no_record(cli, own, store, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "sbatch is not on PATH" in cli("submit", "slurm", *own(), status=2).err
    assert not list(store.glob("**/*.json"))


def test_a_run_is_remembered_through_another_round_a_new_label_and_a_removal(cli, own):
    words = [*own("\ufeff" + OWN.replace("\n", "\r\n")), "suite.max_gpus=2", "label=night"]
    first, refused = answer(cli, "run", *words, status=1)
    assert (first["status"], first["config"]["suite"], refused["status"]) == ("ok", "own", "failed")
    assert verdicts(cli, status=3) == {"dense": "not_comparable", "wrong": "fail"}
    assert "left out own, wide: it needs 4 GPUs" in cli("report", status=3).out
    assert answer(cli, "rerun", first["id"], "--cfg", "job")["suite"] is None

    jobs = checked_jobs(["suite=own", "suite.max_gpus=2", "label=night"], here=False, config_dir=words[2])
    begin_round(jobs, Store())  # as a second night does, before it is killed
    assert verdicts(cli, "label=night", status=3) == {"dense": "not_run", "wrong": "not_run"}
    assert verdicts(cli, first["id"], status=0) == {"dense": "not_comparable"}
    cli("label", "label=night", "--to", "kept")
    assert set(verdicts(cli, "label=kept", status=3).values()) == {"not_run"}
    cli("report", "label=night", status=2)
    cli("rm", "suite=own", "--yes")
    assert "no runs" in cli("report", status=2).err


def test_each_job_has_its_own_price_and_the_time_limit_that_was_typed(cli, own):
    jobs = (f"{{name: j{n}, overrides: [hardware=h100, gpus={n}, budget.usd_per_gpu_hour={n}]}}" for n in (1, 8))
    plans = answer(cli, "plan", *own(f"jobs: [{', '.join(jobs)}]"), "cluster.time_limit_min=600")
    assert [plan["metrics"]["run_cost_usd_at_limit"] for plan in plans] == [10, 640]


def test_only_what_changes_the_job_sends_a_finished_one_again(cli, own):
    suite = own("jobs: [{name: one, overrides: [hardware=h100]}, {name: all, overrides: [hardware=h100], gpus: max}]")
    jobs = checked_jobs(["suite=own", "suite.max_gpus=8"], here=False, config_dir=suite[2], submitting=True)
    begin_round(jobs, Store())
    for job, flags in zip(jobs, ([], ["mixed_gpus"]), strict=True):
        result = dataclasses.replace(Result.begin(job.config), flags=flags)
        Store().create(result.id).publish(result)

    def sent(*words):
        return [job["config"]["suite_job"] for job in answer(cli, "submit", "slurm", *suite, "--dry-run", *words)]

    assert sent("suite.max_gpus=8") == ["all"]
    cli("rm", "flags=mixed_gpus", "--yes")
    Store().create("all").publish(dataclasses.replace(Result.begin(jobs[1].config), id="all"))
    assert sent("suite.max_gpus=16") == ["all"] and sent("suite.max_gpus=8", "--again") == ["one", "all"]
    out, err = cli("submit", "slurm", *suite, "suite.max_gpus=8", "env.NCCL_DEBUG=INFO", "--dry-run")
    assert not out and "with another env.NCCL_DEBUG" in err
    assert "another label" in cli("submit", "slurm", *suite, "cluster.partition=b", "--dry-run", status=2).err

    begin_round(
        checked_jobs(["suite=own", "suite.max_gpus=4"], here=False, config_dir=suite[2], submitting=True), Store()
    )
    assert verdicts(cli, status=3) == {"all": "not_run"}


def test_a_damaged_record_stops_the_report(cli, own, store):
    begin_round(checked_jobs(["suite=own"], here=False, config_dir=own()[2]), Store())
    Store().create("other").publish(Result(id="other", workload="bench", started_at="", config={}))
    (record,) = store.glob(".suites/*.json")
    record.write_text(record.read_text()[:-9])
    assert "cannot read the suite record" in cli("report", status=2).err


@pytest.mark.parametrize(
    ("text", "words", "said"),
    [
        (OWN, ["suite=gb30"], "Did you mean gb300?"),
        (OWN, ["suite.max_gpus=0"], "one whole number above 0"),
        (OWN, ["suite.max_gpus=8,16", "-m"], "one whole number above 0"),
        (OWN, ["suite.size=8"], "suite.size cannot be set"),
        (OWN, ["gpus=8"], "Size it with suite.max_gpus"),
        (OWN, ["budget.usd=8"], "Size it with suite.max_gpus"),
        (OWN, ["precision=bf16"], "Write a suite of your own"),
        (OWN, ["seed=1,2", "-m"], "a suite is no sweep"),
        (OWN, ["train.step=1"], "Did you mean train.steps?"),
        (OWN, ["infer.requests=3"], "no job of suite own takes it"),
        ("overrides: [usecase=chat]\njobs: [{name: a}]", [], "usecase would do nothing"),
        ("jobs: []", [], "own.yaml: jobs must list at least one"),
        ("job: []", [], "Did you mean jobs?"),
        ("jobs: [{name: a}, {name: a}]", [], "two jobs are named a"),
        ("jobs: [{name: ../a}]", [], "job 1 needs a name"),
        ("jobs: [{name: a, overrides: model=tiny}]", [], "overrides takes a list of texts"),
        ("jobs: [{name: a, gpus: 8}]", [], "put gpus=N among its overrides"),
        ("jobs: [{name: a, recipes: [qwen3_30b]}]", [], "suite own, job a: unknown recipe"),
        ("jobs: [{name: a, overrides: [repeats=2, device=cpu]}]", [], "repeats does not go with a suite"),
        ("jobs: [{name: a, overrides: [gpus=4, device=cpu]}]", ["suite.max_gpus=2"], "has no job to run"),
        ("jobs:\n" + "".join(f"- name: j{n}\n" for n in range(201)), [], "more jobs than the limit of 200"),
    ],
    ids=lambda _: "",
)
def test_bad_input_is_refused_by_name(cli, own, text, words, said):
    assert said in cli("plan", *own(text), *words, status=2).err


def test_the_python_api_gives_a_list_or_says_how_to_get_one(own):
    folder = own("defaults: [smoke, _self_]\ndescription: Mine")[2]
    assert len(harness.plan("suite=own", sweep=True, config_dir=folder)) == 5
    with pytest.raises(harness.InputError, match="sweep=True"):
        harness.plan("suite=own", config_dir=own()[2])
    with pytest.raises(harness.InputError, match=r"Call harness\.sweep"):
        harness.run("suite=own", config_dir=folder)


def test_recipes_are_listed_with_their_reference_and_minutes(cli):
    filters = "llama3_8b", "hardware=h100", "gpus<=8", "workload=pretrain"
    listed = {each["recipe"]: each for each in answer(cli, "recipes", *filters)}
    fp8 = listed["llama3_8b_pretrain_8gpu_h100_fp8cs"]
    assert len(listed) == 2 and (fp8["model"], fp8["reference"]) == ("llama31_8b", 14_451)
    step_s = answer(cli, "plan", f"recipe={fp8['recipe']}")["metrics"]["step_time_s"]
    assert fp8["expected_minutes"] == pytest.approx(5 + 50 * step_s / 60)
    assert "25.11 on 8 GPUs, another layout" in cli("recipes", fp8["recipe"]).out
    assert not answer(cli, "recipes", "proxy", "reference>0")
