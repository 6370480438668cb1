"""Sliding windows and sinks: their FlexAttention form, the ring cache, what the plan counts, and GPT-OSS's config."""

import json

import pytest
import torch
import transformers
from torch.nn.attention.flex_attention import create_block_mask

from harness.backends import make_engine
from harness.config.compose import compose_spec
from harness.config.megatron import derived_environment, megatron_settings
from harness.estimate.flops import flops_per_token
from harness.estimate.serving import serving_bytes
from harness.measure.device import Device
from harness.models.hf_weights import CheckpointWeights
from harness.models.windowed_attention import fused_attention, plain_attention, window_mask
from tests.models.test_against_transformers import PEERS, SHAPE, TOKENS, trained_peer
from tests.support.serving import serve
from tests.support.specs import refusal, spec
from tests.support.training import QUICK, trainer_and_loader

CPU = torch.device("cpu")
OSS = SHAPE | {"model_type": "gpt_oss", "num_local_experts": 6, "num_experts_per_tok": 2}


@pytest.mark.parametrize(("length", "window"), [(512, 128), (700, 129), (700, 130), (900, 400), (300, 300), (9, 1)])
def test_the_block_mask_is_torchs_own(length, window):
    ours = window_mask(length, window, CPU)
    theirs = create_block_mask(lambda b, h, q, k: (k <= q) & (k > q - window), None, None, length, length, CPU)
    for name in (
        f"{full}{side}_{part}" for full in ("", "full_") for side in ("kv", "q") for part in ("num_blocks", "indices")
    ):
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name), msg=name)


def test_sinks_through_the_logsumexp_give_the_plain_kernels_output(monkeypatch):
    monkeypatch.setattr(torch.nn.attention.flex_attention, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)
    torch.manual_seed(0)
    q, k, v, sinks = torch.randn(2, 4, 20, 16), torch.randn(2, 2, 20, 16), torch.randn(2, 2, 20, 16), torch.arange(4.0)
    fused = fused_attention(q, k, v, sinks, window_mask(20, 6, CPU))
    torch.testing.assert_close(fused, plain_attention(q, k, v, sinks, 6))


@pytest.mark.parametrize(("name", "prompt"), [("gpt_oss", 4), ("gpt_oss", 17), ("mistral_with_window", 9)])
def test_cached_decoding_gives_transformers_tokens(tmp_path, name, prompt):
    family, settings = PEERS[name]
    peer, *_ = trained_peer(transformers.AutoConfig.for_model(family, **SHAPE | settings), TOKENS[:, :3])
    peer.save_pretrained(tmp_path)
    traffic = [f"infer.input_len={prompt}", "infer.output_len=12", "infer.concurrency=3", "precision=fp32"]
    job = compose_spec(["model=hf", f"model.source={tmp_path}", "device=cpu", "workload=inference", *traffic])
    engine = make_engine(job, Device(), CheckpointWeights(job.model, [tmp_path / "model.safetensors"]))
    prompts = TOKENS[:, :prompt]
    ours = [engine.prefill(prompts, [0, 1, 2], [12] * 3), *(engine.decode(3)[:3] for _ in range(11))]
    theirs = peer.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=12, eos_token_id=None)
    assert torch.stack(ours, dim=1).tolist() == theirs[:, prompt:].tolist()
    assert engine.caches[0].keys.size(2) == 7
    assert engine.observe(3)[1]["attention_kernel"] == "plain"


def test_a_windowed_layer_holds_and_reads_only_its_window():
    job = spec("model=gpt_oss_120b hardware=gb300 workload=inference infer.input_len=8000 infer.output_len=192")
    held, a_layer = serving_bytes(job), 2 * 8 * 64 * 2
    assert held.a_slot == 18 * a_layer * (8192 + 128)
    assert held.a_position * 8096 == pytest.approx(18 * a_layer * (8096 + 128))


def test_the_bytes_of_a_decode_step_hold_for_answers_that_cross_the_window():
    job = spec("model=tiny_oss workload=inference infer.input_len=3 infer.output_len=12 infer.output_spread=0.9")
    _, readings, _, answers = serve(job)
    contexts = [3 + made for answer in answers for made in range(1, len(answer))]
    read = sum(2 * 2 * 32 * 4 * (context + min(context, 8)) for context in contexts)
    assert readings["decode"]["positions"] * serving_bytes(job).a_position == pytest.approx(read)


def test_a_window_that_covers_the_sequence_is_causal_attention():
    covering = spec(f"model=tiny model.family=mistral model.sliding_window=32 {QUICK}")
    assert flops_per_token(covering.model, 32) == flops_per_token(spec().model, 32)
    for job, kernel in ((covering, "flash"), (spec(f"model=tiny_oss {QUICK}"), "plain")):
        trainer, loader = trainer_and_loader(job)
        assert trainer.observe(loader.next())[1]["attention_kernel"] == kernel


def test_mlperfs_shape_and_what_its_recipe_derives():
    job = spec("recipe=gpt_oss_20b_pretrain_8gpu_gb300_nvfp4")
    assert flops_per_token(job.model, job.train.seq_len) == 22_861_877_760
    assert megatron_settings(job)["cp_comm_type"] == "a2a"
    assert "PYTORCH_CUDA_ALLOC_CONF" not in derived_environment(job)


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("train.attention=cudnn", "FlexAttention"),
        ("backend=te train.attention=flash", "in cuDNN alone"),
        ("backend=megatron parallel.cp=2 megatron.cp_comm_type=p2p", "p2p has no attention sinks"),
        ("backend=megatron parallel.cp=4 parallel.tp=4", "must divide model.kv_heads=8"),
        ("backend=megatron parallel.etp=2", "cannot split experts that have a bias"),
        ("backend=megatron megatron.softmax_type=vanilla", "set through model.attention_sinks"),
    ],
)
def test_what_no_kernel_computes_is_refused(overrides, said):
    assert said in refusal(*f"model=gpt_oss_20b hardware=h100 gpus=16 {overrides}".split())


@pytest.mark.parametrize(
    "stated",
    [
        {"layer_types": ["full_attention", "sliding_attention"]},
        {"layer_types": "full_attention"},
        {"sliding_window": None},
        {"swiglu_limit": 10},
        {"attention_bias": False},
    ],
)
def test_a_gpt_oss_that_we_would_compute_differently_is_refused_by_field(tmp_path, stated):
    (tmp_path / "config.json").write_text(json.dumps(OSS | stated))
    assert next(iter(stated)) in refusal("model=hf", f"model.source={tmp_path}")


def test_fields_that_a_config_leaves_out_are_transformers(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(OSS))
    model, shipped = (
        compose_spec(["model=hf", f"model.source={tmp_path}"]).model,
        spec("model=gpt_oss_20b hardware=h100").model,
    )
    names = (
        "sliding_window",
        "rope_theta",
        "rope_scaling",
        "rope_scaling_factor",
        "rope_original_positions",
        "yarn_truncate",
    )
    assert [getattr(model, name) for name in names] == [getattr(shipped, name) for name in names]
