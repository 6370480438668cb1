"""The bytes that one layer keeps for its backward pass, for each token: the sum of what its parts declare."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from harness.architecture import part
from harness.architecture.family import one_feed_forward
from harness.architecture.kernels import Kernels, norm_bytes
from harness.architecture.lora import dense_gemms
from harness.architecture.model import ModelSpec
from harness.architecture.parts.attention import Attention
from harness.architecture.parts.delta_net import DeltaNet
from harness.config.spec import Spec


class Layer(NamedTuple):
    kept: float  # from its forward pass to its backward pass
    working: float  # on top of that, at the height of its backward pass


def for_workload(kernels: Kernels, spec: Spec) -> Kernels:
    """With what fine-tuning changes."""
    finetune = spec.finetune
    return replace(kernels, packed=spec.fine_tunes, frozen=spec.uses_lora, adapted=finetune.targets, rank=finetune.rank)


def layer_activations(layer: part.Layer, kernels: Kernels, recomputed: Collection[str] = ()) -> Layer:
    """`recomputed` holds `full`, Megatron's `recompute_modules`, or `feed_forward` for our selective checkpointing."""
    stream = kept = before = height = 0.0
    for slot, each in layer.parts.items():
        model, (tensors, working) = each.model, each.activations(kernels)
        stream = kernels.plain * model.hidden / kernels.sp
        whole = sum(tensors.values()) + norm_bytes(model, kernels, model.hidden) / kernels.sp
        whole += kernels.plain * kernels.rank * sum(name in kernels.adapted for name in dense_gemms(each))
        freed = {name for module in recomputed for name in each.freed_by.get(module, ())}
        kept += stream if slot in recomputed else whole - sum(tensors.get(name, 0) for name in freed)
        # The later parts have gone by the time this one's backward pass runs.
        before += whole
        height = max(height, before + stream + working)
    return Layer(stream, height) if "full" in recomputed else Layer(kept, height - kept)


def layer_bytes(model: ModelSpec, kernels: Kernels, attends: bool, recomputed: Collection[str] = ()) -> Layer:
    """`layer_activations` for a model with one kind of feed-forward."""
    mixer = Attention(model) if attends else DeltaNet(model)
    return layer_activations(part.Layer(mixer, one_feed_forward(model)), kernels, recomputed)


def mtp_bytes(model: ModelSpec, kernels: Kernels) -> float:
    """What an MTP layer keeps besides its block: three norms, and the input of its projection."""
    joined = 0 if kernels.frozen else 2 * kernels.plain * model.hidden
    return (3 * norm_bytes(model, kernels, model.hidden) + joined) / kernels.sp
