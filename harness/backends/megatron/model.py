"""This rank's part of Megatron's GPT or hybrid model: one chunk for each virtual pipeline stage."""

import copy
import math
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from megatron.core import parallel_state, tensor_parallel
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import (
    get_gpt_decoder_block_spec,
    get_gpt_decoder_layer_specs,
    get_gpt_mtp_block_spec,
)
from megatron.core.transformer.transformer_layer import get_transformer_layer_offset

from harness.backends.megatron.latent_attention import allow_local_latent_attention, complete_latent_attention
from harness.backends.megatron.local_layers import (
    allow_delta_net_without_fla,
    allow_expert_biases,
    has_fla,
    with_local_delta_net,
)
from harness.config.errors import InputError
from harness.config.spec import ModelSpec, Spec
from harness.config.tp_overlap import dgrad_buffers

_GROUP_TIMEOUT = timedelta(minutes=20)
_POSITIONS: dict[str, Any] = {"rope": "rope", "learned": "learned_absolute", "none": "none"}
_FIXED_ROPE_SCALING = (1.0, 4.0, 8192)  # low and high frequency factors and original positions


def start_parallelism(spec: Spec, config: Any, collectives: str, optimizer_instances: int = 1) -> None:
    if not dist.is_initialized():  # Megatron needs its groups on one rank too
        dist.init_process_group(collectives, store=dist.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel(
        config.tensor_model_parallel_size,
        config.pipeline_model_parallel_size,
        config.virtual_pipeline_model_parallel_size,
        context_parallel_size=config.context_parallel_size,
        expert_model_parallel_size=config.expert_model_parallel_size,
        expert_tensor_parallel_size=config.expert_tensor_parallel_size,
        num_distributed_optimizer_instances=optimizer_instances,
        distributed_timeout_minutes=_GROUP_TIMEOUT // timedelta(minutes=1),
        create_gloo_process_groups=False,
    )
    graphs = config.use_te_rng_tracker = config.cuda_graph_impl != "none"
    seed = spec.seed + 100 * parallel_state.get_pipeline_model_parallel_rank()
    tensor_parallel.model_parallel_cuda_manual_seed(seed, te_rng_tracker=graphs, use_cudagraphable_rng=graphs)


def start_tp_overlap(spec: Spec, config: Any) -> None:
    """Transformer Engine overlaps tensor-parallel traffic with products through buffers that must exist first."""
    import transformer_engine.pytorch as te

    modes = [te.UserBufferQuantizationMode.FP8] if config.fp8 else []
    if not config.fp8 or config.first_last_layers_bf16:
        modes.append(te.UserBufferQuantizationMode.NONE)
    te.initialize_ub(
        shape=[spec.train.seq_len * spec.train.micro_batch // spec.parallel.cp, spec.model.hidden],
        tp_size=spec.parallel.tp,
        quantization_modes=modes,
        ub_cfgs=dgrad_buffers(vars(config)) or None,
        bootstrap_backend=config.tp_comm_bootstrap_backend,
    )


def build_chunks(spec: Spec, config: Any) -> list[GPTModel]:
    model = spec.model
    scaling = (model.rope_low_freq_factor, model.rope_high_freq_factor, model.rope_original_positions)
    if model.kv_lora_rank:  # it makes its own rotations
        allow_local_latent_attention()
    elif model.uses_yarn:
        _set_yarn(model, config)
    elif model.rope_scaling_factor is not None and scaling != _FIXED_ROPE_SCALING:
        raise InputError(f"Megatron's RoPE scaling is fixed at {_FIXED_ROPE_SCALING}, but the model has {scaling}.")
    if model.full_attention_interval > 1 and not has_fla():
        allow_delta_net_without_fla()
    stages = config.virtual_pipeline_model_parallel_size
    return [_build_chunk(spec, config, stage) for stage in (range(stages) if stages else [None])]


def _set_yarn(model: ModelSpec, config: Any) -> None:
    """These are no fields of the config, but attributes that GPTModel and its attention look for."""
    factor = model.rope_scaling_factor or 1.0
    if factor <= 1 and model.rotation_gain != 1:
        raise InputError("Megatron's YaRN has an attention factor only with model.rope_scaling_factor above 1.")
    config.yarn_rotary_scaling_factor = factor
    config.yarn_original_max_position_embeddings = model.rope_original_positions
    config.yarn_beta_fast, config.yarn_beta_slow = model.yarn_beta_fast, model.yarn_beta_slow
    config.yarn_correction_range_round_to_int = model.yarn_truncate
    # It takes the factor as 1 + mscale x ln(factor) / 10.
    config.yarn_mscale = 10 * (model.rotation_gain - 1) / math.log(factor) if factor > 1 else 0.0
    config.yarn_mscale_all_dim = 0.0


def _build_chunk(spec: Spec, config: Any, stage: int | None) -> GPTModel:
    model = spec.model
    shared = {
        "vocab_size": model.vocab,
        "max_sequence_length": (model.max_positions or 0) if model.position == "learned" else spec.train.seq_len,
        "pre_process": parallel_state.is_pipeline_first_stage(ignore_virtual=False, vp_stage=stage),
        "post_process": parallel_state.is_pipeline_last_stage(ignore_virtual=False, vp_stage=stage),
        "share_embeddings_and_output_weights": model.tied_embeddings,
    }
    if model.layer_pattern:
        from harness.backends.megatron.hybrid import hybrid_chunk

        chunk = hybrid_chunk(spec, config, stage, **shared)
    else:
        chunk = _gpt_chunk(spec, config, stage, **shared)
    if model.kv_lora_rank:  # ordinary attention has a `q_layernorm` too, with the model's own epsilon
        complete_latent_attention(chunk, config)
    allow_expert_biases(chunk)
    if spec.uses_lora:
        chunk.requires_grad_(False)
    for name, parameter in chunk.named_parameters():
        tensor_parallel.set_defaults_if_not_set_tensor_model_parallel_attributes(parameter)
        if name.endswith(".softmax_offset"):  # 0.16 takes it for a copy, and puts one rank's in the gradient norm
            vars(parameter).update(tensor_model_parallel=True, partition_dim=0)
        # With ep=1, 0.16 reduces experts like dense weights, and so leaves out the other tensor-parallel ranks' tokens.
        if ".experts." in name and config.expert_tensor_parallel_size != config.tensor_model_parallel_size:
            parameter.allreduce = False
        # It takes an expert's bias for one that tensor-parallel ranks share: summed over them, and once in the norm.
        if ".experts." in name and parameter.dim() == 1 and config.tensor_model_parallel_size > 1:
            vars(parameter).update(tensor_model_parallel=True, partition_dim=0, sequence_parallel=False)
    return chunk


def _gpt_chunk(spec: Spec, config: Any, stage: int | None, **shared: Any) -> GPTModel:
    model, with_te = spec.model, config.transformer_impl == "transformer_engine"
    layers, mtp = _layer_specs(config, with_te, stage), None
    if model.mtp_layers:
        # Its layer always has full attention, whatever this stage's last layer is, and if the stage has none.
        layer = get_gpt_decoder_layer_specs(_without_delta_net(config), with_te, config.normalization)[-1]  # type: ignore[index]
        mtp = get_gpt_mtp_block_spec(config, layer, with_te, vp_stage=stage)
    return GPTModel(
        config,
        layers,
        **shared,
        position_embedding_type="yarn" if model.uses_yarn and not model.kv_lora_rank else _POSITIONS[model.position],
        rotary_percent=model.rotary_fraction,
        rotary_base=model.rope_theta,  # type: ignore[arg-type]
        rope_scaling=model.rope_scaling_factor is not None and not model.uses_yarn,
        rope_scaling_factor=model.rope_scaling_factor or 1.0,
        mtp_block_spec=mtp,  # type: ignore[arg-type]
        vp_stage=stage,
    )


def _without_delta_net(config: Any) -> Any:
    plain = copy.copy(config)
    plain.experimental_attention_variant = None
    return plain


def _layer_specs(config: Any, with_te: bool, stage: int | None) -> Any:
    if config.experimental_attention_variant and with_te:
        from megatron.core.models.gpt import experimental_attention_variant_module_specs as variants

        return variants.get_transformer_block_with_experimental_attention_variant_spec(config, vp_stage=stage)
    block: Any = get_gpt_decoder_block_spec(_without_delta_net(config), with_te, config.normalization, vp_stage=stage)
    if config.experimental_attention_variant is None:
        return block
    first = get_transformer_layer_offset(config, stage)
    block.layer_specs = [
        with_local_delta_net(layer) if number % config.linear_attention_freq else layer
        for number, layer in enumerate(block.layer_specs, start=first + 1)
    ]
    return block
