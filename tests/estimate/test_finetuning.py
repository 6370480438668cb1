"""Plans of SFT and LoRA, against published counts, torch's own, and each other."""

import json

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import harness
from harness.cli.describe import print_result
from harness.config.cluster import Cluster
from harness.config.errors import InputError
from harness.estimate.duration import expected_minutes
from harness.estimate.finetuning import pack_readings, weight_flops_per_token
from harness.estimate.memory import memory_plan, state_bytes_per_gpu
from harness.estimate.plan import plan_metrics
from harness.estimate.work import count_work
from harness.launch.time_limit import time_limit_min
from harness.metrics.packing import synthetic_packs
from harness.models.decoder import Decoder
from harness.models.lora import add_adapters
from harness.results.store import Store
from harness.session.rehearsal.record import record_rehearsal
from tests.support.specs import result, spec
from tests.support.tokenizer import save_tokenizer

PRETRAIN = "model=llama31_8b hardware=h100 gpus=8 train.seq_len=4096"
SFT = f"{PRETRAIN} workload=finetune"
LORA = f"{SFT} finetune.method=lora"
WHOLE_PACKS = "finetune.example_len=4096 finetune.example_spread=0"
# Megatron-Bridge's weight term, and 6 x layers x query width for each token of an example's length.
W_70B, W_8B, ATTENTION_70B = 417_010_286_592, 45_027_950_592, 6 * 80 * 8192
ADAPTERS_70B = 23_592_960


def plan(words, **options):
    return harness.plan(*words.split(), **options)


def stored(words, **metrics):
    run = result(words, **metrics)
    Store().create(run.id).publish(run)
    return run.id


@pytest.mark.parametrize("length", [512, 4096])
def test_llama3_70b_has_the_published_counts(length):
    job = f"{SFT} model=llama31_70b finetune.example_len={length} finetune.example_spread=0"
    sft, lora = plan_metrics(spec(job)), plan_metrics(spec(f"{job} finetune.method=lora"))
    assert (sft["params_trainable"], lora["params_trainable"]) == (sft["params_total"], ADAPTERS_70B)
    assert sft["flops_per_token"] == W_70B + ATTENTION_70B * length
    assert lora["flops_per_token"] == W_70B * 2 // 3 + 6 * ADAPTERS_70B + ATTENTION_70B * length


def test_padding_counts_for_no_flops_and_for_none_of_a_budget():
    job = f"{SFT} finetune.example_len=3072 finetune.example_spread=0 budget.tokens=1B"
    metrics = plan_metrics(spec(job))
    assert (metrics["packing_efficiency"], metrics["trained_share"]) == (3 / 4, 3 / 16)
    assert metrics["flops_per_token"] == (W_8B + 6 * 32 * 4096 * 3072) * 3 // 4
    rates = metrics["real_tokens_per_s"], metrics["trained_tokens_per_s"]
    assert rates == pytest.approx((metrics["tokens_per_s"] * 3 / 4, metrics["tokens_per_s"] * 3 / 16))
    assert metrics["days_to_train"] == pytest.approx(1e9 / rates[0] / 86_400)
    assert len(metrics["scaling"]) > 1 and max(row["tokens_per_step"] for row in metrics["scaling"]) <= 1e9


@pytest.mark.parametrize("method", ["sft", "lora", "lora finetune.targets=[all] finetune.rank=4"])
def test_the_flops_of_the_weights_are_those_that_torch_counts(method):
    job = spec(f"workload=finetune model=tiny train.seq_len=16 finetune.method={method}")
    with torch.device("meta"):
        model = Decoder(job.model)
    if job.uses_lora:
        add_adapters(model, job)
    model.embedding.register_forward_hook(lambda *call: call[-1].requires_grad_())
    tokens = torch.zeros(1, 16, dtype=torch.int64, device="meta")
    with FlopCounterMode(display=False) as counter:
        model.logits(tokens).sum().backward()
    assert counter.get_flop_counts()["Global"][torch.ops.aten.mm] == 16 * weight_flops_per_token(job)


def test_sft_on_examples_that_fill_their_packs_is_the_work_of_pretraining():
    assert count_work(spec(f"{SFT} {WHOLE_PACKS}")) == count_work(spec(PRETRAIN))
    short = count_work(spec(f"{SFT} finetune.example_len=512 finetune.example_spread=0")).layer
    assert short.attention_s < count_work(spec(PRETRAIN)).layer.attention_s / 5


@pytest.mark.parametrize("layout", ["parallel.fsdp=false", "backend=megatron parallel.fsdp=false parallel.tp=2"])
def test_a_frozen_weight_has_two_gemms_and_no_reduction_update_or_state(layout):
    jobs = [spec(f"{job} {layout} precision=fp8cs") for job in (SFT, LORA)]
    sft, lora = map(count_work, jobs)
    assert lora.layer.products_s == pytest.approx(sft.layer.products_s * 2 / 3)
    assert lora.head.bf16_products_s == pytest.approx(sft.head.bf16_products_s * 2 / 3)
    assert lora.layer.attention_s == sft.layer.attention_s
    assert 0 < lora.optimizer_s < sft.optimizer_s / 500 and 0 < lora.reduction.link_s < sft.reduction.link_s / 200
    parts = memory_plan(jobs[1]).parts
    assert 0 < parts["gradients"] + parts["optimizer"] <= 16 * 5_242_880
    in_bf16 = spec(f"{LORA} {layout}")
    assert state_bytes_per_gpu(in_bf16) * in_bf16.parallel.tp == pytest.approx(2 * 8.03e9, rel=0.01)


