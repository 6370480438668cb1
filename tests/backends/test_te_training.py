"""Steps through Transformer Engine's own Python, on the stand-in for its kernels."""

import contextlib
import json
from unittest import mock

import pytest
import torch

from harness.config.errors import InputError
from tests.support.programs import run, torchrun
from tests.support.te_jobs import MODELS, RECIPES, delayed_states, job
from tests.support.te_process import on_stand_in
from tests.support.training import PLAIN_STEP, gradient_errors, train, trainer_and_loader

PRODUCTS_PER_BLOCK = {"tiny": 3 * 4, "gpt3": 3 * 4, "tiny_moe": 3 * (2 + 2 * 4)}
TWO_PASSES = "train.global_batch=4"


def observe(model, overrides):
    trainer, loader = trainer_and_loader(job(model, overrides))
    return trainer.observe(loader.next())


@pytest.mark.parametrize(
    ("model", "overrides"),
    [
        *((model, TWO_PASSES) for model in MODELS),
        ("tiny", "train.micro_batch=1 model.qkv_bias=true"),
        ("tiny_moe", "model=tiny_oss model.top_k=4"),  # all experts, since rounding can change a router's choice
    ],
)
@on_stand_in
def test_bf16_gives_the_losses_and_gradient_norms_of_the_torch_backend(model, overrides):
    ours, plain = train(job(model, overrides)), train(job(model, f"{overrides} backend=torch"))
    torch.testing.assert_close(ours[:, 0], plain[:, 0], rtol=5e-4, atol=0)
    torch.testing.assert_close(ours[:, 1], plain[:, 1], rtol=1e-2, atol=0)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("precision", ["bf16", *RECIPES])
@on_stand_in
def test_exactly_the_expected_products_are_quantized(model, precision):
    readings, method = observe(model, f"precision={precision} {TWO_PASSES}")
    assert readings["quantized_gemms"] == (0 if precision == "bf16" else 2 * 2 * PRODUCTS_PER_BLOCK[model])
    assert method["attention_kernel"] == "cudnn"
    assert ("te_recipe" in method) == (precision != "bf16")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gpt3", "tiny_moe"])
@pytest.mark.parametrize("precision", ["fp8cs", "fp8ds", "fp8block"])
@on_stand_in
def test_hopper_which_keeps_transposed_copies_quantizes_the_same_products(model, precision):
    from tests.support.te_stand_in import another_gpu

    with another_gpu(9, 0):
        readings, _ = observe(model, f"hardware=h100 precision={precision} train.attention=cudnn")
    assert readings["quantized_gemms"] == 2 * PRODUCTS_PER_BLOCK[model]


@pytest.mark.parametrize(
    ("model", "overrides"),
    [("tiny", "precision=bf16"), ("gpt3", "precision=fp8cs train.recompute=full"), ("tiny_moe", "precision=fp8mx")],
)
@on_stand_in
def test_its_fused_sums_and_cached_weights_give_every_plain_gradient(model, overrides):
    fused = f"{overrides} train.micro_batch=1 train.global_batch=3"
    errors = gradient_errors(job(model, fused), job(model, f"{fused} {PLAIN_STEP}"))
    assert 0 < max(errors.values()) < 2**-7, errors


@on_stand_in
def test_a_release_that_can_miss_the_order_to_overwrite_gets_sums_of_zeros():
    from harness.backends.te import across_passes

    trainer, _ = trainer_and_loader(job("tiny", TWO_PASSES))
    with mock.patch.object(across_passes, "_OVERWRITES", False), mock.patch("torch.empty_like", torch.ones_like):
        trainer.adapter.before_pass(first=True)
    assert not trainer.model.blocks[0].attention.out.weight.main_grad.any()


@on_stand_in
def test_a_cached_weight_is_renewed_in_each_step():
    once = "precision=fp8cs train.micro_batch=1 train.global_batch=2 train.fused_wgrad=false"
    assert torch.equal(train(job("tiny", once)), train(job("tiny", f"{once} train.quantize_once=false")))


@pytest.mark.parametrize("precision", RECIPES)
@on_stand_in
def test_experts_without_tokens_get_rows_of_zeros(precision):
    trainer, loader = trainer_and_loader(job("tiny_moe", f"precision={precision}"))
    for block in trainer.model.blocks:
        block.feed_forward.router.register_forward_hook(lambda _, x, out: (out[0] * 0 + torch.arange(2), *out[1:]))
    tokens = loader.next()[0]
    with trainer.adapter.forward_context():
        loss, _ = trainer.model(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())
    loss.backward()
    masters = dict(zip(dict(trainer.model.named_parameters()), trainer.weights.parameters, strict=True))
    norms = [masters[f"blocks.0.feed_forward.experts.up.weight{expert}"].grad.norm().item() for expert in range(4)]
    assert min(norms[:2]) > 0 and norms[2:] == [0, 0]


@pytest.mark.parametrize("model", ["tiny", "tiny_moe"])
@pytest.mark.parametrize("end", ["first", "last"])
@on_stand_in
def test_layers_kept_in_bf16_lower_the_count(model, end):
    readings, _ = observe(model, f"precision=fp8mx precision.{end}_layers_bf16=1")
    assert readings["quantized_gemms"] == PRODUCTS_PER_BLOCK[model]


