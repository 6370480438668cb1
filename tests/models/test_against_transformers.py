import dataclasses

import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import save_file

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.models.decoder import Decoder
from harness.models.delta_rule import CHUNK
from harness.models.hf_weights import CheckpointWeights
from tests.support.specs import spec

SHAPE = {
    "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 24,
    "vocab_size": 101, "intermediate_size": 80,
}  # fmt: skip
LLAMA3_ROPE = {
    "rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}  # fmt: skip
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 300}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "router_aux_loss_coef": 0.0}
NEXT = EXPERTS | {
    "num_hidden_layers": 3, "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "shared_expert_intermediate_size": 24, "linear_num_key_heads": 2, "linear_num_value_heads": 6,
    "linear_key_head_dim": 16, "linear_value_head_dim": 8, "linear_conv_kernel_dim": 3,
}  # fmt: skip
PHI = {"pad_token_id": None, "head_dim": 16, "max_position_embeddings": 128}
LONGROPE = {
    "rope_type": "longrope", "rope_theta": 50.0, "partial_rotary_factor": 0.5, "short_factor": [1.0, 1.1, 1.2, 1.3],
    "long_factor": [1.0, 2.0, 3.5, 4.0],
}  # fmt: skip
NEMOTRON = {
    "hybrid_override_pattern": "ME*-M", "mamba_num_heads": 6, "mamba_head_dim": 8, "ssm_state_size": 12, "n_groups": 2,
    "conv_kernel": 3, "n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 16,
    "moe_shared_expert_intermediate_size": 24, "routed_scaling_factor": 2.5, "pad_token_id": None,
    "router_aux_loss_coef": 0.0,
}  # fmt: skip
PEERS = {
    "nemotron": ("nemotron_h", NEMOTRON),
    "nemotron_latent": ("nemotron_h", NEMOTRON | {"moe_latent_size": 32, "n_group": 2, "chunk_size": 16}),
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE}),
    "llama_tied_with_bias": ("llama", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "qwen2": ("qwen2", {}),
    "mistral": ("mistral", {"sliding_window": None}),
    "mixtral": ("mixtral", {"num_local_experts": 6, "router_aux_loss_coef": 0.0}),
    "mistral_with_window": ("mistral", {"sliding_window": 7}),
    "mixtral_with_window": ("mixtral", {"num_local_experts": 6, "router_aux_loss_coef": 0.0, "sliding_window": 40}),
    "gpt_oss": ("gpt_oss", {"num_local_experts": 6, "router_aux_loss_coef": 0.0, "sliding_window": 7}),
    "qwen3": ("qwen3", {}),
    "qwen3_yarn": ("qwen3", {"rope_parameters": YARN}),
    "qwen3_yarn_scaled": (
        "qwen3",
        {"rope_parameters": YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}},
    ),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3_moe_raw_weights": ("qwen3_moe", EXPERTS | {"norm_topk_prob": False}),
    "qwen3_next": ("qwen3_next", NEXT),
    "qwen3_5": ("qwen3_5_text", NEXT),
    "qwen3_5_moe": ("qwen3_5_moe_text", NEXT),
    "phi3": ("phi3", PHI),
    "phi3_longrope": ("phi3", PHI | {"original_max_position_embeddings": 32, "rope_parameters": LONGROPE}),
}
TOKENS = torch.randint(101, (3, 3 * CHUNK + 1), generator=torch.Generator().manual_seed(0))


def trained_peer(config, tokens):
    """Random in every parameter, norms and biases too, with the gradients of one batch."""
    torch.manual_seed(0)
    peer = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for name, parameter in peer.named_parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
            if name.endswith("A_log"):  # as drawn, every head forgets long before a chunk ends
                parameter.copy_(torch.linspace(-6, 1, len(parameter)))
        for name, buffer in peer.named_buffers():
            if name.endswith("e_score_correction_bias"):
                buffer.normal_(std=0.1)
    logits = peer(tokens[:, :-1]).logits
    loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    return peer, logits, loss


