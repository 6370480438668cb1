"""Refuses a model whose shape does not hold together."""

from harness.config.errors import InputError
from harness.config.fields import check_fields
from harness.config.spec import ModelSpec

_DELTA_NET_SIZES = ("gdn_key_heads", "gdn_value_heads", "gdn_key_head_dim", "gdn_value_head_dim", "gdn_conv_kernel")
_NEXT_ONLY = (
    "shared_expert_ffn", "attention_output_gate", "zero_centered_norm", "rotary_fraction", "full_attention_interval",
    "mtp_layers", *_DELTA_NET_SIZES,
)  # fmt: skip


def check_model(model: ModelSpec) -> None:
    check_fields(ModelSpec, vars(model), "model.")
    if model.heads % model.kv_heads:
        raise InputError(f"model: heads={model.heads} must be a multiple of kv_heads={model.kv_heads}.")
    if model.position == "rope" and model.head_dim % 2:
        raise InputError(f"model: RoPE needs an even head_dim, not {model.head_dim}.")
    if model.position == "learned" and model.max_positions is None:
        raise InputError("model: position=learned needs max_positions.")
    if model.rope_high_freq_factor <= model.rope_low_freq_factor:
        raise InputError("model: rope_high_freq_factor must be above rope_low_freq_factor.")
    if model.weights == "pretrained" and model.source is None:
        raise InputError("model.weights=pretrained needs model=hf and model.source.")
    _check_next(model)
    if not model.experts:
        if model.ffn is None or model.top_k or model.expert_ffn:
            raise InputError("model: a dense model needs ffn; top_k and expert_ffn need experts.")
    elif not 1 <= model.top_k <= model.experts:
        raise InputError(f"model: top_k={model.top_k} must be between 1 and experts={model.experts}.")
    elif not model.expert_ffn or model.expert_ffn % 8 or model.hidden % 8:
        raise InputError(
            f"model: grouped products need hidden={model.hidden} and expert_ffn={model.expert_ffn} "
            "to be positive multiples of 8."
        )
    elif model.activation != "swiglu" or model.bias or model.ffn:
        raise InputError("model: experts are SwiGLU, have no bias, and take their width from expert_ffn, not ffn.")


def _check_next(model: ModelSpec) -> None:
    if model.family != "qwen3_next":
        for name in _NEXT_ONLY:
            if getattr(model, name) != getattr(ModelSpec, name):
                raise InputError(f"model.{name} is for the qwen3_next family, not {model.family}. Try model=tiny_next.")
        return
    if not model.experts or model.norm != "rmsnorm" or model.position != "rope":
        raise InputError("model: the qwen3_next family needs experts, norm=rmsnorm and position=rope.")
    if model.rotary_fraction > 1 or not model.rotary_dim or model.rotary_dim % 2:
        raise InputError(
            f"model: RoPE turns head_dim={model.head_dim} x rotary_fraction={model.rotary_fraction} = "
            f"{model.rotary_dim} features, which must be an even number from 2 to {model.head_dim}."
        )
    if not model.gdn_layers:
        return
    for name in _DELTA_NET_SIZES:
        if not getattr(model, name):
            raise InputError(f"model.{name} must be above 0, as {model.gdn_layers} layers are DeltaNets.")
    if model.gdn_value_heads % model.gdn_key_heads:
        raise InputError(
            f"model: gdn_value_heads={model.gdn_value_heads} must be a multiple of gdn_key_heads={model.gdn_key_heads}."
        )
