"""A Spec as Megatron's three config objects. A setting that none of them has is refused, never dropped."""

import dataclasses
from typing import Any, NamedTuple

import megatron.core
import torch
import torch.nn.functional as F
from megatron.core.activations import squared_relu
from megatron.core.distributed import DistributedDataParallelConfig
from megatron.core.fusions.fused_bias_geglu import quick_gelu
from megatron.core.optimizer import OptimizerConfig
from megatron.core.transformer import MLATransformerConfig, TransformerConfig
from megatron.core.transformer.enums import AttnBackend

from harness.architecture.parts.experts import BIAS_UPDATE_RATE
from harness.architecture.parts.mlp import CLAMP, Mlp
from harness.architecture.whole import architecture_of
from harness.backends.decoder_trainer import ADAM_BETAS, ADAM_EPS
from harness.backends.megatron.latent_attention import latent_settings
from harness.config.errors import InputError, first_line
from harness.config.megatron import megatron_settings, settings_for_version, shards_by_matrix
from harness.config.spec import ModelSpec, Spec
from harness.models.weights import INIT_STD

_DTYPES = ("float32", "bfloat16", "float16", "uint8")
_LEAST_BUCKET, _BUCKET_PER_RANK = 40_000_000, 1_000_000  # Megatron's own sizes, in parameters
_LAYER_WISE = "use_layer_wise_distributed_optimizer"
_ACTIVATIONS: dict[str, dict[str, Any]] = {
    "swiglu": {"activation_func": F.silu},
    "gelu": {"activation_func": F.gelu},
    "squared_relu": {"activation_func": squared_relu},
    "clamped_quick_geglu": {
        "activation_func": quick_gelu,
        "activation_func_clamp_value": CLAMP,
        "glu_linear_offset": 1.0,
    },
}


class Configs(NamedTuple):
    model: Any
    ddp: Any
    optimizer: Any


def build_configs(spec: Spec, with_te: bool) -> Configs:
    version = megatron.core.__version__
    asked = settings_for_version(megatron_settings(spec), version)
    settings = _model_settings(spec.model) | _training_settings(spec) | _kernel_settings(spec, with_te) | asked
    model_kind = MLATransformerConfig if spec.model.kv_lora_rank else TransformerConfig
    kinds = (model_kind, DistributedDataParallelConfig, OptimizerConfig)
    fields = [{field.name for field in dataclasses.fields(kind)} for kind in kinds]
    if unknown := sorted(settings.keys() - set().union(*fields)):
        raise InputError(f"megatron-core {version} has no setting {unknown[0]}.")
    if not with_te and (settings.get("fp8") or settings.get("fp4")):  # Megatron would train on, unquantized
        raise InputError(f"precision={spec.precision.name} on Megatron needs Transformer Engine. Try precision=bf16.")
    if settings.get("optimizer_cuda_graph"):  # only Megatron's own training loop captures it
        raise InputError("megatron.optimizer_cuda_graph is not supported: the optimizer's step is never captured.")
    settings = _fsdp_settings(settings) | settings  # a release that lacks one of these does not need it
    if shards_by_matrix(settings) and _LAYER_WISE in set().union(*fields):  # as Megatron's own arguments derive them
        settings = {"layer_wise_param_layout": "compact"} | settings | {_LAYER_WISE: True}
        settings["use_distributed_optimizer"] = False
    if settings.get("fp4_param") and settings.get("use_precision_aware_optimizer"):
        # With no FP8 recipe, the optimizer tries to update FP4 weights in place. Megatron-Bridge leaves this one.
        settings["fp8_recipe"] = "tensorwise"
    try:
        values = {name: _as_object(name, value) for name, value in settings.items()}
        configs = Configs(
            *(kind(**{k: values[k] for k in names & values.keys()}) for kind, names in zip(kinds, fields, strict=True))
        )
        if hasattr(configs.optimizer, "validate"):  # 0.21 would wait until the model is built
            configs.optimizer.validate()
    except (AssertionError, ValueError, KeyError) as error:
        raise InputError(f"megatron-core {version} refuses the settings: {first_line(error)}") from None
    return configs


