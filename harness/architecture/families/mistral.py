"""Mistral from v0.2 on, which attends to the whole sequence, and so computes what Llama does."""

from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers
from harness.architecture.hf import HfConfig, Settings, UnsupportedConfig


def refuse_window(config: HfConfig, default: int | None) -> None:
    """`default` is transformers' for a config that leaves the field out. A null means no window."""
    if config.as_written.get("sliding_window", default) is None:
        return
    window = config.read("sliding_window", int, default)
    if window < config.read("max_position_embeddings", int, 131_072):
        raise UnsupportedConfig(f"sliding_window={window} is not supported; only null, or one past every position, is.")


def read_config(config: HfConfig) -> Settings:
    refuse_window(config, default=4096)
    return config.decoder(num_key_value_heads=8) | config.mlp()


FAMILY = Family(layers=uniform_layers, problems=one_feed_forward_problems, read_config=read_config)
