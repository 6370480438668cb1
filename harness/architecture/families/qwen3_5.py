"""Qwen3.5's text model: Qwen3-Next's mixers before a dense MLP. On text alone, its multimodal RoPE is the plain one."""

import dataclasses

from harness.architecture.families import qwen3_next
from harness.architecture.family import one_feed_forward_problems
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    return qwen3_next.read_mixers(config) | config.mlp()


FAMILY = dataclasses.replace(
    qwen3_next.FAMILY,
    problems=one_feed_forward_problems,
    read_config=read_config,
    other_model_types=("qwen3_5_text",),
    checkpoint_sources={
        "attention.qkvz.weight": (*["linear_attn.in_proj_qkv.weight"] * 3, "linear_attn.in_proj_z.weight"),
        "attention.ba.weight": ("linear_attn.in_proj_b.weight", "linear_attn.in_proj_a.weight"),
    },
    tiny="tiny_qwen35",
)
