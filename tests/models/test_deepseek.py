"""Latent attention and its families, against transformers."""

import dataclasses

import pytest
import torch
import transformers
from safetensors.torch import save_file

from harness.architecture.whole import architecture_of
from harness.backends import make_engine
from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.config.hf_config import model_settings
from harness.config.spec import ModelSpec, from_dict
from harness.config.support import Kernels
from harness.estimate.flops import flops_per_token
from harness.estimate.parameters import active_parameters, mtp_parameters, total_parameters
from harness.estimate.serving import serving_bytes
from harness.measure.device import Device
from harness.models.hf_weights import CheckpointWeights
from harness.precision.frozen import FrozenLinear
from harness.precision.linear import QuantizedLinear
from harness.precision.quantizers import E4M3
from harness.precision.recipe import Recipe
from tests.models.test_against_transformers import TOKENS, assert_same, loaded, trained_peer
from tests.support.host_reads import HostReads
from tests.support.specs import refusal, spec

SHAPE = {
    "hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 4, "vocab_size": 101,
    "intermediate_size": 80, "first_k_dense_replace": 1, "q_lora_rank": 24, "kv_lora_rank": 20, "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8, "v_head_dim": 10, "n_routed_experts": 12, "num_experts_per_tok": 3,
    "moe_intermediate_size": 16, "aux_loss_alpha": 0.0, "n_group": 4, "topk_group": 2, "rms_norm_eps": 1e-3,
}  # fmt: skip
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64, "mscale": 1.0}
PEERS = {
    "v3": ("deepseek_v3", {"rope_parameters": YARN | {"mscale_all_dim": 0.7}}),
    "v3_halves": ("deepseek_v3", {"rope_interleave": False, "v_head_dim": 24, "n_group": 1, "topk_group": 1}),
    "v2_lite": ("deepseek_v2", {"q_lora_rank": None, "rope_parameters": YARN | {"mscale_all_dim": 1.0}}),
    "v2": ("deepseek_v2", {"topk_method": "group_limited_greedy", "routed_scaling_factor": 4.0, "topk_group": 1}),
}


@pytest.mark.parametrize("name", PEERS)
def test_logits_gradients_and_absorbed_decoding_match(tmp_path, name):
    (family, settings), tokens = PEERS[name], TOKENS[:, :42]
    peer, logits, loss = trained_peer(transformers.AutoConfig.for_model(family, **SHAPE | settings), tokens)
    peer.save_pretrained(tmp_path)
    serving = "workload=inference infer.input_len=9 infer.output_len=8 infer.concurrency=3"
    job, files = compose_spec(["model=hf", f"model.source={tmp_path}", *serving.split()]), [*tmp_path.glob("*tensors")]
    save_file({key: p.grad.contiguous() for key, p in peer.named_parameters()}, tmp_path / "gradients")
    gradients = dict(loaded(job.model, [tmp_path / "gradients"], buffers=False).named_parameters())
    assert_same(loaded(job.model, files), tokens, logits, loss, gradients)

    engine, prompts = make_engine(job, Device(), CheckpointWeights(job.model, files)), tokens[:, :9]
    with HostReads() as reads:
        made = [engine.prefill(prompts, [0, 1, 2], [8] * 3), *(engine.decode(3)[:3] for _ in range(7))]
    expected = peer.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=8, eos_token_id=None)
    assert torch.stack(made, dim=1).tolist() == expected[:, 9:].tolist()
    assert reads.seen == []


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("deepseek_v3", (671_026_404_352, 37_552_282_624, 11_610_067_968, 259_992_950_784, 291_198_572_544)),
        ("deepseek_v2_lite", (15_706_484_224, 2_661_150_208, 0, 16_386_180_096, 18_084_873_216)),
        ("kimi_k2", (1_026_408_209_408, 32_861_477_888, 0, 204_477_394_944, 219_828_547_584)),
    ],
)
def test_the_counts_are_transformers_and_megatron_bridges(name, counts):
    model = spec(f"model={name} hardware=h100").model
    flops = (flops_per_token(model, 4096, causal) for causal in (True, False))
    assert (total_parameters(model), active_parameters(model), mtp_parameters(model), *flops) == counts


def test_transformers_default_config_is_deepseek_v3_under_either_model_type():
    yarn = {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096, "mscale": 1, "mscale_all_dim": 1}
    config = transformers.DeepseekV3Config().to_dict() | {"rope_scaling": yarn, "max_position_embeddings": 163840}
    named = dataclasses.replace(spec("model=deepseek_v3 hardware=h100").model, mtp_layers=0)
    for model_type in ("deepseek_v3", "kimi_k2"):
        assert from_dict(ModelSpec, model_settings(config | {"model_type": model_type}) | {"name": named.name}) == named
    assert "experts" not in model_settings(config | {"first_k_dense_replace": 61})
    for field, value in (("moe_layer_freq", 2), ("attention_bias", True), ("kv_lora_rank", "512")):
        with pytest.raises(InputError, match=field):
            model_settings(config | {field: value})


@pytest.mark.parametrize(("layers", "dense"), [(1, 0), (3, 2), (4, 3), (8, 3)])
def test_a_proxy_keeps_the_dense_layers_and_ends_in_experts(layers, dense):
    whole = architecture_of(spec(f"model=deepseek_v3 hardware=h100 model.layers={layers}").model)
    assert [layer.feed_forward.routed for layer in whole.layers] == [False] * dense + [True] * (layers - dense)


def test_every_rank_caches_the_whole_latent():
    job = spec("model=deepseek_v3 hardware=h200 usecase=chat parallel.tp=8 precision=fp8block")
    assert serving_bytes(job).a_position == 61 * (512 + 64) * 2


def test_block_scales_take_a_weight_that_ends_inside_a_tile():
    torch.manual_seed(0)
    weight, x = torch.randn(192, 128, dtype=torch.bfloat16, requires_grad=True), torch.randn(1, 128, 128).bfloat16()
    recipe, exact = Recipe("block", E4M3, Kernels("emulated", "emulated")), x.float() @ weight.detach().float().T
    y = QuantizedLinear(weight, None, recipe)(x)
    assert (y - exact).norm() < 0.05 * exact.norm()
    torch.testing.assert_close(FrozenLinear(weight.detach(), None, recipe)(x), y)
    y.backward(torch.ones_like(y))
    assert (weight.grad - x[0].sum(0)).norm() < 0.05 * weight.grad.norm()


def test_refusals_name_the_setting():
    tiny = "model=tiny_deepseek"
    assert "backend=te has no latent attention" in refusal(tiny, "backend=te", "hardware=h100")
    assert "Set model.kv_heads=2" in refusal(tiny, "model.heads=2")
    assert "model.kv_lora_rank" in refusal(tiny, "model.kv_lora_rank=64", "precision=fp8block")
    assert "model.kv_lora_rank is for the deepseek_v2, deepseek_v3 families" in refusal("model.kv_lora_rank=64")
