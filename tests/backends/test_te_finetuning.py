"""Fine-tuning through Transformer Engine's own Python, on the stand-in for its kernels."""

import pytest
import torch

from tests.support.te_jobs import RECIPES, job
from tests.support.te_process import on_stand_in
from tests.support.training import train, trainer_and_loader

PACKS = "train.global_batch=4 finetune.example_len=24"
LORA = f"{PACKS} finetune.method=lora"


@pytest.mark.parametrize(
    ("model", "overrides"),
    [
        ("tiny", PACKS),
        ("tiny", f"{LORA} train.recompute=full"),
        ("gpt3", f"{LORA} finetune.targets=[all]"),
        ("tiny_moe", f"{LORA} model=tiny_oss model.top_k=4 model.sliding_window=8 finetune.targets=[out]"),
    ],
)
@on_stand_in
def test_packs_give_the_losses_and_gradient_norms_of_the_torch_backend(model, overrides):
    ours, plain = train(job(model, overrides), steps=3), train(job(model, f"{overrides} backend=torch"), steps=3)
    torch.testing.assert_close(ours[:, 0], plain[:, 0], rtol=1e-3, atol=0)
    torch.testing.assert_close(ours[:, 1], plain[:, 1], rtol=2e-2, atol=0)


@pytest.mark.parametrize(("model", "precision"), [*(("tiny", each) for each in RECIPES), ("tiny_moe", "fp8cs")])
@on_stand_in
def test_a_frozen_layer_runs_two_quantized_gemms_and_is_not_quantized_again(model, precision):
    trainer, loader = trainer_and_loader(job(model, f"{LORA} precision={precision}"))
    for _ in range(2):
        trainer.step(loader.next(), lr=1e-3)
    batch = loader.next()
    before = trainer.step(batch, lr=0.0)[0]
    for layer in trainer.adapter.layers.values():
        for weight in (each for each in layer.parameters() if each.dim() == 2):
            weight.data.zero_()
    torch.testing.assert_close(trainer.step(batch, lr=0.0)[0], before, rtol=1e-3, atol=0)
    readings, method = trainer.observe(batch)
    assert readings["quantized_gemms"] == 2 * 2 * 2 * {"tiny": 4, "tiny_moe": 2 + 2 * 4}[model]
    assert method["quantize_once"] and method["attention_kernel"] == "cudnn"
