"""Sets the quantized products that were counted against those that this rank's layers call for."""

import sys
from collections.abc import Sequence
from typing import Any

from harness.backends.proof import products_per_linear, prove, whole_flops
from harness.backends.trainer import Observation
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.estimate.finetuning import flops_per_weight
from harness.metrics.readings import Missing

# These run the experts in kernels that do not pass through the calls that are counted.
_UNCOUNTED_EXPERTS = ("use_transformer_engine_op_fuser", "moe_use_grouped_tensor")


def prove_step(spec: Spec, config: Any, models: Sequence[Any], counted: int) -> Observation:
    if not spec.precision.quantized:
        return prove(spec, counted, expected=0)
    fused_experts = bool(spec.model.experts) and any(getattr(config, name, False) for name in _UNCOUNTED_EXPERTS)
    quantized = _quantized_layers(spec, models)
    linears = sum(_linears(module, fused_experts) for layer in quantized for module in layer.modules())
    expected = products_per_linear(spec) * linears * spec.micro_batches
    readings, method = prove(spec, counted, expected) if quantized else prove(spec, counted=1, expected=0)
    readings["quantized_gemms"] = counted
    if getattr(config, "fp8_output_proj", False):
        del method["unquantized"]["head"]
        model = spec.model
        head = flops_per_weight(spec) * model.vocab * model.hidden * (1 + model.mtp_layers)
        readings["quantized_flops_share"] += head / whole_flops(spec, spec.train.seq_len)
    if fused_experts:
        readings["quantized_flops_share"] = Missing("the experts ran in fused kernels, whose GEMMs are not counted")
    if config.fp8_dot_product_attention:
        method["unquantized"] = {
            name: why for name, why in method["unquantized"].items() if "attention.core" not in name
        }
    return readings, method


def holds_quantized_weights(spec: Spec, models: Sequence[Any]) -> bool:
    """Whether the quantized GEMMs' weights are stored in their format, so that no step quantizes them."""
    import transformer_engine.pytorch as te

    modules = (module for layer in _quantized_layers(spec, models) for module in layer.modules())
    linears = (module for module in modules if _linears(module, fused_experts=True))
    return all(isinstance(linear.weight, te.QuantizedTensorStorage) for linear in linears)


def _quantized_layers(spec: Spec, models: Sequence[Any]) -> list[Any]:
    layers = (layer for model in models for layer in model.decoder.layers)
    return [layer for layer in layers if layer.layer_number - 1 in spec.quantized_layers]


def _linears(module: Any, fused_experts: bool) -> int:
    import transformer_engine.pytorch as te

    if isinstance(module, te.GroupedLinear):
        return 0 if fused_experts else module.num_gemms
    return int(isinstance(module, te.Linear | te.LayerNormLinear))


def fused_expert_kernel(models: Sequence[Any]) -> str | None:
    """What Transformer Engine's operation fuser made of the experts. It falls back in silence."""
    sequences = [ops for model in models for part in model.modules() for ops in getattr(part, "_fused_ops", None) or ()]
    fusers = [fuser for ops in sequences for fuser in getattr(ops, "_module_groups", None) or ()]
    ran = {type(op).__name__ for fuser in fusers for op, _ in getattr(fuser, "_forward_ops", ())}
    return ("cute_dsl" if any("CuTeGEMM" in name for name in ran) else "unfused") if ran else None


def check_packs_were_fused(spec: Spec) -> None:
    """The unfused kernel pads every example to the longest, and would report a fraction of the real speed."""
    if last_attention_kernel() == "math" and spec.precision.dtype != "float32":  # fp32 has no other
        sinks = " Attention sinks need cuDNN 9.26." * spec.model.attention_sinks
        raise InputError(
            f"Transformer Engine has no fused kernel here for packs of {spec.model.name}.{sinks} Try backend=torch."
        )


def last_attention_kernel() -> str | None:
    """Megatron lets Transformer Engine choose, the unfused kernel included, and only this state tells which."""
    module = sys.modules.get("transformer_engine.pytorch.attention.dot_product_attention.dot_product_attention")
    chosen = getattr(module, "_attention_backends", {})
    kernels = {"flash": "flash", "fused": "cudnn", "unfused": "math"}
    return next((kernel for name, kernel in kernels.items() if chosen.get(f"use_{name}_attention")), None)
