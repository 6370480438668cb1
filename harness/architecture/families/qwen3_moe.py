"""Qwen3-MoE: Qwen3 with routed experts in every layer."""

from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    experts = config.experts("moe_intermediate_size", config.read("norm_topk_prob", bool, False))
    return config.decoder() | config.bias() | experts | {"qk_norm": True}


FAMILY = Family(layers=uniform_layers, problems=one_feed_forward_problems, read_config=read_config)
