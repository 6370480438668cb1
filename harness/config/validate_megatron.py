"""Refuses `megatron.` settings that are misspelt, that Megatron would take and ignore, or that do not go together."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from harness.architecture.whole import architecture_of
from harness.config.errors import InputError, suggestion
from harness.config.hybrid import hybrid_conflicts
from harness.config.megatron import AUTO, conditions, megatron_settings
from harness.config.megatron_finetune import finetuning_conflicts, idle_in_finetuning
from harness.config.megatron_versions import known_choices, known_fields
from harness.config.spec import Spec
from harness.config.tp_overlap import tp_overlap_conflicts

# A result reports these from the harness's own settings, which an override here would make untrue.
_SET_THROUGH = {
    "parallel.tp": "tensor_model_parallel_size",
    "parallel.pp": "pipeline_model_parallel_size",
    "parallel.vp": "virtual_pipeline_model_parallel_size",
    "parallel.cp": "context_parallel_size",
    "parallel.ep": "expert_model_parallel_size",
    "parallel.etp": "expert_tensor_parallel_size",
    "parallel.split": "pipeline_model_parallel_layout account_for_embedding_in_pipeline_split "
    "account_for_loss_in_pipeline_split num_layers_in_first_pipeline_stage num_layers_in_last_pipeline_stage",
    "parallel.fsdp": "use_megatron_fsdp use_custom_fsdp",
    "precision": "fp8 fp8_recipe fp4 fp4_recipe bf16 params_dtype pipeline_dtype",
    "precision.amax_history": "fp8_amax_history_len",
    "precision.first_layers_bf16": "first_last_layers_bf16 num_layers_at_start_in_bf16",
    "precision.last_layers_bf16": "num_layers_at_end_in_bf16",
    "model.layers": "num_layers",
    "model.hidden": "hidden_size",
    "model.heads": "num_attention_heads",
    "model.kv_heads": "num_query_groups",
    "model.head_dim": "kv_channels",
    "model.ffn": "ffn_hidden_size",
    "model.experts": "num_moe_experts",
    "model.top_k": "moe_router_topk",
    "model.expert_ffn": "moe_ffn_hidden_size",
    "model.shared_expert_ffn": "moe_shared_expert_intermediate_size",
    "model.mtp_layers": "mtp_num_layers",
    "model.mtp_loss_scale": "mtp_loss_scaling_factor",
    "model.activation": "gated_linear_unit activation_func",
    "model.norm": "normalization",
    "model.norm_eps": "layernorm_epsilon",
    "model.zero_centered_norm": "layernorm_zero_centered_gamma",
    "model.bias": "add_bias_linear",
    "model.qkv_bias": "add_qkv_bias",
    "model.qk_norm": "qk_layernorm",
    "model.attention_output_gate": "attention_output_gate",
    "model.sliding_window": "window_size window_attn_skip_freq",
    "model.full_attention_interval": "experimental_attention_variant linear_attention_freq",
    "model.gdn_conv_kernel": "linear_conv_kernel_dim",
    "model.gdn_key_head_dim": "linear_key_head_dim",
    "model.gdn_value_head_dim": "linear_value_head_dim",
    "model.gdn_key_heads": "linear_num_key_heads",
    "model.gdn_value_heads": "linear_num_value_heads",
    "model.layer_pattern": "is_hybrid_model",
    "model.mtp_pattern": "mtp_hybrid_override_pattern mtp_use_repeated_layer",
    "model.mamba_heads": "mamba_num_heads",
    "model.mamba_head_dim": "mamba_head_dim",
    "model.mamba_state": "mamba_state_dim",
    "model.mamba_groups": "mamba_num_groups",
    "train.recompute": "recompute_granularity",
    "train.routing": "moe_router_force_load_balancing",
    "train.attention": "attention_backend",
    "train.lr": "lr",
    "train.weight_decay": "weight_decay",
    "train.clip_norm": "clip_grad",
    # Older spellings, which `settings_for_version` writes where a release needs them.
    "megatron.cuda_graph_impl": "enable_cuda_graph external_cuda_graph",
    "megatron.cuda_graph_modules": "cuda_graph_scope",
    "megatron.moe_flex_dispatcher_backend": "moe_enable_deepep",
    "megatron.moe_flex_dispatcher_num_sms": "moe_deepep_num_sms moe_hybridep_num_sms",
}
# These would make a result untrue in the same way, and the harness has no setting in their place.
_UNSUPPORTED = {
    "the model, whose parameters and FLOPs would then be miscounted": "moe_layer_freq moe_latent_size "
    "multi_latent_attention moe_shared_expert_gate",
    "the precision that the result states": "fp16 quant_recipe use_kitchen fp8_quantizer_factory "
    "fp4_quantizer_factory enable_autocast autocast_dtype fp8_wgrad",
}
# Where the harness takes other values than Megatron does.
_OWN_CHOICES = {"moe_router_dtype": ("fp32", "fp64", "none"), "transformer_impl": ("local", "transformer_engine")}
_LISTS = (
    "cuda_graph_modules", "recompute_modules", "offload_modules", "gtp_remat_opt_in_modules", "gtp_remat_nccl_ub",
    "gtp_expert_remat_nccl_ub",
)  # fmt: skip
_MAY_BE_LISTS = (*_LISTS, "cp_comm_type", "moe_router_load_balancing_type")
_MOE_GRAPHS = {"moe", "moe_router", "moe_preprocess"}
_KINDS = {"bool": ((bool,), "true or false"), "int": ((int,), "a whole number"), "float": ((int, float), "a number")}
# Megatron takes these where `auto` would leave them off.
_MAY_BE_FORCED = (
    "use_precision_aware_optimizer", "tp_comm_overlap", "fp8_param_gather", "average_in_collective", "fp8_output_proj",
)  # fmt: skip


def check_megatron_values(asked: Mapping[str, Any]) -> None:
    """Each setting by itself."""
    fields = known_fields()
    for name, value in asked.items():
        if name not in fields:
            raise InputError(f"megatron.{name} is not a Megatron config field. {suggestion(name, fields)}")
        if changed := _listed_under(_UNSUPPORTED, name):
            raise InputError(f"megatron.{name} is not supported: it changes {changed}. Leave it out.")
        if setting := _listed_under(_SET_THROUGH, name):
            raise InputError(f"megatron.{name} is set through {setting}, so that the result states it. Use that.")
        types, described = _KINDS.get(fields[name].kind, ((type(value),), ""))
        if type(value) not in types and not (value == AUTO and types == (bool,)):
            raise InputError(f"megatron.{name}={value} must be {described}.")
        if name in _LISTS and not isinstance(value, list):
            raise InputError(f"megatron.{name} is a list. Write 'megatron.{name}=[{value}]'.")
        choices = list(_OWN_CHOICES.get(name) or known_choices().get(name, ()))
        for item in value if name in _MAY_BE_LISTS and isinstance(value, list) else [value]:
            if choices and item not in choices:
                raise InputError(f"megatron.{name}: unknown value {item!r}. {suggestion(str(item), map(str, choices))}")


def _listed_under(table: Mapping[str, str], name: str) -> str | None:
    return next((heading for heading, names in table.items() if name in names.split()), None)


def check_megatron(spec: Spec) -> None:
    if spec.backend.name != "megatron":
        if name := next(iter(spec.megatron), None):
            raise InputError(
                f"megatron.{name} needs backend=megatron, not {spec.backend.name}."
                + (" For another backend, name the model and batch in place of the recipe." if spec.recipe else "")
            )
        return
    allowed = conditions(spec)
    for name, value in spec.megatron.items():
        if value == AUTO and name not in allowed and known_fields()[name].kind == "bool":
            raise InputError(f"megatron.{name} takes true or false, not auto.")
        if value is True and name in allowed and name not in _MAY_BE_FORCED and not allowed[name][0]:
            raise InputError(f"megatron.{name}=true needs {allowed[name][1]}. With auto it is on only then.")
    for broken, message in _conflicts(spec, megatron_settings(spec)):
        if broken:
            raise InputError(message)


def check_typed_settings_apply(spec: Spec, typed: Iterable[str]) -> None:
    """A recipe's details go quietly with their feature. One that the user typed must not."""
    for name in (key.removeprefix("megatron.") for key in typed if key.startswith("megatron.")):
        if spec.megatron.get(name, AUTO) == AUTO:
            continue
        settings = megatron_settings(spec)
        if why := idle_in_finetuning(spec).get(name):
            if (spec.megatron[name] or None) != (settings.get(name) or None):
                raise InputError(f"megatron.{name} would do nothing: {why}. Leave it out.")
        elif name not in settings:
            raise InputError(f"megatron.{name} would do nothing, because the feature it belongs to is off.")