def _fsdp_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Megatron's training loop derives these, and its wrappers do not."""
    if not settings.get("use_megatron_fsdp"):
        return {}
    graphs = settings.get("cuda_graph_impl", "none")
    return {
        # Otherwise FSDP leaves the gradients where a precision-aware optimizer does not look, and nothing is learnt.
        "megatron_fsdp_use_decoupled_grad": bool(settings.get("use_precision_aware_optimizer")),
        "megatron_fsdp_cuda_graph_mode": graphs != "none",
        "fsdp_all_gather_in_start_param_sync": graphs != "full_iteration",
        **({"megatron_fsdp_main_grads_dtype": "float32"} if settings["grad_reduce_in_fp32"] else {}),
    }


def _as_object(name: str, value: Any) -> Any:
    if name.endswith("dtype") and value in _DTYPES:
        return getattr(torch, value)
    return AttnBackend[value] if name == "attention_backend" else value


def _model_settings(model: ModelSpec) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "num_layers": model.layers,
        "hidden_size": model.hidden,
        "num_attention_heads": model.heads,
        "num_query_groups": model.kv_heads,
        "kv_channels": model.head_dim,
        "ffn_hidden_size": model.ffn or model.expert_ffn,
        "normalization": "RMSNorm" if model.norm == "rmsnorm" else "LayerNorm",
        "layernorm_epsilon": model.norm_eps,
        "layernorm_zero_centered_gamma": model.zero_centered_norm,
        "gated_linear_unit": model.gated,
        **_ACTIVATIONS[model.activation],
        "add_bias_linear": model.bias,
        "add_qkv_bias": model.qkv_bias,
        "qk_layernorm": model.qk_norm,
        "attention_output_gate": model.attention_output_gate,
        "hidden_dropout": 0.0,
        "attention_dropout": 0.0,
        "init_method_std": INIT_STD,
    }
    settings |= latent_settings(model) if model.kv_lora_rank else {}
    settings |= _expert_settings(model) if model.experts else {}
    if model.sliding_window:
        mixers = [layer.mixer for layer in architecture_of(model).layers]
        settings["window_size"] = (model.sliding_window - 1, 0)  # the positions before a query, and after it
        settings["window_attn_skip_freq"] = [int(getattr(mixer, "window", 0) > 0) for mixer in mixers]
    if model.attention_sinks:
        settings["softmax_type"] = "learnable"
    if model.mtp_layers:
        settings |= {"mtp_num_layers": model.mtp_layers, "mtp_loss_scaling_factor": model.mtp_loss_scale}
    settings |= _hybrid_settings(model) if model.layer_pattern else {}
    if model.full_attention_interval > 1:
        settings |= {
            "experimental_attention_variant": "gated_delta_net",
            "linear_attention_freq": model.full_attention_interval,
            "linear_conv_kernel_dim": model.gdn_conv_kernel,
            "linear_key_head_dim": model.gdn_key_head_dim,
            "linear_value_head_dim": model.gdn_value_head_dim,
            "linear_num_key_heads": model.gdn_key_heads,
            "linear_num_value_heads": model.gdn_value_heads,
        }
    return settings


def _hybrid_settings(model: ModelSpec) -> dict[str, Any]:
    mixer = {
        "mamba_num_heads": model.mamba_heads,
        "mamba_head_dim": model.mamba_head_dim,
        "mamba_state_dim": model.mamba_state,
        "mamba_num_groups": model.mamba_groups,
    }
    return {"is_hybrid_model": True} | mixer | ({"mtp_use_repeated_layer": True} if model.mtp_layers else {})


