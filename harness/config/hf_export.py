"""A model of conf/model as a Hugging Face config.json, from which a server can build it with random weights."""

import dataclasses
from typing import Any

from harness.architecture.model import ModelSpec
from harness.config.errors import InputError
from harness.config.hf_config import model_settings
from harness.config.spec import from_dict

BEGIN_TOKEN, END_TOKEN = 1, 2
_CLASSES = {
    "llama": "Llama", "mistral": "Mistral", "mixtral": "Mixtral", "phi3": "Phi3", "qwen2": "Qwen2", "qwen3": "Qwen3",
    "qwen3_moe": "Qwen3Moe",
}  # fmt: skip
_POSITIONS = 131_072  # for a model that states no limit
_NOT_SERVED = ("name", "bench_", "aux_loss_coeff", "max_positions", "weights")


def hf_config_of(model: ModelSpec) -> dict[str, Any]:
    """It is read back, so that a setting which it fails to state is refused, and no other model is served."""
    way_out = "Name its checkpoint: model=hf model.source=DIR_OR_HUB_ID model.weights=random downloads no weights."
    if model.family not in _CLASSES:
        raise InputError(f"model={model.name}: the harness writes no config.json for {model.family}. {way_out}")
    config = _written(model)
    read = from_dict(ModelSpec, model_settings(config) | {"name": model.name})
    for name in (each.name for each in dataclasses.fields(ModelSpec)):
        if not name.startswith(_NOT_SERVED) and getattr(read, name) != getattr(model, name):
            raise InputError(f"model={model.name}: the harness cannot state its {name} in a config.json. {way_out}")
    return config


def _written(model: ModelSpec) -> dict[str, Any]:
    config: dict[str, Any] = {
        "architectures": [f"{_CLASSES[model.family]}ForCausalLM"],
        "model_type": model.family,
        "torch_dtype": "bfloat16",
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden,
        "intermediate_size": model.ffn or model.expert_ffn,
        "hidden_act": "silu",
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "head_dim": model.head_dim,
        "vocab_size": model.vocab,
        "tie_word_embeddings": model.tied_embeddings,
        "rms_norm_eps": model.norm_eps,
        "rope_theta": float(model.rope_theta),
        "max_position_embeddings": model.max_positions or _POSITIONS,
        "sliding_window": model.sliding_window or None,
        "bos_token_id": BEGIN_TOKEN,
        "eos_token_id": END_TOKEN,
    }
    if model.rope_scaling_factor:
        config["rope_scaling"] = {
            "rope_type": "llama3",
            "factor": float(model.rope_scaling_factor),
            "low_freq_factor": float(model.rope_low_freq_factor),
            "high_freq_factor": float(model.rope_high_freq_factor),
            "original_max_position_embeddings": model.rope_original_positions,
        }
    if model.family == "mixtral":
        config |= {"num_local_experts": model.experts, "num_experts_per_tok": model.top_k}
    elif model.experts:
        config |= {"num_experts": model.experts, "num_experts_per_tok": model.top_k}
        config |= {"moe_intermediate_size": model.expert_ffn, "norm_topk_prob": model.norm_topk_prob}
    return config
