"""Megatron's hybrid model, whose layers follow a pattern. It is MambaModel up to 0.17, and HybridModel from 0.18."""

import copy
import dataclasses
import importlib
from typing import Any

import megatron.core
from megatron.core.models.backends import WrappedTorchNorm
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.ssm.mamba_layer import MambaLayer, MambaLayerSubmodules
from megatron.core.ssm.mamba_mixer import MambaMixer, MambaMixerSubmodules
from megatron.core.ssm.mlp_layer import MLPLayer
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import multi_token_prediction as mtp
from megatron.core.transformer import transformer_layer
from megatron.core.transformer.spec_utils import ModuleSpec

from harness.config.hybrid import staged_pattern
from harness.config.megatron_versions import release_of
from harness.config.spec import Spec

_RELEASE = release_of(megatron.core.__version__)
_KIND, _BLOCK = ("Hybrid", "models.hybrid.hybrid_block") if _RELEASE >= (0, 18) else ("Mamba", "ssm.mamba_block")


def hybrid_chunk(spec: Spec, config: Any, stage: int | None, **shared: Any) -> Any:
    """`shared` holds the arguments that GPTModel takes too."""
    stack = copy.deepcopy(_te_stack() if config.transformer_impl == "transformer_engine" else _local_stack(config))
    stack.submodules.mamba_layer.submodules.mixer.params["d_conv"] = spec.model.mamba_conv_kernel
    model_class = getattr(_part_of_model("model"), f"{_KIND}Model")
    if _RELEASE >= (0, 17):
        chunk = model_class(config, stack, hybrid_layer_pattern=staged_pattern(spec), vp_stage=stage, **shared)
    else:
        pattern = staged_pattern(spec).replace("|", "")
        chunk = _like_later_releases(model_class)(config, stack, hybrid_override_pattern=pattern, **shared)
    for module in chunk.modules():
        # Megatron fixes the mixer's at 1e-5, and older releases leave the local layer's at that default.
        if isinstance(module, MambaMixer | MambaLayer) and hasattr(module.norm, "eps"):
            module.norm.eps = spec.model.norm_eps
    return chunk


def _part_of_model(name: str) -> Any:
    return importlib.import_module(f"megatron.core.models.{_KIND.lower()}.{_KIND.lower()}_{name}")


def _like_later_releases(model_class: Any) -> Any:
    class MambaModel(model_class):
        mtp_process, vp_stage = False, None

        def forward(self, *inputs: Any, loss_mask: Any = None, **options: Any) -> Any:
            return super().forward(*inputs, **options)

    return MambaModel


def _te_stack() -> Any:
    return getattr(_part_of_model("layer_specs"), f"{_KIND.lower()}_stack_spec")


def _local_stack(config: Any) -> Any:
    """Megatron's spec of the stack exists only for Transformer Engine."""

    def half(kind: type, experts: int | None, *names: str) -> ModuleSpec:
        whole = get_gpt_layer_local_spec(experts, normalization=config.normalization).submodules
        parts = {name: getattr(whole, name) for name in names}
        return ModuleSpec(kind, submodules=transformer_layer.TransformerLayerSubmodules(**parts))

    attention = half(transformer_layer.TransformerLayer, None, "input_layernorm", "self_attention", "self_attn_bda")
    feed_forward = "pre_mlp_layernorm", "mlp", "mlp_bda"
    norm: Any = WrappedTorchNorm
    mixer = ModuleSpec(MambaMixer, submodules=MambaMixerSubmodules(ColumnParallelLinear, RowParallelLinear))
    mamba = MambaLayerSubmodules(norm, mixer, attention.submodules.self_attn_bda)  # type: ignore[attr-defined]
    join = mtp.MultiTokenPredictionLayerSubmodules(
        enorm=norm, hnorm=norm, eh_proj=ColumnParallelLinear, layer_norm=norm
    )
    joins = mtp.MultiTokenPredictionBlockSubmodules([ModuleSpec(mtp.MultiTokenPredictionLayer, submodules=join)])
    parts = {
        "mamba_layer": ModuleSpec(MambaLayer, submodules=mamba),
        "attention_layer": attention,
        "mlp_layer": half(MLPLayer, None, *feed_forward),
        "moe_layer": half(transformer_layer.MoETransformerLayer, config.num_moe_experts, *feed_forward),
        "mtp_block_spec": ModuleSpec(mtp.MultiTokenPredictionBlock, submodules=joins),
        "final_norm": norm,
    }
    block: Any = importlib.import_module(f"megatron.core.{_BLOCK}")
    block.TENorm = norm  # older releases name the final norm's class in their code
    submodules = getattr(block, f"{_KIND}StackSubmodules")
    known = {field.name: parts[field.name] for field in dataclasses.fields(submodules) if field.name in parts}
    return ModuleSpec(getattr(block, f"{_KIND}Stack"), submodules=submodules(**known))
