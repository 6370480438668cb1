"""DeepSeek-V3 and Kimi K2: DeepSeek-V2 with a sigmoid router, which a bias balances and groups limit."""

import dataclasses

from harness.architecture.families import deepseek_v2
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    """As transformers builds it, so without MTP."""
    routing = {
        "router_score": "sigmoid",
        "router_expert_bias": True,
        "router_groups": config.read("n_group", int, 8),
        "router_group_top_k": config.read("topk_group", int, 4),
        "router_scale": config.read("routed_scaling_factor", float, 2.5),
        "norm_topk_prob": config.read("norm_topk_prob", bool, True),
        "aux_loss_coeff": config.read("aux_loss_alpha", float, 0.0001),
    }
    return {
        **deepseek_v2.read_attention(config),
        **deepseek_v2.read_feed_forwards(config, routing, dense=3, shared=1),
        "qk_rope_interleaved": config.read("rope_interleave", bool, True),
    }


FAMILY = dataclasses.replace(deepseek_v2.FAMILY, read_config=read_config, other_model_types=("kimi_k2",))