def loaded(model_spec, files, buffers=True):
    model, source = Decoder(model_spec), CheckpointWeights(model_spec, files)
    for name, parameter in [*model.named_parameters(), *(model.named_buffers() if buffers else ())]:
        for rows in (slice(0, 5), slice(5, None)):  # in two parts, as two ranks would
            source.fill(name, parameter.detach()[rows], rows.start)
    return model


def assert_same(model, tokens, logits, loss, gradients):
    torch.testing.assert_close(model.logits(tokens[:, :-1]), logits, atol=2e-5, rtol=1e-4)
    ours, _ = model(tokens[:, :-1], tokens[:, 1:])
    torch.testing.assert_close(ours, loss)
    ours.backward()
    torch.testing.assert_close({name: p.grad for name, p in model.named_parameters()}, gradients, atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "length"),
    [
        *((name, 41) for name in PEERS),
        ("phi3_longrope", 20),
        ("qwen3_next", 3 * CHUNK),
        ("qwen3_next", 2 * CHUNK + 5),
        ("nemotron", 3 * CHUNK),
    ],
)
def test_logits_and_gradients_match(tmp_path, name, length):
    (family, settings), tokens = PEERS[name], TOKENS[:, : length + 1]
    peer, logits, loss = trained_peer(transformers.AutoConfig.for_model(family, **SHAPE | settings), tokens)
    peer.save_pretrained(tmp_path / "modèle 1", max_shard_size="100KB")
    model_spec = compose_spec(["model=hf", f"model.source={tmp_path / 'modèle 1'}"]).model
    model = loaded(model_spec, list((tmp_path / "modèle 1").glob("*.safetensors")))
    # In memory transformers stacks the experts, so this also reads the stacked checkpoint layout.
    save_file({key: p.grad.contiguous() for key, p in peer.named_parameters()}, tmp_path / "gradients")
    assert model_spec.weights == "pretrained"
    gradients = dict(loaded(model_spec, [tmp_path / "gradients"], buffers=False).named_parameters())
    assert_same(model, tokens, logits, loss, gradients)


def test_gpt3_matches_gpt2s_code():
    shape = {"layers": 2, "hidden": 64, "heads": 4, "kv_heads": 4, "head_dim": 16, "vocab": 101, "ffn": 256}
    model = Decoder(dataclasses.replace(spec("model=gpt3_175b").model, **shape, max_positions=48))
    peer, logits, loss = trained_peer(
        transformers.GPT2Config(vocab_size=101, n_positions=48, n_embd=64, n_layer=2, n_head=4), TOKENS[:, :42]
    )
    renames = {
        "transformer.": "", "wte": "embedding", "wpe": "positions", "ln_f": "norm", "h.": "blocks.",
        "ln_1": "attention.norm", "attn.c_attn": "attention.qkv", "attn.c_proj": "attention.out",
        "ln_2": "feed_forward.norm", "mlp.c_fc": "feed_forward.up", "mlp.c_proj": "feed_forward.down",
    }  # fmt: skip
    weights, gradients = {}, {}
    for name, parameter in peer.named_parameters():
        turn = torch.t if ".c_" in name else torch.clone
        for old, new in renames.items():
            name = name.replace(old, new)
        weights[name], gradients[name] = turn(parameter.detach()), turn(parameter.grad)
    model.load_state_dict(weights)
    assert_same(model, TOKENS[:, :42], logits, loss, gradients)


def test_a_checkpoint_of_another_shape_is_refused(tmp_path):
    save_file({"model.embed_tokens.weight": torch.zeros(512, 64)}, tmp_path / "weights")
    with pytest.raises(InputError, match=r"has shape \[512, 64\], but the model needs \[512, 128\]"):
        loaded(spec().model, [tmp_path / "weights"])
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="cannot read"):
        loaded(spec().model, [tmp_path / "pointer"])
