"""Mistral: Llama, with a sliding window in every layer in v0.1."""

from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers
from harness.architecture.hf import HfConfig, Settings, UnsupportedConfig


def read_window(config: HfConfig, default: int | None) -> Settings:
    """`default` is transformers' for a config that leaves the field out. A null or one past every position is none."""
    if config.as_written.get("sliding_window", default) is None:
        return {}
    if (window := config.read("sliding_window", int, default)) < 1:
        raise UnsupportedConfig(f"sliding_window={window} must be above 0, or null.")
    return {"sliding_window": window} if window < config.read("max_position_embeddings", int, 131_072) else {}


def read_config(config: HfConfig) -> Settings:
    return config.decoder(num_key_value_heads=8) | config.mlp() | read_window(config, default=4096)


FAMILY = Family(
    layers=uniform_layers, problems=one_feed_forward_problems, read_config=read_config, own_settings=("sliding_window",)
)
