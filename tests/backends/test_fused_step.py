"""`train.fused_wgrad` and `train.quantize_once` against the plain step, weight by weight."""

import sys

import pytest
import torch

from harness.config.errors import InputError
from harness.estimate import kept_in_a_step
from tests.support.programs import run
from tests.support.specs import spec
from tests.support.training import PLAIN_STEP, QUICK, gradient_errors, train, trainer_and_loader

FOUR_PASSES = f"{QUICK} train.micro_batch=2"


@pytest.mark.parametrize(
    "job",
    [
        "model=tiny",
        "model=tiny model.tied_embeddings=true",
        "model=tiny train.micro_batch=8",
        "model=tiny model.vocab=128",  # more tokens than rows, so they are added pass by pass
        "model=tiny_moe train.recompute=full",
        "model=tiny_oss train.recompute=selective",
        "model=tiny_deepseek",
        "model=tiny_nemotron",
        "model=tiny_next",
    ],
)
def test_in_fp32_every_gradient_is_autograds(job):
    errors = gradient_errors(spec(f"{FOUR_PASSES} {job}"), spec(f"{FOUR_PASSES} {job} {PLAIN_STEP}"))
    assert max(errors.values()) < 2e-5, errors


@pytest.mark.parametrize("precision", ["bf16", "fp8cs", "fp8block", "nvfp4"])
def test_in_low_precisions_a_gradient_differs_only_by_not_being_rounded_to_bf16(precision):
    job = f"{QUICK} model=tiny_moe precision={precision}"
    errors = gradient_errors(spec(job), spec(f"{job} {PLAIN_STEP}"))
    assert 0 < max(errors.values()) < 2**-7, errors


@pytest.mark.parametrize(("way", "least", "most"), [("", 0, 1e-6), (PLAIN_STEP, 1e-4, 2**-8)])
def test_only_the_fused_sum_is_exact_in_fp32(way, least, most):
    trainer, loader = trainer_and_loader(spec(f"{FOUR_PASSES} precision=bf16 train.clip_norm=0 {way}"))
    layer, inputs, gradients = trainer.model.blocks[0].attention.out, [], []

    def record(_, given, output):
        inputs.append(given[0].detach())
        output.register_hook(gradients.append)

    layer.register_forward_hook(record)
    trainer.step(loader.next(), lr=0.0)
    exact = torch.cat(gradients).flatten(0, 1).double().T @ torch.cat(inputs).flatten(0, 1).double()
    summed = trainer.optimizer.state[trainer.weights.gradient_sum(layer.weight).master]["exp_avg"] / 0.1 * 4
    assert least < (summed - exact).norm() / exact.norm() < most


@pytest.mark.parametrize("kept_twice", [2**26, 0], ids=["both layouts", "transposed in each pass"])
@pytest.mark.parametrize("precision", ["fp8cs", "fp8ds", "fp8row", "fp8block", "fp8mx", "nvfp4"])
def test_quantizing_once_changes_no_bit(monkeypatch, precision, kept_twice):
    monkeypatch.setattr(kept_in_a_step, "_MOST_VALUES_KEPT_TWICE", kept_twice)
    job = f"{QUICK} model=tiny_moe model.layers=1 precision={precision} train.fused_wgrad=false"
    assert torch.equal(train(spec(job), steps=3), train(spec(f"{job} train.quantize_once=false"), steps=3))


def test_the_compiled_update_keeps_the_amaxes_that_scale_the_next_step(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    trainer, loader = trainer_and_loader(spec(f"{QUICK} precision=fp8cs train.compile=true"))
    trainer.step(loader.next(), lr=0.1)
    amaxes = trainer.weights.amaxes
    assert len(amaxes) == 8 and all(amax == master.abs().max() for master, amax in amaxes.items())


def test_squares_noted_in_one_step_do_not_reach_the_next():
    trainer, loader = trainer_and_loader(spec(f"{QUICK} precision=bf16"))
    trainer.weights.gradient_sum(trainer.model.norm.weight).squares = torch.tensor([1e6])
    assert [round(trainer.step(loader.next(), 0.0)[1].item(), -2) for _ in range(2)] == [500, 0]


def test_outside_a_step_the_model_has_its_new_weights_and_leaves_gradients_to_autograd():
    outcomes = []
    for way in ("train.fused_wgrad=true", PLAIN_STEP):
        trainer, loader = trainer_and_loader(spec(f"{QUICK} precision=fp8cs precision.last_layers_bf16=1 {way}"))
        tokens = loader.next()
        trainer.step(tokens, lr=1e-2)
        loss, _ = trainer.model(tokens[0, :, :-1], tokens[0, :, 1:])
        assert all(master.grad is None for master in trainer.weights.parameters)
        outcomes.append(loss.detach())
        assert all(each.any() for each in torch.autograd.grad(loss, list(trainer.model.parameters())))
    torch.testing.assert_close(*outcomes, rtol=5e-3, atol=0)


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ("precision=fp8cs", (True, True)),
        ("precision=fp8cs train.micro_batch=8", (True, False)),
        (f"precision=fp8cs {PLAIN_STEP}", (False, False)),
    ],
)
def test_the_method_says_which_acted(job, said):
    trainer, loader = trainer_and_loader(spec(f"{QUICK} {job}"))
    _, method = trainer.observe(loader.next())
    assert (method["fused_wgrad"], method["quantize_once"]) == said


@pytest.mark.parametrize(
    "job",
    [
        "train.fused_wgrad=true gpus=2",
        "train.fused_wgrad=true backend=megatron",
        "train.quantize_once=true precision=bf16",
        "train.quantize_once=true precision=fp8cs train.micro_batch=8",
        "precision.grouped_nvfp4=true precision=nvfp4 hardware=gb300",
        "precision.grouped_nvfp4=true precision=nvfp4 hardware=gb300 model=tiny_moe backend=te",
        "infer.tune_kernels=true",
        "infer.tune_kernels=true hardware=h100 train.compile=false",
    ],
)
def test_asking_for_one_that_cannot_act_is_refused(job):
    with pytest.raises(InputError, match=f"{job.partition('=')[0]}(=true)? would do nothing: it needs"):
        spec(job)


def test_the_gpu_kernels_against_torch_and_transformers():
    run([sys.executable, "-m", "tests.support.step_kernel_cases"])
