"""Qwen3-Next: gated DeltaNets, with gated attention in every Nth layer, and a shared expert beside the routed ones."""

from collections.abc import Iterator

from harness.architecture.family import Family, one_feed_forward, one_feed_forward_problems
from harness.architecture.hf import HfConfig, Settings, UnsupportedConfig
from harness.architecture.model import ModelSpec
from harness.architecture.part import Layer
from harness.architecture.parts.attention import Attention
from harness.architecture.parts.delta_net import SIZES, DeltaNet


def layers(model: ModelSpec) -> list[Layer]:
    attending, recurrent = (Layer(mixer(model), one_feed_forward(model)) for mixer in (Attention, DeltaNet))
    return [attending if model.has_attention(index) else recurrent for index in range(model.layers)]


def problems(model: ModelSpec) -> Iterator[str]:
    if not model.experts or model.norm != "rmsnorm" or model.position != "rope":
        yield f"model: the {model.family} family needs experts, norm=rmsnorm and position=rope."
    yield from one_feed_forward_problems(model)


def read_config(config: HfConfig) -> Settings:
    """As transformers builds it, so without MTP."""
    experts = config.experts("moe_intermediate_size", config.read("norm_topk_prob", bool, True))
    return read_mixers(config) | experts | {"shared_expert_ffn": config.read("shared_expert_intermediate_size", int)}


def read_mixers(config: HfConfig) -> Settings:
    """Everything but the feed-forward."""
    config.require("attn_output_gate", True)
    return {
        **config.decoder(head_dim=256, partial_rotary_factor=0.25),
        **config.bias(),
        "qk_norm": True,
        "zero_centered_norm": True,
        "attention_output_gate": True,
        "full_attention_interval": _interval(config),
        "gdn_key_heads": config.read("linear_num_key_heads", int),
        "gdn_value_heads": config.read("linear_num_value_heads", int),
        "gdn_key_head_dim": config.read("linear_key_head_dim", int),
        "gdn_value_head_dim": config.read("linear_value_head_dim", int),
        "gdn_conv_kernel": config.read("linear_conv_kernel_dim", int),
    }


def _interval(config: HfConfig) -> int:
    kinds, count = config.stated.get("layer_types"), config.read("num_hidden_layers", int)
    if kinds is None:
        return config.read("full_attention_interval", int, 4)
    if not isinstance(kinds, list) or len(kinds) != count:
        raise UnsupportedConfig(f"layer_types must be a list of {count}, one for each layer.")
    interval = [*kinds, "full_attention"].index("full_attention") + 1
    if kinds != ["linear_attention" if (n + 1) % interval else "full_attention" for n in range(count)]:
        raise UnsupportedConfig("layer_types must be linear_attention, with full_attention at every Nth layer.")
    return interval


FAMILY = Family(
    layers=layers,
    problems=problems,
    read_config=read_config,
    own_settings=(
        "shared_expert_ffn", "attention_output_gate", "zero_centered_norm", "rotary_fraction",
        "full_attention_interval", "mtp_layers", *SIZES,
    ),
    tiny="tiny_next",
)  # fmt: skip
