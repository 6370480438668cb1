"""Qwen3: Llama with a norm on each head's queries and keys."""

from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    return config.decoder(head_dim=128) | config.bias() | config.mlp() | {"qk_norm": True}


FAMILY = Family(layers=uniform_layers, problems=one_feed_forward_problems, read_config=read_config)
