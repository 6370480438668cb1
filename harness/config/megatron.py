"""What a Spec asks of Megatron-Core: config fields by their 0.21 names, and environment variables.

Nothing here is stored in the Spec, so an override or a rerun cannot leave any of it stale.
"""

from collections.abc import Mapping
from typing import Any

from harness.config.megatron_finetune import for_finetuning
from harness.config.megatron_versions import settings_for_version
from harness.config.pipeline import NAMED_SPLITS
from harness.config.spec import Spec

__all__ = [
    "AUTO", "conditions", "derived_environment", "hybridep_domain_ranks", "megatron_settings",
    "pauses_garbage_collection", "settings_for_version", "shards_by_matrix",
]  # fmt: skip

AUTO = "auto"  # on wherever the setting's condition holds
_DOMAIN_RANKS = "NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"
_STEPS_WITHOUT_COLLECTING = 100  # Megatron-Bridge's interval
_FP8_RECIPES = {"current": "tensorwise", "delayed": "delayed", "block": "blockwise", "mx": "mxfp8"}


def megatron_settings(spec: Spec) -> dict[str, Any]:
    """Plain values for TransformerConfig, DistributedDataParallelConfig and OptimizerConfig."""
    settings = _layout(spec) | _recompute(spec) | _precision(spec)
    if not _shards_optimizer(spec):
        settings |= {"use_distributed_optimizer": False, "overlap_param_gather": False}
    if spec.model.experts:
        settings["moe_router_dtype"] = "fp32"  # as in our decoder
    if spec.parallel.cp > 1 and (spec.model.sliding_window or spec.model.attention_sinks):
        settings["cp_comm_type"] = "a2a"  # Transformer Engine's ring has neither
    if spec.train.routing == "balanced":
        settings["moe_router_force_load_balancing"] = True
    allowed = conditions(spec)
    for name, value in spec.megatron.items():
        if value != AUTO or name not in allowed:
            settings[name] = value
        elif allowed[name][0]:
            settings[name] = True
    if settings.get("moe_router_dtype") == "none":  # Megatron's word for the activations' dtype is None
        settings["moe_router_dtype"] = None
    settings = for_finetuning(spec, settings)
    settings = _implied(settings, spec) | settings
    return {name: value for name, value in settings.items() if name not in _idle(settings, spec)}


def conditions(spec: Spec) -> dict[str, tuple[bool, str]]:
    """The settings that take `auto`: whether each can be on in this job, and what it needs."""
    parallel, precision, asked = spec.parallel, spec.precision, spec.megatron
    fp8 = precision.scaling in ("current", "delayed", "mx"), "precision fp8cs, fp8ds or fp8mx"
    overlap = parallel.ep > 1 and (parallel.pp == 1 or parallel.vp > 1) and precision.dtype == "bfloat16"
    tp_overlap = parallel.tp > 1 and asked.get("sequence_parallel", True)
    hybrid = bool(spec.model.layer_pattern)  # it overlaps no all-to-all, and nothing in an MTP block
    overlap, tp_overlap = overlap and not hybrid, tp_overlap and not (hybrid and spec.model.mtp_layers)
    sums_only = parallel.fsdp or asked.get("nccl_ub") or asked.get("calculate_per_token_loss")
    sharded = _shards_optimizer(spec) and not shards_by_matrix(asked)
    return {
        "average_in_collective": (not sums_only, "no FSDP, no registered NCCL buffers and no per-token loss"),
        "fp8_dot_product_attention": fp8,
        "fp8_output_proj": (
            precision.scaling == "mx" and not spec.quantizes_frozen_once,
            "precision=fp8mx" + " and train.quantize_once=false" * spec.uses_lora,
        ),
        "fp8_param_gather": (fp8[0] and sharded, f"{fp8[1]}, and a distributed Adam"),
        "fp4_param_gather": (precision.scaling == "nvfp4" and sharded, "precision=nvfp4 and a distributed Adam"),
        "use_precision_aware_optimizer": (
            precision.number_format == "bf16" and sharded and asked.get("optimizer", "adam") == "adam",
            "precision=bf16 and a distributed Adam",
        ),
        "tp_comm_overlap": (
            tp_overlap and precision.scaling != "nvfp4" and not spec.model.kv_lora_rank,
            "parallel.tp above 1, no NVFP4, no latent attention, and no MTP in a hybrid model",
        ),
        "overlap_param_gather_with_optimizer_step": (
            parallel.vp > 1 and sharded,
            "parallel.vp above 1 and a distributed Adam",
        ),
        "overlap_moe_expert_parallel_comm": (
            overlap,
            "parallel.ep above 1, vp above 1 in a pipeline, no fp32 and no hybrid model",
        ),
        "delay_wgrad_compute": (
            overlap and bool(asked.get("overlap_moe_expert_parallel_comm")),
            "megatron.overlap_moe_expert_parallel_comm",
        ),
    }


