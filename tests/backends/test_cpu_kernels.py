import pytest
import torch

from harness.backends import cpu_kernels, torch_adapter
from harness.models.decoder import CausalAttention
from tests.support.specs import spec
from tests.support.training import train, trainer_and_loader

LARGE = "precision=fp32 model.layers=1 model.hidden=256 train.seq_len=256 train.micro_batch=4 train.global_batch=4"


@pytest.mark.parametrize(("length", "heads", "key_heads"), [(256, 6, 2), (384, 2, 2), (512, 3, 1)])
def test_attention_in_strips_is_causal_attention(length, heads, key_heads):
    torch.manual_seed(0)
    inputs = [torch.randn(2, length, count, 16, requires_grad=True) for count in (heads, key_heads, key_heads)]
    gradient = torch.randn(2, length, heads * 16)
    outputs = cpu_kernels.StripAttention()(*inputs), CausalAttention()(*inputs)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, inputs, gradient)) for y in outputs), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("overrides", ["model=tiny", "model=tiny_moe train.recompute=full"])
def test_they_are_recorded_and_change_no_loss(monkeypatch, overrides):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(cpu_kernels, "blas_is_slow", lambda: True)
    job = spec(f"{overrides} {LARGE}")
    trainer, loader = trainer_and_loader(job)
    assert trainer.observe(loader.next())[1]["cpu_kernels"] == ["attention_strips", "onednn_products"]
    with_them = train(job, steps=2)
    monkeypatch.setattr(torch_adapter, "use_cpu_kernels", lambda *_: [])
    torch.testing.assert_close(with_them, train(job, steps=2), rtol=1e-5, atol=0)


@pytest.mark.parametrize("overrides", ["", "model=tiny_moe", f"{LARGE} precision=bf16", f"{LARGE} hardware=h100"])
def test_smoke_tests_and_gpus_get_none(overrides):
    assert cpu_kernels.use_cpu_kernels(None, spec(overrides)) == []
