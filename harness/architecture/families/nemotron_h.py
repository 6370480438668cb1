"""Nemotron-H and Nemotron 3: each layer is one part, named by a letter of a pattern, and most mixers are Mamba-2."""

import re
from collections.abc import Callable, Iterator

from harness.architecture.family import Family
from harness.architecture.hf import HfConfig, Settings, UnsupportedConfig
from harness.architecture.model import ModelSpec
from harness.architecture.part import Layer, Part
from harness.architecture.parts.attention import Attention
from harness.architecture.parts.experts import Experts
from harness.architecture.parts.mamba import SIZES, Mamba
from harness.architecture.parts.mlp import Mlp

_MIXERS: dict[str, Callable[[ModelSpec], Part]] = {"M": Mamba, "*": Attention}
_FEED_FORWARDS: dict[str, Callable[[ModelSpec], Part]] = {"-": lambda model: Mlp(model, model.ffn or 0), "E": Experts}
_LEGEND = "M (Mamba-2), * (attention), - (MLP) or E (experts)"
_ONE_LAYER = re.compile(r"[M*][-E]?|[-E]")
_FIXED = {"activation": "squared_relu", "position": "none", "norm": "rmsnorm"}
_LETTERS = {
    "linear_attention": "M", "mamba": "M", "full_attention": "*", "attention": "*", "mlp": "-", "moe": "E",
}  # fmt: skip
_ONLY_SUPPORTED = {
    "mlp_hidden_act": "relu2", "mamba_hidden_act": "silu", "use_conv_bias": True, "mamba_conv_bias": True,
    "use_bias": False, "mlp_bias": False, "attention_bias": False, "mamba_proj_bias": False,
    "residual_in_fp32": False, "attention_dropout": 0, "hidden_dropout": 0, "sliding_window": None,
}  # fmt: skip


def _layer(model: ModelSpec, letters: str) -> Layer:
    mixer, feed_forward = _MIXERS.get(letters[:1]), _FEED_FORWARDS.get(letters[-1:])
    return Layer(mixer(model) if mixer else None, feed_forward(model) if feed_forward else None)


def layers(model: ModelSpec) -> list[Layer]:
    """A shallower proxy takes the pattern's start."""
    letters = (model.layer_pattern or "")[: model.layers]
    kinds = {letter: _layer(model, letter) for letter in set(letters)}
    return [kinds[letter] for letter in letters]


def problems(model: ModelSpec) -> Iterator[str]:
    pattern = model.layer_pattern or ""
    if not pattern or not set(pattern) <= {*_MIXERS, *_FEED_FORWARDS}:
        yield f"model.layer_pattern needs a letter for each layer: {_LEGEND}."
    if model.layers > len(pattern):
        yield f"model.layers={model.layers} is past the {len(pattern)} letters of model.layer_pattern. Lengthen that."
    if model.mtp_layers and not _ONE_LAYER.fullmatch(model.mtp_pattern or ""):
        yield f"model.mtp_layers={model.mtp_layers} needs model.mtp_pattern: a mixer, a feed-forward or both, as '*E'."
    used = pattern[: model.layers] + (model.mtp_pattern or "") * bool(model.mtp_layers)
    for letter, setting in (("-", "ffn"), ("E", "experts")):
        if letter in used and not getattr(model, setting):
            yield f"model.{setting} must be above 0, as the pattern has {letter} layers."
    for setting, value in _FIXED.items():
        if getattr(model, setting) != value:
            yield f"model: the nemotron_h family needs {setting}={value}, not {getattr(model, setting)}."
    if model.bias or model.qkv_bias or model.qk_norm:
        yield "model: the nemotron_h family has no bias, qkv_bias or qk_norm."


