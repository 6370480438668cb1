"""DeepSeek-V2: latent attention, and after the first dense layers routed experts beside ungated shared ones."""

from collections.abc import Iterator

from harness.architecture.family import Family, one_feed_forward
from harness.architecture.hf import HfConfig, Settings
from harness.architecture.model import ModelSpec
from harness.architecture.part import Layer
from harness.architecture.parts.latent_attention import SETTINGS, LatentAttention
from harness.architecture.parts.mlp import Mlp


def last_layer(model: ModelSpec) -> Layer:
    return Layer(LatentAttention(model), one_feed_forward(model))


def layers(model: ModelSpec) -> list[Layer]:
    """A proxy that is no deeper than the dense layers still ends in experts, as most of the model does."""
    dense = min(model.dense_first_layers, model.layers - 1)
    return [Layer(LatentAttention(model), Mlp(model, model.ffn or 0))] * dense + [last_layer(model)] * (
        model.layers - dense
    )


def problems(model: ModelSpec) -> Iterator[str]:
    if model.ffn is None and (model.dense_first_layers or not model.experts):
        yield "model: dense layers need ffn."
    if not model.experts and (model.top_k or model.expert_ffn or model.shared_expert_ffn):
        yield "model: top_k, expert_ffn and shared_expert_ffn need experts."


def read_attention(config: HfConfig) -> Settings:
    for key in ("attention_bias", "mlp_bias"):
        config.require(key, False)
    heads, rotary = config.read("num_attention_heads", int), config.read("qk_rope_head_dim", int, 64)
    uncompressed = config.as_written.get("q_lora_rank", True) is None
    settings = config.decoder(num_key_value_heads=heads)
    return settings | {
        "kv_heads": heads,
        "head_dim": config.read("qk_nope_head_dim", int, 128) + rotary,
        "q_lora_rank": 0 if uncompressed else config.read("q_lora_rank", int, 1536),
        "kv_lora_rank": config.read("kv_lora_rank", int, 512),
        "qk_rope_dim": rotary,
        "v_head_dim": config.read("v_head_dim", int, 128),
        "yarn_mscale": config.read("mscale_all_dim", float, 0) if "rope_scaling_factor" in settings else 0.0,
    }


def read_feed_forwards(config: HfConfig, routing: Settings, dense: int, shared: int) -> Settings:
    """`dense` and `shared` are transformers' default counts of dense layers and of shared experts."""
    config.require("moe_layer_freq", 1)
    dense = config.read("first_k_dense_replace", int, dense)
    if dense >= config.read("num_hidden_layers", int):
        return config.mlp()
    width = config.read("moe_intermediate_size", int)
    return (config.mlp() if dense else {}) | routing | {
        "dense_first_layers": dense,
        "experts": config.read("n_routed_experts", int),
        "top_k": config.read("num_experts_per_tok", int),
        "expert_ffn": width,
        "shared_expert_ffn": config.read("n_shared_experts", int, shared) * width,
        "shared_expert_gate": False,
    }  # fmt: skip


def read_config(config: HfConfig) -> Settings:
    """Whatever `norm_topk_prob` says, transformers leaves this family's routing weights as they are."""
    config.require("topk_method", "greedy")
    routing = {
        "router_scale": config.read("routed_scaling_factor", float, 1),
        "aux_loss_coeff": config.read("aux_loss_alpha", float, 0.001),
    }
    return read_attention(config) | read_feed_forwards(config, routing, dense=0, shared=2)


FAMILY = Family(
    layers=layers,
    problems=problems,
    read_config=read_config,
    mtp_layer=last_layer,
    own_settings=("dense_first_layers", "shared_expert_ffn", "mtp_layers", *SETTINGS),
    checkpoint_names={".shared_expert.": ".shared_experts."},
    tiny="tiny_deepseek",
)
