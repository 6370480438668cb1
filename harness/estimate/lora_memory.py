"""The moments at which a LoRA step on the `torch` and `te` backends can be fullest."""

from collections.abc import Iterator
from typing import NamedTuple

from harness.architecture.lora import adapter_size
from harness.architecture.part import Layer
from harness.architecture.whole import architecture_of
from harness.config.spec import Spec
from harness.estimate.finetuning import adapter_parameters
from harness.estimate.footprint import DTYPE_BYTES, Footprint, quantized_bytes, te_layouts
from harness.estimate.parameters import mtp_parameters, total_parameters


class Pass(NamedTuple):
    """The bytes of one micro-batch."""

    at_loss: float  # its activations then
    logits: float
    last_layer: float  # its activations at the height of that layer's backward pass
    first_layer: float


def lora_moments(spec: Spec, held: Pass) -> Iterator[Footprint]:
    model, plain, whole = spec.model, DTYPE_BYTES[spec.precision.dtype], architecture_of(spec.model)
    frozen, adapters = _frozen_bytes(spec), adapter_parameters(spec)
    master = 4 * adapters / spec.shards
    copies = spec.gpus == 1 and plain < 4  # as in pretraining, one rank's masters count as optimizer
    own, optimizer = (plain * adapters, 3 * master) if copies else (master, 2 * master)
    weights, earlier = frozen / spec.shards + own, master * (spec.micro_batches > 1)

    at_loss = in_backward = 0.0
    if spec.shards > 1:  # FSDP gathers a unit into a flat buffer and copies it out
        unit = max(_unit_bytes(spec, layer) for layer in whole.kinds)
        head = plain * model.vocab * model.hidden
        at_loss = head + (unit if model.tied_embeddings else head)  # the last flat buffer is still there
        in_backward = head * model.tied_embeddings + 2 * unit
        if not spec.parallel.reshard_after_forward:
            others = frozen + plain * adapters - head
            at_loss, in_backward = at_loss + others, head * model.tied_embeddings + others
    elif spec.gpus > 1:
        at_loss = in_backward = plain * adapters

    yield Footprint(weights, earlier, optimizer, held.at_loss, held.logits, at_loss)
    yield Footprint(weights, earlier, optimizer, held.last_layer, 0, in_backward)
    yield Footprint(weights, master, optimizer, held.first_layer, 0, in_backward)
    yield Footprint(loaded_bytes(spec) + own, 0, master * copies)


def loaded_bytes(spec: Spec) -> float:
    """A rank's frozen weights at the start. Only shards are quantized as they are loaded."""
    return (_frozen_bytes(spec) if spec.shards_frozen_codes else _unquantized_bytes(spec)) / spec.shards


def _unquantized_bytes(spec: Spec) -> int:
    return DTYPE_BYTES[spec.precision.dtype] * (total_parameters(spec.model) + mtp_parameters(spec.model))


def _unit_bytes(spec: Spec, layer: Layer) -> float:
    values = layer.parameters + adapter_size(layer, spec.finetune.targets, spec.finetune.rank)
    return DTYPE_BYTES[spec.precision.dtype] * values + _added_bytes(spec) * sum(each.size for each in layer.gemms)


def _frozen_bytes(spec: Spec) -> float:
    whole, quantized = architecture_of(spec.model), spec.quantized_layers
    values = sum(weight.size for n in quantized for weight in whole.layers[n].gemms)
    if spec.model.layers - 1 in quantized:
        values += whole.mtp_copies * sum(weight.size for weight in whole.mtp_layer.gemms)
    return _unquantized_bytes(spec) + values * _added_bytes(spec)


def _added_bytes(spec: Spec) -> float:
    """To a value that is quantized once. On `torch` two layouts take its place, so it may be negative."""
    if not spec.quantizes_frozen_once:
        return 0
    narrow = quantized_bytes(spec.precision.scaling)
    if spec.backend.name == "te":
        return narrow * te_layouts(spec)
    return 2 * narrow - DTYPE_BYTES[spec.precision.dtype] * (not spec.precision.report_error)