def test_recomputation_adds_half_to_the_gemms_of_a_frozen_weight():
    plain, again = (count_work(spec(f"{LORA} precision=fp8cs train.recompute={how}")) for how in ("none", "full"))
    assert again.layer.products_s == pytest.approx(1.5 * plain.layer.products_s)


def test_fsdp_still_gathers_frozen_weights():
    """Of pretraining's 8 bytes a parameter, 4 are the two all-gathers."""
    sft, lora = (count_work(spec(job)).sharding.link_s for job in (SFT, LORA))
    assert lora == pytest.approx(sft / 2, rel=0.01)


def test_a_plan_says_what_is_trained_and_what_its_projection_rests_on(capsys):
    print_result(plan(f"{LORA} budget.tokens=50M"))
    text = capsys.readouterr().out
    for said in ("rank 16", "5,242,880", "are trained on", "inside each example", "pretraining alone", "no padding"):
        assert said in text
    assert "own tokens" in plan(LORA).missing["days_to_train"]
    assert expected_minutes(spec(LORA)) < expected_minutes(spec(SFT))


def test_a_budget_is_held_against_the_examples_own_tokens():
    job = f"{LORA} backend=torch precision=bf16 finetune.example_len=2100 finetune.example_spread=0 budget.tokens=1B"
    (row, *_) = plan(f"{job} budget.days=100").metrics["budget_jobs"]
    assert row["tokens_per_step"] == 128 * 4096
    for share, role in ((1.01, "cheapest"), (0.99, "nearest")):
        days = share * row["days_to_train_after_failures"]
        assert plan(f"{job} budget.days={days}").metrics["budget_jobs"][0]["role"] == role


def test_only_runs_of_the_same_workload_and_method_calibrate():
    stored(f"{PRETRAIN} workload=goodput", save_cost_s=4.0)
    runs = {PRETRAIN: stored(PRETRAIN, step_time_s=1.0), SFT: stored(SFT, step_time_s=1.0)}
    with pytest.raises(InputError, match=r"no steady finetune\.method=lora run"):
        plan(LORA, calibrate=True)
    runs[LORA] = stored(LORA, step_time_s=1.0)
    for job, run in runs.items():
        found = plan(job, calibrate=True)
        assert list(found.method["calibration"]["runs"]) == [run]
        assert (found.setting("budget.save_cost_s") == 4) == (job == PRETRAIN)


def test_a_run_on_a_file_that_is_gone_calibrates_as_its_lengths_would():
    like = f"{SFT} finetune.example_len=2048 finetune.example_spread=0"
    planned = plan_metrics(spec(like))
    counted = {name: planned[name] for name in ("flops_per_token", "packing_efficiency", "step_time_s")}
    stored(f"{SFT} data.path=/gone.jsonl data.tokenizer=/gone", **counted)
    assert plan(like, calibrate=True).method["calibration"]["error_before"] < 1e-6


def test_the_lengths_of_a_file_decide_its_plan(tmp_path):
    tokenizer, path = save_tokenizer(tmp_path / "tokenizer"), tmp_path / "examples.jsonl"
    answers = [" nine" * 3] * 9 + [" nine" * 5000]
    path.write_text("".join(json.dumps({"prompt": "The café", "answer": answer}) + "\n" for answer in answers))
    found = plan(f"{LORA} data.path={path} data.tokenizer={tmp_path / 'tokenizer'}", search=True, limit=1)
    short = len(tokenizer.encode(f"The café{answers[0]}").ids) + 1  # with the token that ends it
    assert (found.metrics["examples"], found.metrics["examples_cut"]) == (10, 1)
    assert found.metrics["packing_efficiency"] == pytest.approx((4096 + 9 * short) / 8192, abs=9 / 8192)
    assert found.metrics["layouts"][0]["real_tokens_per_s"] < 0.6 * found.metrics["layouts"][0]["tokens_per_s"]
    assert "packs" not in found.config


def test_a_file_that_is_not_here_leaves_its_figures_unknown_and_the_memory_known(capsys):
    job = f"{LORA} data.path=/gone.jsonl data.tokenizer=/gone budget.tokens=50M train.steps=10000"
    found = plan(job)
    for name in ("flops_per_token", "packing_efficiency", "real_tokens_per_s", "step_time_s", "cost_usd"):
        assert found.metrics[name] is None and "/gone" in found.missing[name]
    assert found.metrics["fits"] and found.metrics["params_trainable"] == 5_242_880
    print_result(found)
    assert "could not be read" in capsys.readouterr().out
    longest = spec(f"{LORA} {WHOLE_PACKS} train.steps=10000")
    assert time_limit_min(spec(job), Cluster()) == time_limit_min(longest, Cluster()) > 60


def test_a_rehearsal_keeps_the_counts_of_its_packs_and_has_no_rate(capsys):
    job, rehearsed = spec(LORA), result(LORA)
    counted = pack_readings(job, synthetic_packs(job).count())
    record_rehearsal(rehearsed, job, [{"rank": 0, "status": "ok", **counted}], {}, 0)
    assert rehearsed.metrics["flops_per_token"] == plan_metrics(job)["flops_per_token"]
    assert not any(value for name, value in rehearsed.metrics.items() if "_per_s" in name)
    print_result(rehearsed)
    assert "5,242,880" in capsys.readouterr().out
