"""Mixtral: Mistral with routed experts in every layer, whose weights are normalized."""

from harness.architecture.families.mistral import read_window
from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    config.ignore_unless("router_jitter_noise", 0)
    decoder = config.decoder(num_key_value_heads=8, rms_norm_eps=1e-5, rope_theta=1e6)
    return decoder | config.experts("intermediate_size", norm_topk_prob=True) | read_window(config, default=None)


FAMILY = Family(
    layers=uniform_layers,
    problems=one_feed_forward_problems,
    read_config=read_config,
    own_settings=("sliding_window",),
    checkpoint_names={".mlp.": ".block_sparse_moe.", ".gate_proj": ".w1", ".down_proj": ".w2", ".up_proj": ".w3"},
)
