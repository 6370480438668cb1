"""The weights, gradients and optimizer state of a Megatron pipeline rank."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from harness.architecture.lora import adapter_weights
from harness.architecture.part import Layer
from harness.architecture.whole import architecture_of
from harness.config.megatron import shards_by_matrix
from harness.config.spec import Spec
from harness.estimate.footprint import DTYPE_BYTES, Footprint
from harness.estimate.parameters import mtp_parameters, small_outer_parameters

_NEWTON_SCHULZ_BYTES = 16  # for each value: the update and its normalized copy in fp32, and four tensors in bf16


class Held(NamedTuple):
    """One rank's parameters."""

    layers: float
    tables: float  # the embedding and the head
    shard: float  # those that it updates
    largest: float = 0  # of the layers' matrices
    adapters: "Held | None" = None  # with them, all the others are frozen

    @property
    def trained(self) -> "Held":
        return self.adapters or self


def held_parameters(spec: Spec, letters: str, indexes: Sequence[int] | None = None) -> Held:
    """The parameters of the rank that runs these stages. Without the layers' `indexes`, they are the first ones."""
    model, parallel, whole = spec.model, spec.parallel, architecture_of(spec.model)
    blocks = [whole.layers[index] for index in (range(letters.count("t")) if indexes is None else indexes)]
    table = model.vocab * model.hidden
    count = ("E" in letters or "m" in letters) + ("L" in letters)  # MTP keeps a copy of the embedding
    tables = table * (min(count, 1) if model.tied_embeddings else count)
    layers = sum(layer.parameters for layer in blocks) + small_outer_parameters(model) * len(blocks) / model.layers
    layers += mtp_parameters(model) if "m" in letters else 0
    held = (*blocks, *[whole.mtp_layer] * min(letters.count("m"), whole.mtp_copies))
    routed = sum(layer.routed_parameters for layer in held)
    kinds = Counter(held)
    gemms = [weight for layer in kinds for weight in layer.gemms]
    unsplit = sum(n * weight.size for layer, n in kinds.items() for weight in layer.gemms if weight.split is None)
    layers += (parallel.tp - 1) * unsplit  # each rank has a copy
    own = routed / (parallel.ep * parallel.etp) + (layers - routed) / parallel.tp
    largest = max((math.prod(w.gemm_sides(parallel.etp if w.experts else parallel.tp)) for w in gemms), default=0)
    # The ranks that hold the same weights share out their optimizer state.
    shard = (layers + tables) * parallel.pp / spec.gpus
    return Held(own, tables / parallel.tp, shard, largest, _adapters(spec, kinds) if spec.uses_lora else None)


def _adapters(spec: Spec, kinds: Mapping[Layer, int]) -> Held:
    targets, rank, tp = spec.finetune.targets, spec.finetune.rank, spec.parallel.tp
    sizes = [
        (count, weight.size / (tp if weight.split else 1))
        for layer, count in kinds.items()
        for weight in adapter_weights(layer, targets, rank).values()
    ]
    own = sum(count * size for count, size in sizes)
    return Held(own, 0, own * tp * spec.parallel.pp / spec.gpus, max((size for _, size in sizes), default=0))


def gradient_bytes(spec: Spec, settings: Mapping[str, Any]) -> int:
    return 4 if settings.get("grad_reduce_in_fp32", True) else DTYPE_BYTES[spec.precision.dtype]


def _moment_bytes(settings: Mapping[str, Any], held: Held) -> float:
    """Of one parameter. Muon keeps one moment for the layers, and leaves the tables to Adam."""
    first, second = (DTYPE_BYTES[settings.get(name, "float32")] for name in ("exp_avg_dtype", "exp_avg_sq_dtype"))
    optimizer = settings.get("optimizer", "adam")
    if optimizer in ("muon", "dist_muon"):
        return first + second * held.tables / max(held.layers + held.tables, 1)
    return first if optimizer in ("sgd", "lion") else first + second


def orthogonalizing_bytes(settings: Mapping[str, Any], held: Held) -> float:
    """Muon's Newton-Schulz iteration takes one matrix at a time."""
    return _NEWTON_SCHULZ_BYTES * held.trained.largest * settings.get("optimizer", "adam").endswith("muon")


def _stored(spec: Spec, held: Held) -> float:
    return held.shard if spec.parallel.fsdp else held.layers + held.tables


def least_state(spec: Spec, settings: Mapping[str, Any], held: Held) -> Footprint:
    """Without the copies that quantization and FSDP add."""
    weight = 1 if settings.get("fp8_param") or settings.get("fp4_param") else DTYPE_BYTES[spec.precision.dtype]
    if held.adapters:  # which are never quantized
        adapters = least_state(spec, {**settings, "fp8_param": False, "fp4_param": False}, held.adapters)
        return adapters._replace(weights=adapters.weights + weight * _stored(spec, held))
    optimizer = _moment_bytes(settings, held)
    if spec.precision.dtype != "float32":  # the master weights, or only the half of them that bf16 lacks
        halved = settings.get("use_precision_aware_optimizer") and settings.get("store_param_remainders", True)
        master = DTYPE_BYTES[settings.get("main_params_dtype", "float32")]
        optimizer += 2 if halved and not spec.precision.quantized else master
    offloaded = settings.get("optimizer_offload_fraction", 1) if settings.get("optimizer_cpu_offload") else 0
    stored = _stored(spec, held)
    updated = held.shard if settings.get("use_distributed_optimizer", True) else stored
    if shards_by_matrix(settings):  # the fullest rank has up to one matrix more than its share
        updated = min(held.shard + held.largest, stored)
    return Footprint(weight * stored, gradient_bytes(spec, settings) * stored, optimizer * (1 - offloaded) * updated)
