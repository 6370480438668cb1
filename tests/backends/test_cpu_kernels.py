import pytest
import torch

from harness.backends import cpu_kernels
from harness.measure import cpu_bf16
from harness.measure.device import Device
from harness.models.decoder import CausalAttention
from tests.support.serving import SHORT, engine_for, serve
from tests.support.specs import refusal, spec
from tests.support.training import QUICK, train, trainer_and_loader

LONG = "precision=fp32 model.layers=1 train.seq_len=256 train.micro_batch=2 train.global_batch=2"


@pytest.mark.parametrize(("length", "heads", "key_heads"), [(256, 6, 2), (384, 2, 2), (512, 3, 1)])
def test_attention_in_strips_is_causal_attention(length, heads, key_heads):
    torch.manual_seed(0)
    inputs = [torch.randn(2, length, count, 16, requires_grad=True) for count in (heads, key_heads, key_heads)]
    gradient = torch.randn(2, length, heads * 16)
    outputs = cpu_kernels.StripAttention()(*inputs), CausalAttention()(*inputs)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, inputs, gradient)) for y in outputs), atol=2e-5, rtol=1e-4)


def off_and_on(overrides):
    return spec(overrides), spec(f"{overrides} cpu_kernels=true")


def named(job):
    trainer, loader = trainer_and_loader(job)
    return trainer.observe(loader.next())[1].get("cpu_kernels")


@pytest.mark.parametrize("overrides", ["model=tiny", "model=tiny_moe train.recompute=full"])
def test_training_names_those_that_it_was_asked_for_and_keeps_its_losses(monkeypatch, overrides):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(cpu_kernels, "blas_is_slow", lambda: True)
    off, on = off_and_on(f"{overrides} {LONG}")
    assert (named(off), named(on)) == (None, ["attention_strips", "onednn_products"])
    torch.testing.assert_close(train(on, steps=2), train(off, steps=2), rtol=1e-5, atol=0)


def test_serving_has_the_decode_layouts_only_when_asked_and_keeps_its_tokens():
    off, on = off_and_on(f"model=tiny_moe {SHORT} infer.concurrency=2 infer.requests=3")
    plain, laid_out = engine_for(off), engine_for(on)
    assert not [module for module in plain.model.modules() if "cpu" in type(module).__module__]
    assert "cpu_kernels" not in plain.observe(2)[1]
    assert laid_out.observe(2)[1]["cpu_kernels"] == ["tiled_weights", "expert_lookup"]
    assert serve(on, laid_out)[-1] == serve(off, plain)[-1]


@pytest.mark.parametrize(("native", "names"), [(False, ["bf16_gemms_in_fp32"]), (True, [])])
def test_bf16_is_widened_only_when_asked_and_where_the_cpu_lacks_it(monkeypatch, native, names):
    monkeypatch.setattr(cpu_bf16, "_has_bf16", lambda: native)
    off, on = off_and_on(f"precision=bf16 model.layers=1 {QUICK}")
    assert [isinstance(Device().kernels(job), cpu_bf16.ProductsInFp32) for job in (off, on)] == [False, not native]
    assert named(on) == names


@pytest.mark.parametrize(
    ("other", "said"), [("hardware=h100", "is for a CPU"), ("infer.endpoint=http://127.0.0.1:1/v1", "would do nothing")]
)
def test_a_job_that_is_not_on_this_cpu_refuses_them(other, said):
    assert said in refusal("cpu_kernels=true", other)
