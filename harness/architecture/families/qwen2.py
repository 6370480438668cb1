"""Qwen2 and Qwen2.5: Llama with a bias on the queries, keys and values."""

from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    return config.decoder() | config.mlp() | {"qkv_bias": True}


FAMILY = Family(layers=uniform_layers, problems=one_feed_forward_problems, read_config=read_config)
