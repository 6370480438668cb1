"""A run that did not compute what it timed has no speed, and a sound one raises no alarm."""

import dataclasses
import json
import math
import sys

import pytest
import torch

from harness.measure.audit_arithmetic import training_fault
from harness.measure.device import Device
from harness.measure.probes import Probes
from harness.measure.report import Step
from harness.metrics.first_loss import first_loss_band
from harness.metrics.throughput import RATES
from harness.results.record import Result
from harness.workloads.outcomes.bench import BenchOutcome
from harness.workloads.outcomes.training import TrainingOutcome
from tests.measure.test_audit import JOB, finish_goodput, report
from tests.support.broken_runs import outcome_of, result_of
from tests.support.programs import run, torchrun
from tests.support.serving import SHORT, engine_for, serve
from tests.support.specs import spec
from tests.support.training import train

QUICK = "train.steps=4 train.seq_len=32"
NARROW = "model.layers=1 model.vocab=4096 model.heads=4 model.kv_heads=4 train.global_batch=1"


def assert_no_speed(result, said, names):
    assert result.status == "failed" and said in result.error and said in result.findings["bad_arithmetic"]
    assert {(result.metrics[name], result.missing[name]) for name in names} == {(None, "the arithmetic was wrong")}


@pytest.mark.parametrize(
    ("prefix", "factor", "said"),
    [("", 0, "the gradient norm of step 1 is 0"), ("head", 10, "but random starting weights give 6.26")],
)
def test_training_on_spoilt_weights_has_no_speed(prefix, factor, said):
    outcome = outcome_of(spec(QUICK), prefix, factor)
    assert len(outcome.steps) == 4, "the rank must run to its end"
    assert_no_speed(result_of(outcome), said, [*RATES, "tokens_per_joule"])
    outcome.audits_arithmetic = False
    assert result_of(outcome).status == "ok"


def test_logits_that_stay_equal_are_found_though_gradients_flow():
    outcome = outcome_of(spec(f"{QUICK} train.lr=1e-12"), "head", 0)
    assert_no_speed(result_of(outcome), "the loss of steps 1 to 3 is 6.2383", RATES)


def test_a_broken_rank_of_two_fails_the_run():
    done = run(torchrun(2, "-m", "tests.support.broken_runs", *QUICK.split()))
    assert_no_speed(Result.from_dict(json.loads(done.stdout)), "the loss of step 1 on rank 1 is 0", RATES)


def test_a_recipe_whose_losses_are_zero_gets_no_verdict():
    job = spec("recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx")
    ranks = [report(rank, times=[40.0] * 50) for rank in range(8)]
    sound, dead = (
        result_of(TrainingOutcome(job, ranks, steps=[Step(n + 1, 40.0, loss, 1.0) for n in range(50)]))
        for loss in (12.3, 0.0)
    )
    assert "verdict" in sound.method["published"] and "published" not in dead.method
    assert_no_speed(dead, "the loss of step 1 is 0, but random starting weights give 12.34", RATES)


def test_goodput_of_steps_that_computed_nothing_is_null(tmp_path):
    result = finish_goodput(tmp_path, report(0), report(1), loss=0)
    assert_no_speed(result, "step 1 is 0", [*RATES, "goodput", "google_goodput", "effective_tokens_per_s"])


@pytest.mark.parametrize(
    ("job", "number", "loss", "wrong"),
    [
        (JOB, 1, 2.5, True),
        (JOB, 11, 2.5, False),  # resumed
        (JOB, 11, 0.0, True),
        (dataclasses.replace(JOB, model=dataclasses.replace(JOB.model, weights="pretrained")), 1, 2.5, False),
        (dataclasses.replace(JOB, megatron={"embedding_init_method_std": 1.0}), 1, 40.0, False),
        (JOB, 1, 9.0, True),
        (dataclasses.replace(JOB, data=dataclasses.replace(JOB.data, path="one_word.txt")), 1, 9.0, False),
    ],
)
def test_the_band_holds_only_where_the_start_is_known(job, number, loss, wrong):
    assert bool(training_fault(job, [Step(number, 1.0, loss, None)])) == wrong