def _conflicts(spec: Spec, settings: dict[str, Any]) -> Iterator[tuple[Any, str]]:
    model, parallel, precision, on = spec.model, spec.parallel, spec.precision, settings.get
    graphs, modules = on("cuda_graph_impl", "none"), set(on("cuda_graph_modules", ()))
    flex = on("moe_token_dispatcher_type") == "flex"
    no_graphs, all_to_all = "megatron.cuda_graph_impl=none", "megatron.moe_token_dispatcher_type=alltoall"
    features = architecture_of(model).features()
    yield spec.train.compile, "backend=megatron has CUDA graphs in place of torch.compile. Set train.compile=false."
    yield (
        on("fp8_param_gather") and precision.number_format != "fp8",
        f"megatron.fp8_param_gather=true needs an FP8 precision, not {precision.name}. Try auto.",
    )
    yield from _optimizer_conflicts(spec, settings)
    yield from finetuning_conflicts(spec, settings) if spec.fine_tunes else ()
    yield from hybrid_conflicts(spec, settings) if model.layer_pattern else ()
    yield from tp_overlap_conflicts(spec, settings) if on("tp_comm_overlap") else ()
    yield on("sequence_parallel") and parallel.tp == 1, "megatron.sequence_parallel=true needs parallel.tp above 1."
    yield (
        model.experts and parallel.tp > 1 and not on("sequence_parallel"),
        f"experts with parallel.tp={parallel.tp} need megatron.sequence_parallel=true.",
    )
    yield (
        model.kv_lora_rank and parallel.tp > 1 and not on("sequence_parallel"),  # the rotary key's gradient is wrong
        f"latent attention with parallel.tp={parallel.tp} needs megatron.sequence_parallel=true.",
    )
    yield (
        model.experts and model.bias and parallel.etp > 1,
        f"backend=megatron cannot split experts that have a bias over parallel.etp={parallel.etp} ranks. Set it to 1.",
    )
    yield (
        on("transformer_impl") == "local" and (precision.quantized or parallel.cp > 1),
        "megatron.transformer_impl=local can neither quantize nor split the context. Drop it.",
    )
    yield (
        on("first_last_layers_bf16") and precision.scaling == "delayed",
        "backend=megatron cannot keep layers in bf16 under delayed scaling. Try precision=fp8cs.",
    )
    yield (
        max(precision.first_layers_bf16, precision.last_layers_bf16) > model.layers // parallel.pp,
        f"backend=megatron keeps at most layers / pp = {model.layers // parallel.pp} layers in bf16 at each end.",
    )
    yield (
        flex and parallel.ep * parallel.etp == 1,
        f"the flex dispatcher needs experts on several ranks. Raise parallel.ep, or try {all_to_all}.",
    )
    yield (
        on("moe_expert_rank_capacity_factor") and on("moe_flex_dispatcher_backend") not in ("hybridep", "ncclep"),
        "megatron.moe_expert_rank_capacity_factor needs the flex dispatcher on hybridep or ncclep. Set it to null.",
    )
    yield (
        on("moe_paged_stash") and not on("moe_expert_rank_capacity_factor"),
        "megatron.moe_paged_stash needs megatron.moe_expert_rank_capacity_factor. Set that, or switch the stash off.",
    )
    yield (
        graphs == "full_iteration"
        and model.experts
        and not (on("moe_expert_rank_capacity_factor") or on("moe_pad_expert_input_to_capacity")),
        "one CUDA graph of a MoE's whole step needs fixed shapes. "
        f"Set megatron.moe_expert_rank_capacity_factor, or try {no_graphs}.",
    )
    yield (
        "moe_preprocess" in modules and "moe_router" not in modules and graphs != "local",
        "megatron.cuda_graph_modules: moe_preprocess needs moe_router.",
    )
    yield (
        ("mlp" in modules and "MLP" not in features) or (modules & _MOE_GRAPHS and not model.experts),
        f"megatron.cuda_graph_modules={sorted(modules)} names a part that {model.name} lacks. Try {no_graphs}.",
    )
    yield (
        "mla_up_proj" in on("recompute_modules", ()) and "latent attention" not in features,
        f"megatron.recompute_modules: mla_up_proj needs latent attention, which {model.name} lacks.",
    )
    yield (
        spec.train.recompute == "full" and graphs in ("local", "transformer_engine"),
        f"train.recompute=full does not go with CUDA graphs of single layers. Try {no_graphs}.",
    )
    yield (
        graphs != "none" and spec.train.warmup <= on("cuda_graph_warmup_steps", 3),
        f"CUDA graphs are captured in step {on('cuda_graph_warmup_steps', 3) + 1}, which train.warmup="
        f"{spec.train.warmup} would measure. Raise train.warmup, or try {no_graphs}.",
    )
    yield (
        on("cpu_offloading")
        and (parallel.pp > 1 or spec.train.recompute != "none" or on("cpu_offloading_num_layers", 0) >= model.layers),
        f"CPU offload needs parallel.pp=1, train.recompute=none and fewer than the {model.layers} layers. "
        "Try megatron.cpu_offloading_num_layers=0.",
    )
    needing = [f"megatron.{name}={settings[name]}" for name in needing_te(settings)]
    yield spec.device == "cpu" and needing, f"{', '.join(needing)}: that needs a GPU. smoke=true leaves it out."