def derived_environment(spec: Spec) -> dict[str, str]:
    """Variables that follow from other settings. One that `env.` states is left out, so that it wins."""
    if spec.backend.name != "megatron" or spec.device != "cuda":
        return {}
    settings, parallel = megatron_settings(spec), spec.parallel
    one_graph = settings.get("cuda_graph_impl") == "full_iteration"
    variables = {"TORCH_NCCL_AVOID_RECORD_STREAMS": "0" if one_graph else "1"}
    if not parallel.fsdp and not settings.get("nccl_ub"):  # expandable segments rule out buffers that NCCL registers
        reuse = ",graph_capture_record_stream_reuse:True" if one_graph else ""
        variables |= {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:True{reuse}", "NCCL_GRAPH_REGISTER": "0"}
    if not parallel.fsdp and parallel.tp * parallel.cp > 1 and (spec.hardware.compute_capability or 0) < 10:
        variables["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"  # before Blackwell, overlap relies on the launch order
    if spec.precision.scaling == "nvfp4":
        variables["NVTE_USE_FAST_MATH"] = "1"
    if settings.get("moe_flex_dispatcher_backend") == "hybridep" and (domain := spec.hardware.nvlink_gpus):
        group = parallel.ep * parallel.etp  # HybridEP cuts it into equal parts
        variables |= {
            _DOMAIN_RANKS: str(max(ranks for ranks in range(1, min(group, domain) + 1) if group % ranks == 0)),
            "NVLINK_DOMAIN_SIZE": str(domain),
            "USE_MNNVL": "1" if domain > (spec.hardware.gpus_per_node or domain) else "0",
        }
    return {name: value for name, value in variables.items() if name not in spec.env}


def hybridep_domain_ranks(spec: Spec) -> int | None:
    """How many consecutive ranks HybridEP is told to reach over NVLink. None if it is told nothing, or is not used."""
    on_megatron = spec.backend.name == "megatron" and spec.device == "cuda"
    if not on_megatron or megatron_settings(spec).get("moe_flex_dispatcher_backend") != "hybridep":
        return None
    told = (derived_environment(spec) | dict(spec.env)).get(_DOMAIN_RANKS, "")
    return (int(told) or None) if told.isdecimal() else None


def pauses_garbage_collection(spec: Spec) -> bool:
    """In the measured window, where one rank's collection holds up all. A long one could fill memory with cycles."""
    measured_steps = spec.train.steps - spec.train.warmup
    return spec.backend.name == "megatron" and not spec.recovers and measured_steps <= _STEPS_WITHOUT_COLLECTING


def shards_by_matrix(settings: Mapping[str, Any]) -> bool:
    """Whether the optimizer is Megatron's layer-wise one, which gives the state of each whole matrix to one rank."""
    optimizer = settings.get("optimizer", "adam")
    distributed = settings.get("use_distributed_optimizer", True) or settings.get(
        "use_layer_wise_distributed_optimizer"
    )
    sharded = distributed and not settings.get("use_megatron_fsdp")
    return optimizer == "dist_muon" or (optimizer not in ("adam", "sgd") and bool(sharded))


def _shards_optimizer(spec: Spec) -> bool:
    """Megatron's distributed optimizer refuses SGD, unless the CPU offload wraps it."""
    plain_sgd = spec.megatron.get("optimizer") == "sgd" and not spec.megatron.get("optimizer_cpu_offload")
    return spec.megatron.get("use_distributed_optimizer", not plain_sgd)


def _layout(spec: Spec) -> dict[str, Any]:
    parallel = spec.parallel
    settings: dict[str, Any] = {
        "tensor_model_parallel_size": parallel.tp,
        "pipeline_model_parallel_size": parallel.pp,
        "virtual_pipeline_model_parallel_size": parallel.vp if parallel.vp > 1 else None,
        "context_parallel_size": parallel.cp,
        "expert_model_parallel_size": parallel.ep,
        "expert_tensor_parallel_size": parallel.etp if spec.model.experts else parallel.tp,
        "sequence_parallel": parallel.tp > 1,
    }
    if parallel.vp > 1:  # batched transfers give wrong gradients on 0.16 with two interleaved ranks
        settings |= {"overlap_p2p_comm": True, "batch_p2p_comm": False}
    if parallel.split == "ends" and parallel.pp > 1:
        settings |= {"account_for_embedding_in_pipeline_split": True, "account_for_loss_in_pipeline_split": True}
    elif parallel.split not in NAMED_SPLITS:
        settings["pipeline_model_parallel_layout"] = parallel.split
    if parallel.fsdp:
        strategy = "optim_grads_params" if parallel.reshard_after_forward else "optim_grads"
        settings |= {"use_megatron_fsdp": True, "data_parallel_sharding_strategy": strategy}
    return settings


def _recompute(spec: Spec) -> dict[str, Any]:
    if spec.train.recompute == "full":
        return {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
    return {"recompute_granularity": "selective"} if spec.train.recompute == "selective" else {}


def _precision(spec: Spec) -> dict[str, Any]:
    precision = spec.precision
    if not precision.quantized:
        return {}
    settings: dict[str, Any] = {"fp4": "e2m1", "fp4_recipe": "nvfp4"}
    if precision.scaling != "nvfp4":
        number_format = "hybrid" if precision.gradient_format == "e5m2" else "e4m3"
        settings = {"fp8": number_format, "fp8_recipe": _FP8_RECIPES.get(precision.scaling)}
    if precision.scaling == "delayed":
        settings |= {"fp8_amax_history_len": precision.amax_history, "fp8_amax_compute_algo": "max"}
    if precision.first_layers_bf16 or precision.last_layers_bf16:
        settings |= {
            "first_last_layers_bf16": True,
            "num_layers_at_start_in_bf16": precision.first_layers_bf16,
            "num_layers_at_end_in_bf16": precision.last_layers_bf16,
        }
    return settings


def _implied(settings: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """Switches that Megatron wants set along with another."""
    gathers_fp8 = settings.get("fp8_param_gather")
    implied = {
        "fp8_param": gathers_fp8,
        "reuse_grad_buf_for_mxfp8_param_ag": gathers_fp8 and spec.precision.scaling == "mx" and not spec.parallel.fsdp,
        "fp4_param": settings.get("fp4_param_gather"),
        "cpu_offloading": settings.get("cpu_offloading_num_layers"),
        "use_te_rng_tracker": settings.get("cuda_graph_impl", "none") != "none",
    }
    return {name: True for name, on in implied.items() if on}


def _idle(settings: dict[str, Any], spec: Spec) -> list[str]:
    """Details of features that are off, as when an override has switched off a recipe's CUDA graphs."""
    idle = []
    if settings.get("cuda_graph_impl") not in ("local", "transformer_engine"):
        idle += ["cuda_graph_modules"]
    if settings.get("moe_token_dispatcher_type") != "flex":
        idle += ["moe_flex_dispatcher_backend", "moe_flex_dispatcher_num_sms"]
    if not settings.get("moe_paged_stash"):
        idle += ["moe_paged_stash_buffer_size_factor_cuda", "moe_paged_stash_buffer_size_factor_cpu"]
    if not settings.get("use_transformer_engine_op_fuser"):
        idle += ["moe_mlp_glu_interleave_size"]
    if not settings.get("fine_grained_activation_offloading"):
        idle += ["offload_modules", "fine_grained_offloading_max_inflight_offloads"]
    if not settings.get("use_precision_aware_optimizer"):
        idle += ["main_grads_dtype", "exp_avg_dtype", "exp_avg_sq_dtype"]
    if spec.train.recompute != "full":
        idle += ["recompute_method", "recompute_num_layers"]
    if spec.train.recompute != "selective":
        idle += ["recompute_modules"]
    return idle
