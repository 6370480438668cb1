"""The text model of Qwen3.5's mixtures: Qwen3-Next, with a checkpoint laid out as Qwen3.5's."""

import dataclasses

from harness.architecture.families import qwen3_5, qwen3_next
from harness.architecture.hf import HfConfig, Settings


def read_config(config: HfConfig) -> Settings:
    return qwen3_next.read_config(config) | {"norm_topk_prob": True}


FAMILY = dataclasses.replace(
    qwen3_next.FAMILY,
    read_config=read_config,
    other_model_types=("qwen3_5_moe_text",),
    checkpoint_sources=qwen3_5.FAMILY.checkpoint_sources,
)