def _optimizer_conflicts(spec: Spec, settings: dict[str, Any]) -> Iterator[tuple[Any, str]]:
    on, optimizer = settings.get, settings.get("optimizer", "adam")
    yield (
        on("use_precision_aware_optimizer") and optimizer != "adam",
        f"megatron.use_precision_aware_optimizer is for Adam, not megatron.optimizer={optimizer}. Try auto.",
    )
    if optimizer != "sgd" or on("optimizer_cpu_offload"):
        return
    cause = "needs Megatron's distributed optimizer, which does not take megatron.optimizer=sgd"
    yield spec.parallel.fsdp, f"parallel.fsdp=true {cause}. Set parallel.fsdp=false."
    for name in ("use_distributed_optimizer", "overlap_param_gather", "fp8_param_gather"):
        yield on(name), f"megatron.{name}=true {cause}. Set it to null."


_TE_SWITCHES = (
    "cpu_offloading", "cpu_offloading_num_layers", "delay_wgrad_compute", "moe_expert_rank_capacity_factor",
    "moe_paged_stash", "moe_permute_fusion", "moe_router_fusion", "overlap_moe_expert_parallel_comm", "nccl_ub",
    "tp_comm_overlap", "use_precision_aware_optimizer", "use_transformer_engine_op_fuser", "apply_rope_fusion",
    "gradient_accumulation_fusion", "fine_grained_activation_offloading",
)  # fmt: skip
_TE_VALUES = {
    "cuda_graph_impl": ("local", "transformer_engine", "full_iteration"),
    "moe_token_dispatcher_type": ("flex",),
    "cross_entropy_fusion_impl": ("te",),
    "transformer_impl": ("transformer_engine",),
}


def needing_te(settings: Mapping[str, Any]) -> list[str]:
    """The settings that work only on a GPU with Transformer Engine."""
    return [
        name
        for name, value in settings.items()
        if (value and name in _TE_SWITCHES) or value in _TE_VALUES.get(name, ())
    ]
