"""Each family's declarations against the real torch model, and a made-up family whose layers are all different."""

import dataclasses

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from harness.architecture.family import Family, known_families
from harness.architecture.part import Layer
from harness.architecture.parts.attention import Attention
from harness.architecture.parts.experts import Experts
from harness.architecture.parts.mlp import Mlp
from harness.architecture.whole import architecture_of
from harness.backends import make_engine
from harness.config.catalog import Catalog
from harness.estimate.flops import flops_per_token
from harness.estimate.parameters import mtp_parameters, total_parameters
from harness.estimate.serving import serving_bytes
from harness.measure.device import Device
from harness.models.decoder import Decoder
from harness.models.weights import RandomWeights
from tests.support.specs import refusal, spec
from tests.support.training import QUICK, train, trainer_and_loader

MODELS = [name for name in Catalog().options("model") if name != "hf"]
MIXED = "model=tiny_moe model.family=mixed model.layers=4 model.ffn=256 model.expert_ffn=64"


def assert_declared(model):
    with torch.device("meta"):
        built = dict(Decoder(model).named_parameters())
    declared = architecture_of(model).weights()
    assert {name: weight.shape for name, weight in declared.items()} == {name: p.shape for name, p in built.items()}
    assert total_parameters(model) + mtp_parameters(model) == sum(map(torch.numel, built.values()))


def test_every_familys_declared_weights_are_its_models():
    models = [spec(f"model={name} hardware=h100").model for name in MODELS]
    assert {model.family for model in models} == set(known_families()) - {"mixed"}
    for model in models:
        assert_declared(dataclasses.replace(model, layers=min(model.layers, 8)))


@pytest.fixture(autouse=True)
def mixed_family(monkeypatch):
    def layers(model):
        attention, mlp, experts = Attention(model), Mlp(model, model.ffn), Experts(model)
        return [Layer(attention, mlp), Layer(attention, None), Layer(None, experts), Layer(attention, experts)]

    monkeypatch.setitem(known_families(), "mixed", Family(layers=layers, problems=lambda _: ()))


def test_mixed_layers_have_the_parameters_and_flops_that_torch_counts():
    model = spec(MIXED).model
    assert_declared(model)
    decoder, tokens = Decoder(model), torch.zeros(1, 16, dtype=torch.long)
    for name, parameter in decoder.named_parameters():
        RandomWeights(model, 0).fill(name, parameter.detach(), 0)
    with FlopCounterMode(display=False) as counter:
        decoder.logits(tokens)
    linears = counter.get_flop_counts()["Global"][torch.ops.aten.mm] / 16
    # torch counts the routers, and not the grouped GEMMs; we do the opposite. With no sequence there is no attention.
    routers, routed = 2 * 2 * 128 * 8, 2 * 2 * 2 * 3 * 128 * 64
    assert flops_per_token(model, 0) / 3 == linears - routers + routed
    assert flops_per_token(model, 10) - flops_per_token(model, 0) == 6 * 3 * 128 * 10


def test_mixed_layers_train_and_prove_their_precision():
    plain, checkpointed = (train(spec(f"{MIXED} {QUICK} train.recompute={way}")) for way in ("none", "selective"))
    torch.testing.assert_close(plain, checkpointed)
    assert plain[-1, 0] < plain[0, 0]
    job = spec(f"{MIXED} {QUICK} precision=fp8cs")
    trainer, loader = trainer_and_loader(job)
    readings, _ = trainer.observe(loader.next())
    weights = 3 * (256 + 128) * 128 + 3 * 128 * 256 + 2 * 2 * 3 * 128 * 64
    assert readings["quantized_flops_share"] == 6 * weights / flops_per_token(job.model, 32)


def test_mixed_layers_serve_from_the_bytes_that_the_plan_counts():
    job = spec(f"{MIXED} workload=inference infer.input_len=8 infer.output_len=4 infer.concurrency=1")
    engine, held = make_engine(job, Device(), RandomWeights(job.model, 0)), serving_bytes(job)
    assert held.a_slot == sum(tensor.nbytes for cache in engine.caches for tensor in cache)
    assert held.weights == 4 * total_parameters(job.model)
    assert held.an_expert == 4 * 3 * 128 * 64
    decoder, prompt = Decoder(job.model), torch.arange(8)[None]
    for name, parameter in decoder.named_parameters():
        RandomWeights(job.model, 0).fill(name, parameter.detach(), 0)
    first = engine.prefill(prompt, [0], [4])
    expected = decoder.logits(torch.cat([prompt, first[None]], dim=1))[:, -1]
    torch.testing.assert_close(engine.decode_logits(1), expected, atol=1e-5, rtol=1e-4)


def test_a_backend_refuses_by_name_what_it_lacks():
    assert "backend=megatron has no layer of one part" in refusal(*MIXED.split(), "backend=megatron")
    said = refusal(*MIXED.split(), "backend=te", "hardware=h100")
    assert said == "backend=te has no layer of one part, which tiny_moe needs. Try backend=torch."


def test_every_width_of_mixed_layers_must_be_aligned_and_divided():
    assert "model.ffn to be a multiple of 16" in refusal(*MIXED.split(), "precision=fp8cs", "model.ffn=24")
    assert "model.expert_ffn to be a multiple of 16" in refusal(
        *MIXED.split(), "precision=fp8cs", "model.expert_ffn=24"
    )
    assert "does not divide model.ffn=255" in refusal(*MIXED.split(), "model.ffn=255", "usecase=chat", "parallel.tp=2")
