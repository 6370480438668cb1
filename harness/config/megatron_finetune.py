"""What fine-tuning changes in Megatron's settings, and what Megatron cannot keep inside the examples of a pack."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

from harness.config.errors import InputError
from harness.config.megatron_versions import release_of
from harness.config.spec import Spec

_BALANCING = ("moe_router_load_balancing_type", "moe_aux_loss_coeff", "moe_z_loss_coeff", "moe_router_bias_update_rate")
_FOR_WEIGHT_GRADIENTS = (
    "gradient_accumulation_fusion", "delay_wgrad_compute", "defer_embedding_wgrad_compute", "wgrad_deferral_limit",
    "tp_comm_bulk_wgrad", "tp_comm_bulk_dgrad",
)  # fmt: skip
_FOR_QUANTIZED_UPDATES = (
    "fp8_param_gather", "fp4_param_gather", "fp8_param", "fp4_param", "reuse_grad_buf_for_mxfp8_param_ag",
)  # fmt: skip


def idle_in_finetuning(spec: Spec) -> dict[str, str]:
    """With the reason. A recipe's are dropped, and one that the user typed is refused."""
    idle = dict.fromkeys(_BALANCING if spec.fine_tunes else (), "fine-tuning does not balance routers")
    if spec.uses_lora:
        idle |= dict.fromkeys(_FOR_WEIGHT_GRADIENTS, "LoRA's frozen weights have no gradient")
        idle |= dict.fromkeys(_FOR_QUANTIZED_UPDATES, "train.quantize_once says how LoRA's frozen weights are kept")
    return idle


def for_finetuning(spec: Spec, settings: Mapping[str, Any]) -> dict[str, Any]:
    idle = idle_in_finetuning(spec)
    kept = {name: value for name, value in settings.items() if name not in idle}
    if spec.fine_tunes and spec.model.experts:
        kept |= {
            "moe_router_load_balancing_type": "none",
            "moe_aux_loss_coeff": 0.0,
            "moe_router_bias_update_rate": 0.0,
        }
    if spec.fine_tunes and _scales_rotations(spec):
        kept.setdefault("apply_rope_fusion", False)
    if spec.uses_lora:
        # With a bulk overlap, Transformer Engine sums the input's gradient only beside a weight gradient's GEMM.
        kept |= dict.fromkeys(("gradient_accumulation_fusion", "tp_comm_bulk_wgrad", "tp_comm_bulk_dgrad"), False)
    if spec.quantizes_frozen_once:  # Megatron would refresh a cached copy in every step, and so would its graphs
        kept["fp4_param" if spec.precision.scaling == "nvfp4" else "fp8_param"] = True
    return kept


def _scales_rotations(spec: Spec) -> bool:
    """Megatron's fused RoPE cannot. On packs, 0.16 runs it all the same."""
    return spec.model.uses_yarn and not spec.model.kv_lora_rank and spec.model.rotation_gain != 1


def finetuning_conflicts(spec: Spec, settings: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    model, on = spec.model, settings.get
    graphs, graphed = on("cuda_graph_impl", "none"), set(on("cuda_graph_modules") or ["attn"])
    yield (
        graphs == "local" or (graphs == "transformer_engine" and graphed & {"attn", "mamba"}),
        f"megatron.cuda_graph_impl={graphs} would capture attention or Mamba without the boundaries of a pack's "
        "examples. Try megatron.cuda_graph_impl=none, or transformer_engine with "
        f"'megatron.cuda_graph_modules=[{'moe_router' if model.experts else 'mlp'}]'.",
    )
    yield (
        graphs == "full_iteration" and (model.gdn_layers or (model.mtp_layers and spec.parallel.cp > 1)),
        "megatron.cuda_graph_impl=full_iteration cannot capture packs through a DeltaNet, or through MTP with "
        "parallel.cp, which read the boundaries on the host. Try megatron.cuda_graph_impl=none.",
    )
    yield (
        model.gdn_layers and (spec.device == "cpu" or on("transformer_impl") == "local" or on("deterministic_mode")),
        f"Megatron keeps the DeltaNet of {model.name} inside a pack's examples only with fla's kernels, on a GPU "
        "with Transformer Engine and without megatron.deterministic_mode. Try backend=torch.",
    )
    yield (
        on("calculate_per_token_loss"),
        "megatron.calculate_per_token_loss: the loss is the mean over a step's answer tokens already. Drop it.",
    )
    yield on("masked_softmax_fusion"), "megatron.masked_softmax_fusion has no mask for a pack's examples. Drop it."
    yield (
        on("apply_rope_fusion") and _scales_rotations(spec),
        "megatron.apply_rope_fusion has no YaRN attention factor for packed examples. Drop it.",
    )
    yield on("fused_single_qkv_rope"), "megatron.fused_single_qkv_rope takes no packed examples. Drop it."
    for name in ("attention_cp_layout", "linear_cp_layout"):
        yield on(name) == "contiguous", f"megatron.{name}=contiguous is not how fine-tuning splits examples. Drop it."
    for name in ("sequence_packing_scheduler", "hybrid_context_parallel", "dynamic_context_parallel"):
        yield on(name), f"megatron.{name} needs Megatron's own loader, and the harness packs the examples. Drop it."
    yield from _lora_conflicts(spec, settings) if spec.uses_lora else ()


def _lora_conflicts(spec: Spec, settings: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    on, targets = settings.get, set(spec.finetune.targets)
    shared = targets & {"shared.up", "shared.down"}
    for name, passed_by in (
        ("use_transformer_engine_op_fuser", shared | (targets & {"up", "down"})),
        ("moe_shared_expert_overlap", shared if spec.parallel.tp > 1 else ()),
        ("mla_down_proj_fusion", targets & {"q_down", "kv_down"}),
    ):
        yield (
            on(name) and passed_by,
            f"megatron.{name} has no place for an adapter on {' and '.join(sorted(passed_by))}. "
            "Set it to false, or name other finetune.targets.",
        )
    yield (
        on("fp8_output_proj") and spec.quantizes_frozen_once,
        "megatron.fp8_output_proj would quantize LoRA's frozen head in every step. "
        "Set it to false, or set train.quantize_once=false.",
    )


def check_finetuning_release(spec: Spec, version: str) -> None:
    """For a job that starts on this machine."""
    model, split = spec.model, spec.parallel.cp > 1
    on_host = model.mtp_layers or _scales_rotations(spec)  # 0.16's MTP and unfused RoPE loop over the boundaries
    captured = on_host and spec.megatron.get("cuda_graph_impl") == "full_iteration"
    for feature, asked, first, way_out in (
        (f"a whole-step graph of {model.name}", captured, "0.17", "megatron.cuda_graph_impl=none"),
        (f"the DeltaNet of {model.name}", model.gdn_layers, "0.18", "backend=torch"),
        ("multi-token prediction with parallel.cp", model.mtp_layers and split, "0.17", "parallel.cp=1"),
    ):
        if asked and release_of(version) < release_of(first):
            raise InputError(
                f"{feature} takes packed examples from megatron-core {first}, but {version} is installed. "
                f"Use such a release, or set {way_out}."
            )
    if model.gdn_layers and not importlib.util.find_spec("fla"):
        raise InputError(
            f"Megatron keeps the DeltaNet of {model.name} inside a pack's examples only with fla. "
            "Install the fla extra, or try backend=torch."
        )
