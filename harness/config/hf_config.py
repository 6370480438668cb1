"""A Hugging Face config.json as model settings. What our decoder would compute differently is refused."""

from collections.abc import Callable
from typing import Any

from harness.config.errors import InputError
from harness.config.hf_quantization import checkpoint_format, precision_advice
from harness.config.hub import ModelFiles
from harness.config.text_files import read_json_object

FAMILIES = ("llama", "qwen3", "qwen3_moe", "qwen3_next")
_ONLY_SUPPORTED = {
    "hidden_act": "silu",
    "attention_dropout": 0,
    "use_sliding_window": False,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "partial_rotary_factor": 1,
}
_HEAD_DIMS = {"qwen3": 128, "qwen3_next": 256}  # transformers' defaults
_FINE_TUNING_LR = 2e-5  # a pretraining rate would wreck trained weights in the first steps


def read_model(source: str, revision: str | None, weights: str | None) -> dict[str, Any]:
    files = ModelFiles("model.source", source, revision)
    path = files.require("config.json")
    config = read_json_object(path, max_mib=1)
    try:
        shape = model_settings(config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    weights = weights or ("pretrained" if files.has_weights() else "random")
    if weights == "pretrained":
        if quantized := checkpoint_format(files):
            raise InputError(
                f"model.source: {source} holds quantized weights ({quantized}), which cannot be loaded. "
                f"Add model.weights=random, and {precision_advice(quantized)}."
            )
        shape["bench_lr"] = _FINE_TUNING_LR
    folder = files.folder
    commit = None if folder else path.parent.name  # the Hub's cache names a snapshot after its commit
    return shape | {"name": "hf", "source": str(folder or source), "revision": commit, "weights": weights}


def model_settings(config: dict[str, Any]) -> dict[str, Any]:
    family = config.get("model_type")
    if family not in FAMILIES:
        raise InputError(f"model_type is {family!r}; the supported ones are {', '.join(FAMILIES)}.")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise InputError("the RoPE parameters must be an object.")
    stated = {key: value for key, value in (config | rope).items() if value is not None}
    rotary_fraction = stated.pop("partial_rotary_factor", 0.25) if family == "qwen3_next" else 1
    for key, supported in _ONLY_SUPPORTED.items():
        if stated.get(key, supported) != supported:
            raise InputError(f"{key}={stated[key]} is not supported; only {supported} is.")

    def read(key: str, kind: type, default: Any = None) -> Any:
        value = stated.get(key, default)
        if value is None:
            raise InputError(f"{key} is missing.")
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise InputError(f"{key} must be of type {kind.__name__}, not {value!r}.")
        return kind(value)

    bias = read("attention_bias", bool, False)
    if bias != read("mlp_bias", bool, False):
        raise InputError("attention_bias and mlp_bias must be equal.")
    hidden, heads = read("hidden_size", int), read("num_attention_heads", int)
    positions = read("max_position_embeddings", int, 4096)
    settings = {
        "family": family,
        "layers": read("num_hidden_layers", int),
        "hidden": hidden,
        "heads": heads,
        "kv_heads": read("num_key_value_heads", int, heads if family == "llama" else None),
        "head_dim": read("head_dim", int, _HEAD_DIMS.get(family, hidden // max(heads, 1))),
        "vocab": read("vocab_size", int),
        "tied_embeddings": read("tie_word_embeddings", bool, False),
        "norm_eps": read("rms_norm_eps", float, 1e-6),
        "qk_norm": family != "llama",
        "bias": bias,
        "rope_theta": read("rope_theta", float, 10_000),
        "max_positions": positions,
        "bench_seq_len": min(positions, 4096),
    }
    rope_type = stated.get("rope_type", stated.get("type", "default"))
    if rope_type == "llama3":
        settings |= {
            "rope_scaling_factor": read("factor", float),
            "rope_low_freq_factor": read("low_freq_factor", float),
            "rope_high_freq_factor": read("high_freq_factor", float),
            "rope_original_positions": read("original_max_position_embeddings", int),
        }
    elif rope_type != "default":
        raise InputError(f"rope_type={rope_type} is not supported; default and llama3 are.")
    if family == "qwen3_next":
        settings |= _next_settings(read, stated.get("layer_types"), settings["layers"])
        settings["rotary_fraction"] = read("partial_rotary_factor", float, rotary_fraction)
    elif family != "qwen3_moe":
        return settings | {"ffn": read("intermediate_size", int)}
    return settings | {
        "experts": read("num_experts", int, stated.get("num_local_experts")),
        "top_k": read("num_experts_per_tok", int),
        "expert_ffn": read("moe_intermediate_size", int),
        "norm_topk_prob": read("norm_topk_prob", bool, family == "qwen3_next"),
        "aux_loss_coeff": read("router_aux_loss_coef", float, 0.001),
    }


def _next_settings(read: Callable[..., Any], layer_types: Any, layers: int) -> dict[str, Any]:
    """As transformers builds Qwen3-Next, so without MTP."""
    interval = read("full_attention_interval", int, 4)
    if layer_types is not None:
        if not isinstance(layer_types, list) or len(layer_types) != layers:
            raise InputError(f"layer_types must be a list of {layers}, one for each layer.")
        interval = [*layer_types, "full_attention"].index("full_attention") + 1
        if layer_types != ["linear_attention" if (n + 1) % interval else "full_attention" for n in range(layers)]:
            raise InputError("layer_types must have full_attention at every Nth layer, and linear_attention between.")
    return {
        "zero_centered_norm": True,
        "attention_output_gate": True,
        "shared_expert_ffn": read("shared_expert_intermediate_size", int),
        "full_attention_interval": interval,
        "gdn_key_heads": read("linear_num_key_heads", int),
        "gdn_value_heads": read("linear_num_value_heads", int),
        "gdn_key_head_dim": read("linear_key_head_dim", int),
        "gdn_value_head_dim": read("linear_value_head_dim", int),
        "gdn_conv_kernel": read("linear_conv_kernel_dim", int),
    }
