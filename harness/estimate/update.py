"""Counts what a step does once its gradients exist: the data-parallel collectives, and the optimizer."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from harness.architecture.lora import adapter_weights
from harness.architecture.part import Layer
from harness.architecture.weights import Weight
from harness.config.megatron import shards_by_matrix
from harness.config.spec import Spec
from harness.estimate.collectives import Fabric, Transfer
from harness.estimate.footprint import quantized_bytes

_BF16 = 2  # bytes
_OPTIMIZER_BYTES = 40  # a parameter: the norm, Adam's reads and writes, the cast and the zeroing
MUON = ("muon", "dist_muon")


class Update(NamedTuple):
    sharding: Transfer  # FSDP's all-gathers and reduce-scatters, each micro-batch
    reduction: Transfer  # gradients and new weights, each step
    optimizer_s: float


def bytes_of_gradient(settings: Mapping[str, Any]) -> int:
    return 4 if settings.get("grad_reduce_in_fp32", True) else _BF16


def optimizer_instances(spec: Spec) -> int:
    """The groups of ranks between which FSDP reduces gradients only once a step."""
    return max(spec.parallel.replicas, int(spec.megatron.get("num_distributed_optimizer_instances") or 1))


def count_update(spec: Spec, settings: Mapping[str, Any], layers: Mapping[Layer, int]) -> Update:
    """For a pipeline rank with so many layers of each kind, which is taken to hold an embedding too."""
    model, parallel, fabric = spec.model, spec.parallel, Fabric(spec)
    tables = model.vocab * model.hidden * (1 if model.tied_embeddings or parallel.pp > 1 else 2)
    narrow = settings.get("fp8_param") or settings.get("fp4_param")
    weight_bytes = 1 if narrow and spec.precision.scaling != "mx" else _BF16
    muon_steps = settings.get("muon_num_ns_steps", 5) if settings.get("optimizer") in MUON else 0
    sharding, reduction, updated, flops = Transfer(), Transfer(), 0.0, 0.0
    for routed, cut in ((False, parallel.tp), (True, parallel.ep * parallel.etp)):
        gemms = [(each, n) for layer, n in layers.items() for each in layer.gemms if bool(each.experts) == routed]
        weights = (sum(count * weight.size for weight, count in gemms) + tables * (not routed)) / cut
        if not weights:
            continue
        gathered = trained_bytes = weights * weight_bytes
        if spec.uses_lora:  # FSDP still gathers the frozen weights, but only the adapters are reduced and updated
            if spec.shards_frozen_codes:  # both quantized layouts take the place of all but the tables
                gathered += (weights - tables * (not routed)) * (2 * quantized_bytes(spec.precision.scaling) - _BF16)
            gemms = [] if routed else _adapters(spec, layers)
            weights = sum(count * weight.size / (cut if weight.split else 1) for weight, count in gemms)
            trained_bytes = weights * _BF16
            gathered += trained_bytes
        copies, gradients = spec.gpus // (parallel.pp * cut), weights * bytes_of_gradient(settings)
        if parallel.fsdp:
            groups, gathers = min(optimizer_instances(spec), copies), 1 + parallel.reshard_after_forward
            shards = copies // groups
            sharding = sharding.plus(fabric.gather(gathers * gathered + gradients, shards, cut))
            reduction = reduction.plus(fabric.gather(2 * gradients / shards, groups, shards * cut))
        else:
            if shards_by_matrix(settings):  # whole gradients are all-reduced, and the new weights all-gathered
                shards, back = copies, gradients + trained_bytes
            elif spec.backend.name == "megatron" and settings.get("use_distributed_optimizer", True):
                shards, back = copies, trained_bytes
            else:  # an all-reduce
                shards, back = 1, gradients
            reduction = reduction.plus(fabric.gather(gradients + back, copies, cut))
        updated += weights / shards
        if muon_steps:  # each tensor-parallel rank orthogonalizes the whole matrix
            whole = sum(count * _newton_schulz_flops(weight) for weight, count in gemms)
            flops += muon_steps * whole / (parallel.ep if routed else 1) / shards
    traffic_s = updated * _OPTIMIZER_BYTES / ((spec.hardware.memory_gb_per_s or math.nan) * 1e9)
    return Update(sharding, reduction, traffic_s + flops / ((spec.hardware.bf16_tflops or math.nan) * 1e12))


def _adapters(spec: Spec, layers: Mapping[Layer, int]) -> list[tuple[Weight, int]]:
    targets, rank = spec.finetune.targets, spec.finetune.rank
    return [(each, n) for layer, n in layers.items() for each in adapter_weights(layer, targets, rank).values()]


def _newton_schulz_flops(weight: Weight) -> int:
    """Of one iteration: the Gram matrix of the shorter side, its square, and their product with the update."""
    short, long = sorted((weight.rows, weight.columns or 1))
    return (weight.experts or 1) * (4 * short**2 * long + 2 * short**3)
