import dataclasses
import json
import os
import subprocess
import sys

import pytest
from published_jobs import release

from harness.cli.describe import print_result
from harness.config.catalog import Catalog
from harness.config.published import training_rows
from harness.results.compare import compare
from harness.results.published import attach_published, published_rows
from harness.results.record import Result
from harness.results.reference import find_published
from tests.support.programs import ROOT
from tests.support.specs import spec

LARGE = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"


def judged(job, rate, **fields):
    made = dataclasses.replace(Result.begin(job.to_dict()), metrics={"tokens_per_s_per_gpu": rate}, **fields)
    attach_published(job, made)
    return made


@pytest.mark.parametrize(("rate", "verdict"), [(8376, "pass"), (8375, "fail")])
def test_the_bar_is_95_percent(rate, verdict):
    published = judged(spec(LARGE), rate).method["published"]
    assert (published["tokens_per_s_per_gpu"], published["version"]) == (8816, "26.08")
    assert (published["verdict"], published["differences"]) == (verdict, {})


def test_the_summary_gives_the_share_the_source_and_what_differs(capsys):
    job = spec(LARGE)
    job = dataclasses.replace(job, gpus=512, megatron={**job.megatron, "fp8_dot_product_attention": False})
    print_result(judged(job, 7106))
    shown = capsys.readouterr().out
    for part in ("80.6%: fail at 95%", "performance-summary.md", "gpus: 512 here, 256", "attention: False here, True"):
        assert part in shown


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (LARGE, ["learning rate"]),
        (f"{LARGE} train.steps=500", ["learning rate", "garbage collector"]),
        ("recipe=llama3_70b_pretrain_64gpu_h100_bf16", ["NeMo dgxc v25.04", "learning rate", "tensor-parallel"]),
        ("recipe=llama3_70b_pretrain_64gpu_gb300_fp8cs", ["Megatron-Bridge 26.04.01", "learning rate", "FSDP"]),
    ],
)
def test_what_no_setting_shows_is_listed_as_a_departure(capsys, overrides, said):
    result = judged(spec(overrides), 1000)
    assert all(part in line for part, line in zip(said, result.method["published"]["departures"], strict=True))
    print_result(result)
    assert capsys.readouterr().out.count("departs from it") == len(said)


def test_a_router_left_at_the_backends_default_is_a_difference():
    differences = judged(spec(f"{LARGE} megatron.moe_router_dtype=null"), 9000).method["published"]["differences"]
    assert differences == {"megatron.moe_router_dtype": [None, "fp32"]}


@pytest.mark.parametrize("fields", [{"status": "failed"}, {"status": "interrupted"}, {"flags": ["proxy"]}])
def test_only_the_real_thing_is_judged(fields):
    assert "published" not in judged(spec(LARGE), 9000, **fields).method


def test_another_layout_gets_the_newest_figure_for_the_work_and_says_so(capsys):
    job = spec(LARGE)
    result = judged(dataclasses.replace(job, parallel=dataclasses.replace(job.parallel, ep=16)), 9000)
    assert (result.method["published"]["tokens_per_s_per_gpu"], result.method["published"]["verdict"]) == (8816, "pass")
    print_result(result)
    assert "another layout: pp=4 vp=12 ep=16 here, pp=4 vp=12 ep=32 there" in capsys.readouterr().out


def test_another_sequence_length_is_not_judged():
    job = spec(LARGE)
    assert not judged(dataclasses.replace(job, train=dataclasses.replace(job.train, seq_len=2048)), 9000).method


def test_a_row_without_the_mtp_layer_is_other_work():
    row = find_published("published-deepseek_v3-fp8mx-256xgb300-megatron_bridge-25.11")
    ours = judged(spec("recipe=deepseek_v3_pretrain_256gpu_gb300_fp8mx"), 6000)
    assert row.metrics["flops_per_token"] == 249_812_054_016
    assert compare(row, ours).other_work == "model.mtp_layers"
    assert ours.method["published"]["tokens_per_s_per_gpu"] == 6288


@pytest.mark.slow
def test_every_recipe_that_has_a_row_is_tied_to_the_newest():
    rows = [row for row in training_rows() if row["framework"] in ("Megatron-Bridge", "NeMo")]
    rows = [row for row in rows if not (row["model_changes"] or row["layout_flag"] or "drops tokens" in row["notes"])]
    for name in Catalog().options("recipe"):
        if not (near := [row for row in rows if "_{gpus}gpu_{hardware}_{precision}_".format(**row) in f"{name}_"]):
            continue
        job, sizes = spec(f"recipe={name}"), ("tp", "pp", "vp", "cp", "ep")
        ours = [job.model.name, job.train.seq_len, job.parallel.fsdp, *(getattr(job.parallel, size) for size in sizes)]
        own = [
            row
            for row in near
            if [row["model"], int(row["seq"]), int(row["fsdp"] or 0) > 1, *(int(row[n] or 1) for n in sizes)] == ours
        ]
        if own and not job.model.proxy:
            newest = max(own, key=lambda row: (row["framework"] == "Megatron-Bridge", release(row)))
            published = judged(job, 1).method["published"]
            assert (published["version"], published["gpus"]) == (newest["version"], job.gpus), name


@pytest.mark.slow
def test_each_row_is_met_by_its_recipe():
    for row in published_rows():
        job = dataclasses.replace(spec(f"recipe={row['recipe']}"), gpus=int(row["gpus"]))
        assert judged(job, float(row["tokens_per_s_per_gpu"])).method["published"]["share"] == 1


def test_a_plan_needs_no_slurm_and_gives_the_figure_to_reach():
    command = [sys.executable, "-m", "harness", "plan", LARGE, "--json"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": ""}, capture_output=True, check=True)
    published = json.loads(done.stdout)["method"]["published"]
    assert published["tokens_per_s_per_gpu"] == 8816 and "verdict" not in published
