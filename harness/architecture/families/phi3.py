"""Phi-3 and Phi-4: Llama, with its projections stored fused, and perhaps a window or LongRoPE."""

from harness.architecture.families.mistral import read_window
from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    config.ignore_unless("resid_pdrop", 0)
    config.ignore_unless("embd_pdrop", 0)
    if config.rope_type in ("su", "yarn"):  # its first configs called LongRoPE so
        config.stated["rope_type"] = "longrope"
    heads = config.read("num_attention_heads", int)
    decoder = config.decoder(num_key_value_heads=heads, rms_norm_eps=1e-5, partial_rotary_factor=1)
    return decoder | config.mlp() | read_window(config, default=None)


FAMILY = Family(
    layers=uniform_layers,
    problems=one_feed_forward_problems,
    read_config=read_config,
    own_settings=("rotary_fraction", "sliding_window"),
    checkpoint_sources={
        "attention.qkv.weight": ("self_attn.qkv_proj.weight",) * 3,
        "feed_forward.up.weight": ("mlp.gate_up_proj.weight",) * 2,
    },
)
