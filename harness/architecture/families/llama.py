"""Llama 2 and 3."""

from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    return config.decoder(num_key_value_heads=config.read("num_attention_heads", int)) | config.bias() | config.mlp()


FAMILY = Family(layers=uniform_layers, problems=one_feed_forward_problems, read_config=read_config)