def read_config(config: HfConfig) -> Settings:
    """As transformers builds it, so without MTP. Its defaults, and the older names that it takes, are transformers'."""
    for key, supported in _ONLY_SUPPORTED.items():
        config.require(key, supported)
    pattern = _pattern(config, "layers_block_type", "hybrid_override_pattern")
    heads = config.read("num_attention_heads", int)
    settings = _FIXED | {
        "layers": len(pattern),
        "layer_pattern": pattern,
        "hidden": config.read("hidden_size", int),
        "heads": heads,
        "kv_heads": config.read("num_key_value_heads", int, heads if "num_key_value_heads" in config.as_written else 8),
        "head_dim": config.read("head_dim", int, config.stated.get("attention_head_dim", 128)),
        "vocab": config.read("vocab_size", int),
        "tied_embeddings": config.read("tie_word_embeddings", bool, False),
        "norm_eps": config.read("layer_norm_epsilon", float, 1e-5),
        "bench_seq_len": 8192,
        "mamba_heads": config.read("mamba_num_heads", int, 128),
        "mamba_head_dim": config.read("mamba_head_dim", int, 64),
        "mamba_state": config.read("ssm_state_size", int, 128),
        "mamba_groups": config.read("mamba_n_groups", int, config.read("n_groups", int, 8)),
        "mamba_conv_kernel": config.read("mamba_d_conv", int, config.read("conv_kernel", int, 4)),
    }
    if config.read("num_nextn_predict_layers", int, 0):  # for a model.mtp_layers= beside it
        settings["mtp_pattern"] = _pattern(config, "mtp_layers_block_type", "mtp_hybrid_override_pattern", "*E")
    return settings | (config.mlp() if "-" in pattern else {}) | (_experts(config) if "E" in pattern else {})


def _experts(config: HfConfig) -> Settings:
    groups = config.read("n_group", int, 1)
    return {
        "experts": config.read("n_routed_experts", int, config.stated.get("num_local_experts")),
        "top_k": config.read("num_experts_per_tok", int),
        "expert_ffn": config.read("moe_intermediate_size", int),
        "shared_expert_ffn": config.read("moe_shared_expert_intermediate_size", int),
        "shared_expert_gate": False,
        "moe_latent": config.read("moe_latent_size", int, 0),
        "norm_topk_prob": config.read("norm_topk_prob", bool, True),
        "aux_loss_coeff": config.read("router_aux_loss_coef", float, 1e-4),  # Megatron-Bridge's
        "router_score": "sigmoid",
        "router_expert_bias": True,
        "router_groups": groups,
        "router_group_scores": 2 if groups > 1 else None,
        "router_group_top_k": config.read("topk_group", int, 1),
        "router_scale": config.read("routed_scaling_factor", float, 1),
    }


def _pattern(config: HfConfig, listed: str, spelt: str, default: str | None = None) -> str:
    """A config lists its layers by name, or spells them in letters."""
    if listed not in config.stated:
        letters = config.read(spelt, str, default)
        if not letters or not set(letters) <= set(_LETTERS.values()):
            raise UnsupportedConfig(f"{spelt} must have a letter for each layer: {_LEGEND}.")
        return letters
    names = config.read(listed, list)
    if not names or not all(isinstance(name, str) and name in _LETTERS for name in names):
        raise UnsupportedConfig(f"{listed} must name each layer as one of {', '.join(_LETTERS)}.")
    return "".join(_LETTERS[name] for name in names)


FAMILY = Family(
    layers=layers,
    problems=problems,
    read_config=read_config,
    mtp_layer=lambda model: _layer(model, model.mtp_pattern or ""),
    repeats_mtp=True,
    own_settings=("layer_pattern", "mtp_pattern", "mtp_layers", "shared_expert_ffn", *SIZES),
    checkpoint_names={
        ".embed_tokens.": ".embeddings.", "model.norm.": "model.norm_f.", ".input_layernorm.": ".norm.",
        ".post_attention_layernorm.": ".norm.", ".self_attn.": ".mixer.", ".mlp.": ".mixer.",
        "model.": "backbone.",
    },
    tiny="tiny_nemotron",
)  # fmt: skip