@pytest.mark.parametrize(
    "model",
    [
        "model=llama31_8b model.ffn=256",
        "model=llama32_1b model.ffn=128",  # tied, and with so little MLP that the input's own logit stands out
        "model=gpt3_175b model.hidden=4096 model.ffn=256",
        "model=tiny_next model.hidden=2048 model.layers=2",
        "model=llama31_8b model.ffn=256 precision=nvfp4",
    ],
)
@pytest.mark.parametrize("tokens", [32, 256])
def test_real_first_losses_at_real_widths_are_inside_the_band(model, tokens):
    words = dict(word.split("=") for word in f"{NARROW} {model} train.seq_len={tokens}".split())
    job = spec(" ".join(f"{name}={value}" for name, value in words.items()))
    band, loss = first_loss_band(job, tokens), float(train(job, steps=1)[0, 0])
    assert band.low < loss < band.high
    if tokens == 256:
        assert abs(loss - band.expected) < abs(loss - math.log(4096))


_MEGATRON = """
from harness.backends.megatron import load_megatron
load_megatron(on_gpu=False)
from harness.backends.megatron import trainer
from tests.support.broken_runs import outcome_of, result_of
from tests.support.specs import spec

trainer.Filler.fill = lambda *_: None
chain = trainer.get_megatron_optimizer
trainer.get_megatron_optimizer = lambda *given, **named: chain(*given, **named).chained_optimizers[0]
outcome = outcome_of(spec("backend=megatron model.hidden=2048 train.clip_norm=0 train.steps=4 train.seq_len=32"))
print(result_of(outcome).error, {step.grad_norm for step in outcome.steps})
"""


def test_megatron_as_under_fsdp_draws_weights_in_the_band_and_has_no_norm_without_clipping():
    assert run([sys.executable, "-c", _MEGATRON]).stdout.splitlines()[-1] == "None {None}"


@pytest.mark.parametrize(("factor", "said"), [(0, "all equal"), (math.nan, "not finite")])
def test_serving_from_spoilt_weights_has_no_speed(factor, said):
    result = result_of(outcome_of(spec(f"{SHORT} budget.usd_per_gpu_hour=2"), "norm", factor))
    names = ["ttft_ms", "tpot_ms", "e2e_ms", "output_tokens_per_s", "decode_gb_per_s", "usd_per_million_tokens"]
    assert_no_speed(result, f"are {said} in 1 of the 1 rows checked in a prefill", names)


@pytest.mark.parametrize("traffic", ["infer.output_len=1", "infer.output_len=2 infer.concurrency=5 infer.requests=7"])
def test_sound_serving_passes(traffic):
    assert result_of(outcome_of(spec(f"infer.input_len=9 {traffic}"))).status == "ok"


@pytest.mark.parametrize("replays", [True, False])
def test_the_logits_that_are_checked_are_those_of_the_graph(replays):
    job = spec(f"{SHORT} infer.concurrency=2")
    job = dataclasses.replace(job, infer=dataclasses.replace(job.infer, cuda_graph=True))
    engine = engine_for(job)
    engine.device.captured = lambda step: step if replays else step().clone
    seen = serve(job, engine)[0].inspect(None)[0]["logits"]
    assert {each["pass"]: each["all_equal"] for each in seen} == {"prefill": 0, "decode step": 0 if replays else 2}


@pytest.mark.parametrize(
    ("dead", "said"),
    [
        ({}, None),
        ({"mm": lambda *_, out: out}, "the matrix product of rank 0 on n0 is 100% off"),
        ({"randn": torch.zeros}, "the matrix product of rank 0 on n0 is all zero"),
        ({"Tensor.copy_": lambda target, _: target}, "the copy of rank 0 on n0 is"),
    ],
)
def test_the_bench_checks_what_it_times(monkeypatch, dead, said):
    for name, kernel in dead.items():
        monkeypatch.setattr(f"torch.{name}", kernel)
    rates, system = [Probes(Device(), 0, ["n0"]).measure()], {"ranks": [report(0).identity]}
    result = result_of(BenchOutcome(spec(), system=system, rates=rates))
    if said:
        assert_no_speed(result, said, ["matmul_tflops", "memory_gb_per_s"])
    else:
        assert result.status == "ok" and result.metrics["matmul_tflops"] > 0
