"""Latent attention on Megatron: its config fields, and what its layer lacks."""

import functools
import math
from typing import Any

import torch
from megatron.core import tensor_parallel
from megatron.core.transformer.dot_product_attention import DotProductAttention
from torch import Tensor, nn

from harness.architecture.model import ModelSpec
from harness.architecture.parts.latent_attention import LATENT_NORM_EPS, LatentAttention
from harness.config.errors import InputError

# Transformer Engine fuses each latent's norm into its up-projection.
_LATENT_NORMS = ("q_layernorm", "kv_layernorm", "linear_q_up_proj", "linear_kv_up_proj")


def latent_settings(model: ModelSpec) -> dict[str, Any]:
    """The fields of MLATransformerConfig. Plain RoPE is YaRN with a factor of 1, as only YaRN has a fused kernel."""
    part, factor = LatentAttention(model), model.rope_scaling_factor or 1.0
    if not model.yarn_truncate:
        raise InputError("Megatron's latent attention has no model.yarn_truncate=false. Try backend=torch.")
    # Megatron scales the cosines and sines by the ratio of the factors that its two mscales give.
    mscale = 10 * (model.rotation_gain * part.mscale - 1) / math.log(factor) if factor > 1 else 1.0
    return {
        "multi_latent_attention": True,
        "q_lora_rank": model.q_lora_rank or None,
        "kv_lora_rank": model.kv_lora_rank,
        "qk_head_dim": part.unrotated_dim,
        "qk_pos_emb_head_dim": model.qk_rope_dim,
        "v_head_dim": model.v_head_dim,
        "kv_channels": model.v_head_dim,
        "qk_layernorm": True,
        "rope_type": "yarn",
        "rotary_base": model.rope_theta,
        "rotary_scaling_factor": factor,
        "original_max_position_embeddings": model.rope_original_positions,
        "beta_fast": model.yarn_beta_fast,
        "beta_slow": model.yarn_beta_slow,
        "mscale": mscale,
        "mscale_all_dim": model.yarn_mscale,
    }


def complete_latent_attention(chunk: nn.Module, config: Any) -> None:
    """Gives the latents' norms their epsilon, for which older releases have no field, and mends the local layer."""
    local_and_split = config.transformer_impl == "local" and config.sequence_parallel
    for name, module in chunk.named_modules():
        if name.endswith(_LATENT_NORMS) and hasattr(module, "eps"):
            vars(module)["eps"] = LATENT_NORM_EPS
        if name.endswith("linear_kv_down_proj") and local_and_split:
            module.register_forward_hook(_split_by_tokens)


def _split_by_tokens(_: nn.Module, __: Any, output: tuple[Tensor, None]) -> tuple[Tensor, None]:
    """As Transformer Engine's layer gives it. Split by features, the rotary key gets one rank's gradient alone."""
    whole = tensor_parallel.gather_from_tensor_model_parallel_region(output[0])
    return tensor_parallel.scatter_to_sequence_parallel_region(whole), None


@functools.cache
def allow_local_latent_attention() -> None:
    """Megatron's own attention takes keys and values of two widths, but refuses the arguments that name them."""
    build = DotProductAttention.__init__

    def build_without_widths(self: Any, *arguments: Any, k_channels: int = 0, v_channels: int = 0, **rest: Any) -> None:
        build(self, *arguments, **rest)

    DotProductAttention.__init__ = build_without_widths  # type: ignore[method-assign]


def with_interleaved_rope(rows: Tensor, model: ModelSpec, head: int) -> Tensor:
    """Megatron turns neighbouring features as a pair. The rotary ones are the last of each `head` rows."""
    if model.qk_rope_interleaved:
        return rows
    rest, rotary = rows.unflatten(0, (-1, head)).split([head - model.qk_rope_dim, model.qk_rope_dim], dim=1)
    return torch.cat([rest, torch.stack(rotary.chunk(2, dim=1), dim=2).flatten(1, 2)], dim=1).flatten(0, 1)