@on_stand_in
def test_a_run_whose_autocast_is_off_fails_the_proof():
    trainer, loader = trainer_and_loader(job("tiny", "precision=fp8cs"))
    trainer.adapter.forward_context = contextlib.nullcontext
    with pytest.raises(InputError, match="calls for 24 quantized GEMMs a step, but 0 were seen"):
        trainer.observe(loader.next())


@pytest.mark.parametrize("recompute", [pytest.param("selective", marks=pytest.mark.slow), "full"])
@pytest.mark.parametrize(
    ("model", "overrides"),
    [("tiny", "precision=fp8ds"), ("tiny_moe", "precision=nvfp4 precision.first_layers_bf16=1")],
)
@on_stand_in
def test_recomputation_repeats_quantized_products_and_changes_nothing(model, overrides, recompute):
    recomputed = f"{overrides} train.recompute={recompute}"
    assert torch.equal(train(job(model, recomputed), steps=3), train(job(model, overrides), steps=3))
    repeated = {"tiny": {"selective": 2 * 2, "full": 2 * 4}, "tiny_moe": {"selective": 8, "full": 10}}[model]
    counts = [observe(model, settings)[0]["quantized_gemms"] for settings in (overrides, recomputed)]
    assert counts[1] - counts[0] == repeated[recompute]


@pytest.mark.parametrize(
    "overrides", ["", "precision.first_layers_bf16=1", "precision.last_layers_bf16=1 train.recompute=full"]
)
@on_stand_in
def test_delayed_scales_are_updated_once_a_pass_in_both_directions(overrides):
    trainer, loader = trainer_and_loader(job("tiny", f"precision=fp8ds precision.amax_history=8 {overrides}"))
    for _ in range(3):
        trainer.step(loader.next(), 1e-3)
    for state in delayed_states(trainer):
        assert (state.amax_history[:, 0] > 0).tolist() == [False] * 5 + [True] * 3
        assert state.scale[0] != 1


@pytest.mark.parametrize(
    ("model", "overrides", "layers"),
    [("tiny", "precision=fp8ds train.recompute=full", 6), ("tiny_moe", "precision=fp8mx", 8)],
)
@on_stand_in
def test_reporting_errors_covers_every_layer_and_leaves_training_as_it_was(model, overrides, layers):
    def run_with(report):
        trainer, loader = trainer_and_loader(job(model, f"{overrides} precision.report_error={report}"))
        batch = loader.next()
        readings, _ = trainer.observe(batch)
        if not report:
            trainer.step(batch, 0.0)  # in place of the step that measures the errors
        return readings, torch.stack([torch.stack(trainer.step(loader.next(), 1e-2)) for _ in range(3)])

    (readings, after), (_, undisturbed) = run_with(True), run_with(False)
    errors_db = readings["quantization_snr_db"]
    assert len(errors_db) == layers and all(15 < error < 45 for error in errors_db.values())
    assert torch.equal(after, undisturbed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "overrides", "graphs"),
    [
        ("tiny_moe", "precision=fp8mx train.recompute=full", 6),  # heads, router, three around the experts, the loss
        ("gpt3", "precision=bf16", 2),
    ],
)
@on_stand_in
def test_the_code_between_modules_is_compiled_once(model, overrides, graphs):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch._dynamo.reset()
    counter, real_compile = CompileCounterWithBackend("aot_eager"), torch.compile
    with mock.patch("torch.compile", lambda function, **options: real_compile(function, backend=counter, **options)):
        compiled = train(job(model, f"{overrides} train.compile=true"), steps=2)
    assert counter.frame_count == graphs
    torch.testing.assert_close(compiled, train(job(model, overrides), steps=2), rtol=1e-2, atol=0)


@on_stand_in
def test_attention_never_falls_back_to_another_kernel():
    with pytest.raises(InputError, match=r"train\.attention=flash.*flash-attn"):
        observe("tiny", "train.attention=flash")


@pytest.mark.slow
@on_stand_in
def test_two_ranks_give_the_losses_of_one_and_share_their_delayed_scales():
    cases = [
        ("gpt3", "precision=bf16"),
        ("tiny", "precision=fp8ds"),
        ("tiny_moe", "precision=fp8ds train.recompute=full precision.first_layers_bf16=1"),
        ("tiny_moe", "precision=nvfp4 parallel.fsdp=false"),
    ]
    cases = [(model, f"{overrides} {TWO_PASSES}") for model, overrides in cases]
    launched = run(torchrun(2, "-m", "tests.support.te_sharded_cases", json.dumps(cases)))
    for (model, overrides), ranks in zip(cases, json.loads(launched.stdout.splitlines()[-1]), strict=True):
        curve = torch.tensor([rank["curve"] for rank in ranks]).mean(0)
        alone = train(job(model, overrides))
        torch.testing.assert_close(curve[:, 0], alone[:, 0], rtol=2e-3, atol=0)
        torch.testing.assert_close(curve[:, 1], alone[:, 1], rtol=3e-2, atol=0)
        assert ranks[0]["scales"] == ranks[1]["scales"] and bool(ranks[0]["scales"]) == ("fp8ds" in overrides)
        assert ranks[0]["groups"] == ([] if "bf16 " in overrides else ["world"])
