"""GPT-OSS: a sliding window in every other layer, attention sinks, and biased experts with a clamped activation."""

from collections.abc import Iterator

from harness.architecture.family import Family, one_feed_forward_problems
from harness.architecture.hf import HfConfig, Settings, UnsupportedConfig
from harness.architecture.model import ModelSpec
from harness.architecture.part import Layer
from harness.architecture.parts.experts import Experts
from harness.architecture.parts.mlp import CLAMP
from harness.architecture.parts.windowed_attention import attention_with

# What transformers takes where a config has no RoPE parameters.
_USUAL_ROPE = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "original_max_position_embeddings": 4096}


def layers(model: ModelSpec) -> list[Layer]:
    pair = [Layer(attention_with(model, window), Experts(model)) for window in (model.sliding_window, 0)]
    return [pair[index % 2] for index in range(model.layers)]


def problems(model: ModelSpec) -> Iterator[str]:
    if not model.experts:
        yield "model: the gpt_oss family needs experts."
    yield from one_feed_forward_problems(model)


def read_config(config: HfConfig) -> Settings:
    # transformers reads neither `hidden_act` nor `use_sliding_window` for this family.
    fields = {key: value for key, value in config.as_written.items() if key not in ("hidden_act", "use_sliding_window")}
    if not fields.get("rope_scaling") and fields.get("rope_parameters") is None:
        fields["rope_parameters"] = _USUAL_ROPE
    config = HfConfig(fields)
    for key, supported in {"attention_bias": True, "swiglu_limit": CLAMP, "swiglu_alpha": 1.702}.items():
        config.require(key, supported)
    usual = {"head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150_000, "max_position_embeddings": 131_072}
    return {
        **config.decoder(num_key_value_heads=8, **usual),
        **config.experts("intermediate_size", norm_topk_prob=True),
        "activation": "clamped_quick_geglu",
        "bias": True,
        "attention_sinks": True,
        "sliding_window": _window(config),
    }


def _window(config: HfConfig) -> int:
    kinds, count = config.stated.get("layer_types"), config.read("num_hidden_layers", int)
    if kinds is not None:
        if not isinstance(kinds, list) or len(kinds) != count:
            raise UnsupportedConfig(f"layer_types must be a list of {count}, one for each layer.")
        if kinds == ["full_attention"] * count:
            return 0
        if kinds != ["full_attention" if index % 2 else "sliding_attention" for index in range(count)]:
            raise UnsupportedConfig("layer_types must be sliding_attention and full_attention by turns, in that order.")
    if config.as_written.get("sliding_window", 128) is None or (window := config.read("sliding_window", int, 128)) < 1:
        raise UnsupportedConfig("sliding_window must be above 0 where layer_types has sliding_attention.")
    return window


FAMILY = Family(
    layers=layers,
    problems=problems,
    read_config=read_config,
    own_settings=("sliding_window", "attention_sinks"),
    checkpoint_names={".mlp.gate.": ".mlp.router."},
    transposed_experts=True,
    tiny="tiny_oss",
)
