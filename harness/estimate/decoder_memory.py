"""The peak of a step on the `torch` and `te` backends: the fullest of the moments at which it can fall."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from harness.architecture import part
from harness.architecture.kernels import Kernels, norm_bytes
from harness.architecture.whole import architecture_of
from harness.config.spec import Spec
from harness.estimate.activations import Layer, for_workload, layer_activations, mtp_bytes
from harness.estimate.footprint import DTYPE_BYTES, Footprint, quantized_bytes, te_layouts
from harness.estimate.kept_in_a_step import keeps_embedding_rows, keeps_transpose, packs_heads
from harness.estimate.lora_memory import Pass, lora_moments
from harness.estimate.loss_chunks import chunk_rows
from harness.estimate.parameters import mtp_parameters, small_outer_parameters, total_parameters

_RECOMPUTED = {"none": (), "selective": ("feed_forward",), "full": ("full",)}


def decoder_footprint(spec: Spec) -> Footprint:
    return max(_moments(spec), key=sum)


def _moments(spec: Spec) -> Iterator[Footprint]:
    model, train, plain = spec.model, spec.train, DTYPE_BYTES[spec.precision.dtype]
    tokens, tied = train.micro_batch * train.seq_len, model.tied_embeddings
    parameters, table = total_parameters(model) + mtp_parameters(model), model.vocab * model.hidden
    blocks = model.layers + model.mtp_layers
    in_blocks = parameters - table * (1 if tied else 2)
    largest = max(layer.parameters for layer in architecture_of(model).kinds)
    block = largest + small_outer_parameters(model) / blocks
    master = 4 * parameters / spec.shards
    copies = spec.gpus == 1 and plain < 4  # one rank computes on bf16 copies, and its masters count as optimizer
    weights, optimizer = (plain * parameters, 3 * master) if copies else (master, 2 * master)
    weights += _quantized_for_the_step(spec) - plain * table * (copies and spec.fuses_wgrad and not tied)
    # A gradient is turned into fp32, and exists twice for a moment, unless the update reads it in bf16.
    converting = not (copies and train.compile and spec.micro_batches == 1)

    def moment(reduced: float, activations: float, buffers: float, logits: float = 0) -> Footprint:
        """`reduced` parameters have their gradient from this pass. Earlier passes leave one on all of them."""
        gradients = master if spec.micro_batches > 1 else (4 if converting else plain) * reduced / spec.shards
        return Footprint(weights, gradients, optimizer, activations, logits, buffers)

    kernels, layers = _layers(spec)
    stream = tokens * plain * model.hidden
    kept = tokens * (sum(layer.kept for layer in layers) + model.mtp_layers * mtp_bytes(model, kernels))
    kept += _saved_weights(spec)
    outside = replace(kernels, code="eager")  # only the blocks and the loss are compiled
    at_loss = kept + tokens * norm_bytes(model, outside, model.hidden) + 2 * stream * (1 + model.mtp_layers)
    head, head_gradients = plain * table, plain * table * (1 + model.mtp_layers)
    waiting = head if tied else 0  # a tied head's gradient waits for the embedding's
    first, last = (tokens * (layers[0].kept + layers[0].working), kept + tokens * layers[-1].working)
    done = 0 if tied else table

    if spec.uses_lora:
        yield from lora_moments(spec, Pass(at_loss, _chunk_bytes(spec, tokens, plain), last, first))
        return
    if spec.fuses_wgrad:
        rows = plain * spec.tokens_per_step * model.hidden if keeps_embedding_rows(spec) else 4 * table * (not tied)
        # The head's sum starts with the loss. From the second pass on, every sum but the last pass's rows is there.
        several, each = spec.micro_batches > 1, 4 if converting else plain
        summed = 4 * table + (4 * in_blocks + rows - stream * keeps_embedding_rows(spec)) * several
        unfused = plain * _widest_matrix(spec) * (spec.precision.quantized if several else converting)
        yield Footprint(weights, summed, optimizer, at_loss, _chunk_bytes(spec, tokens, plain))
        yield Footprint(weights, summed, optimizer, last, buffers=unfused)
        yield Footprint(weights, summed + each * in_blocks * (not several), optimizer, first, buffers=unfused)
        yield Footprint(weights, 4 * (parameters - in_blocks) + each * in_blocks, optimizer, 3 * stream)
        return
    if spec.gpus == 1:
        widest = plain * _widest_matrix(spec) * converting
        yield moment(0, at_loss, head_gradients, _chunk_bytes(spec, tokens, plain))
        yield moment(done * converting, at_loss, head_gradients)
        yield moment(done, last, waiting + widest)
        yield moment(done + in_blocks, first, waiting + widest)
        yield moment(parameters, stream, head * converting + waiting)
        return

    # FSDP gathers a unit into a flat buffer and copies it out. It copies the gradients into an fp32 buffer, which
    # lives until the next unit's are ready.
    sharded = spec.shards > 1
    unit, flat = plain * block, plain * block * sharded
    resident = 0 if spec.parallel.reshard_after_forward and sharded else plain * in_blocks + (0 if tied else head)
    gathered, ahead = (0, 0) if resident else (unit, unit)
    root = head + waiting if tied else 0
    last_flat = flat if tied else head * sharded
    yield moment(0, at_loss, resident + head + last_flat + head_gradients, _chunk_bytes(spec, tokens, plain))
    if not tied:
        yield moment(0, at_loss - stream, resident + ahead + head + 4 * table)
    yield moment(done, last, resident + root + gathered + ahead + unit / 2 + 4 * done)
    yield moment(done, kept - tokens * layers[-1].kept + stream, resident + root + ahead + unit + 4 * block)
    yield moment(done + in_blocks - block, first, root + head * (not tied) + 2 * unit + 4 * block)
    yield moment(parameters - table, stream, 2 * head + waiting + 4 * block)
    yield moment(parameters, stream, 4 * table + max(head, 4 * table / spec.shards * (spec.micro_batches > 1)))


def _layers(spec: Spec) -> tuple[Kernels, list[Layer]]:
    model, train = spec.model, spec.train
    fused = spec.backend.name == "te" and (train.compile or not model.experts)  # our own code activates its experts
    kernels = Kernels(
        code="te" if fused else "compiled" if train.compile else "eager",
        on_gpu=spec.device == "cuda",
        plain=DTYPE_BYTES[spec.precision.dtype],
        seq_len=train.seq_len,
        packs_heads=packs_heads(spec),
    )
    kernels = for_workload(kernels, spec)

    @functools.cache
    def layer(kind: part.Layer, quantized: bool) -> Layer:
        own = replace(kernels, narrow=quantized_bytes(spec.precision.scaling)) if quantized else kernels
        return layer_activations(kind, own, _RECOMPUTED[train.recompute])

    whole, quantized = architecture_of(model), spec.quantized_layers
    layers = [layer(kind, index in quantized) for index, kind in enumerate(whole.layers)]
    return kernels, layers + [layer(whole.mtp_layer, False) for _ in range(model.mtp_layers)]


def _chunk_bytes(spec: Spec, tokens: int, plain: int) -> int:
    """A chunk's logits and their gradient. It is made in place by the GPU's kernel, and in fp32 if uncompiled."""
    compiled = plain if spec.device == "cuda" else 2 * plain
    each = compiled if spec.train.compile else 4 + (2 * plain if plain < 4 else 0)
    return chunk_rows(tokens, plain) * spec.model.vocab * each


def _widest_matrix(spec: Spec) -> float:
    parts = [item for layer in architecture_of(spec.model).counts for item in layer.parts.items()]
    return max(sum(w.size for w in each.gemms) * (2 / 3 if slot == "feed_forward" else 1) for slot, each in parts)


def _quantized_for_the_step(spec: Spec) -> float:
    """What `train.quantize_once` adds to the bf16 copies. On `torch` it takes their place, and may be negative."""
    if not spec.quantizes_once:
        return 0
    scaling, layers = spec.precision.scaling, architecture_of(spec.model).layers
    gemms = [each for n in spec.quantized_layers for each in layers[n].gemms if each.quantized]
    if spec.backend.name == "te":
        return te_layouts(spec) * quantized_bytes(scaling) * sum(each.size for each in gemms)
    kept = sum(each.size * (1 + keeps_transpose(scaling, each.rows, each.columns or 1)) for each in gemms)
    return kept * quantized_bytes(scaling) - DTYPE_BYTES[spec.precision.dtype] * sum(each.size for each in gemms)


def _saved_weights(spec: Spec) -> float:
    """Transformer Engine keeps a quantized weight for the backward pass, but not a dense one under FSDP."""
    if spec.backend.name != "te" or spec.train.recompute == "full" or spec.quantizes_once or spec.quantizes_frozen_once:
        return 0
    layers, checkpointed = architecture_of(spec.model).layers, _RECOMPUTED[spec.train.recompute]
    parts = (each for n in spec.quantized_layers for slot, each in layers[n].parts.items() if slot not in checkpointed)
    weights = sum(weight.size for each in parts for weight in each.gemms if spec.gpus == 1 or weight.experts)
    return weights * quantized_bytes(spec.precision.scaling) * (te_layouts(spec) if spec.uses_lora else 1)