def _expert_settings(model: ModelSpec) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "num_moe_experts": model.experts,
        "moe_router_topk": model.top_k,
        "moe_ffn_hidden_size": model.expert_ffn,
        "moe_router_pre_softmax": not model.norm_topk_prob,
        "moe_router_score_function": model.router_score,
        "moe_router_enable_expert_bias": model.router_expert_bias,
        "moe_router_bias_update_rate": BIAS_UPDATE_RATE,
        "moe_router_load_balancing_type": "seq_aux_loss",
        "moe_aux_loss_coeff": model.aux_loss_coeff,
        "moe_token_dispatcher_type": "alltoall",
    }
    layers = architecture_of(model).layers
    if any(isinstance(layer.feed_forward, Mlp) for layer in layers):
        settings["moe_layer_freq"] = [int(bool(layer.routed_parameters)) for layer in layers]
    if model.router_groups > 1:
        settings |= {"moe_router_num_groups": model.router_groups, "moe_router_group_topk": model.router_group_top_k}
    if model.router_scale != 1:
        settings["moe_router_topk_scaling_factor"] = model.router_scale
    if model.moe_latent:
        settings["moe_latent_size"] = model.moe_latent
    if model.shared_expert_ffn:
        settings["moe_shared_expert_intermediate_size"] = model.shared_expert_ffn
        settings["moe_shared_expert_gate"] = model.shared_expert_gate
    return settings


def _training_settings(spec: Spec) -> dict[str, Any]:
    interleaved = spec.parallel.vp > 1
    return {
        "bf16": spec.precision.dtype == "bfloat16",
        "params_dtype": spec.precision.dtype,
        "pipeline_dtype": spec.precision.dtype,
        "deallocate_pipeline_outputs": spec.device == "cuda",  # gloo may still be sending what this frees
        # Over gloo, batched sends give an interleaved pipeline wrong gradients, and no error.
        "overlap_p2p_comm": interleaved,
        "batch_p2p_comm": not interleaved,
        "use_distributed_optimizer": True,
        "grad_reduce_in_fp32": True,
        "overlap_grad_reduce": True,
        "overlap_param_gather": True,
        "align_param_gather": interleaved,
        "bucket_size": max(_LEAST_BUCKET, _BUCKET_PER_RANK * spec.data_ranks),
        "lr": spec.train.lr,
        "min_lr": spec.train.lr,
        "weight_decay": spec.train.weight_decay,
        "clip_grad": spec.train.clip_norm,
        "adam_beta1": ADAM_BETAS[0],
        "adam_beta2": ADAM_BETAS[1],
        "adam_eps": ADAM_EPS,
    }


def _kernel_settings(spec: Spec, with_te: bool) -> dict[str, Any]:
    model = spec.model
    settings: dict[str, Any] = {
        "transformer_impl": "transformer_engine" if with_te else "local",
        # For GELU it is also the tanh form, which our decoder uses. A dense MLP has no fused form of the others.
        "bias_activation_fusion": model.activation in ("swiglu", "gelu") or (model.gated and not model.ffn),
        "bias_dropout_fusion": not (model.bias and model.experts),  # the grouped experts refuse it
    }
    if not with_te:
        if spec.train.attention != "auto":
            raise InputError(f"train.attention={spec.train.attention} on Megatron needs Transformer Engine.")
        return settings
    return settings | {
        "attention_backend": {"auto": "auto", "cudnn": "fused", "flash": "flash"}[spec.train.attention],
        "apply_rope_fusion": model.position == "rope",
        "gradient_accumulation_fusion": _can_fuse_gradient_accumulation(),
        "cross_entropy_loss_fusion": True,
        "moe_grouped_gemm": bool(model.experts),
        "moe_permute_fusion": bool(model.experts),
        "use_fused_weighted_squared_relu": bool(model.experts) and model.activation == "squared_relu",
    }


def _can_fuse_gradient_accumulation() -> bool:
    """The output layer is Megatron's own, and needs Apex's kernel for it."""
    from megatron.core.tensor_parallel import layers

    return bool(layers._grad_accum_fusion_available)
