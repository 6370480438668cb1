"""The bytes that one rank holds when it serves, and those that a decode step must read."""

import functools
import math
from collections import Counter
from dataclasses import dataclass

from harness.architecture.model import ModelSpec
from harness.architecture.parts.latent_attention import LatentAttention
from harness.architecture.whole import Architecture, architecture_of
from harness.config.errors import InputError
from harness.config.inference import rank_model
from harness.config.spec import Spec
from harness.estimate.capacity import GIB, capacity_bytes, runtime_bytes, usable_bytes
from harness.estimate.footprint import DTYPE_BYTES, quantized_bytes
from harness.estimate.lengths import longest_prompt, packs_prompts, pass_widths, request_lengths, slot_positions

USABLE_SHARE = 0.92  # of the quoted memory: the rest goes to the driver, the CUDA context, NCCL and fragmentation
_ALLOCATED_SHARE = 0.96  # of the usable memory, which is the lower limit where ECC takes a part


@dataclass(frozen=True)
class ServingBytes:
    weights: float
    always_read: float  # the weights that every step reads: all but the routed experts and the embedding
    an_expert: float
    a_position: float  # keys and values that decoding reads, over all layers. Past a window, a mean over the job
    a_state: int  # one request's DeltaNet states
    a_slot: int
    prefill: int  # the activations of the largest pass

    def total(self, concurrency: int) -> int:
        return math.ceil(self.weights + concurrency * self.a_slot + self.prefill)


def prefill_batch(spec: Spec) -> int:
    """The most prompts in one pass."""
    return min(max(spec.infer.prefill_tokens // spec.infer.input_len, 1), spec.infer.concurrency)


def serving_bytes(spec: Spec) -> ServingBytes:
    model, plain = rank_model(spec.model, spec.gpus), DTYPE_BYTES[spec.precision.dtype]
    whole = architecture_of(model)
    dense, routed = _layer_bytes(whole, spec.quantized_layers, quantized_bytes(spec.precision.scaling), plain)
    outer = {name: weight.size * plain for name, weight in whole.outer.items()}
    dense += sum(size for name, size in outer.items() if name.startswith("norm."))
    looked_up = outer["embedding.weight"] + outer.get("positions.weight", 0)
    head = outer["embedding.weight"] / spec.gpus  # each rank has a part of the vocabulary

    a_state = _cache_bytes(spec, whole, 0)
    a_token = plain * (4 * model.hidden + max(part.prefill_width for part in whole.parts))
    return ServingBytes(
        weights=dense + routed + looked_up + head * (not model.tied_embeddings),
        always_read=dense + head,
        an_expert=routed and routed / (whole.routed_layers * model.experts),
        a_position=_cache_bytes(spec, whole, 1) - a_state - _unread_bytes(spec, whole),
        a_state=a_state,
        a_slot=_cache_bytes(spec, whole, slot_positions(spec)),
        prefill=_prefill_bytes(spec, model, a_token, a_state),
    )


def _prefill_bytes(spec: Spec, model: ModelSpec, a_token: int, a_state: int) -> int:
    if not packs_prompts(spec.infer):
        return a_token * prefill_batch(spec) * spec.infer.input_len
    widest, longest = pass_widths(spec)[-1], longest_prompt(spec)
    if longest <= widest and not spec.infer.prefill_chunk:
        return a_token * widest
    # A prompt that is cut has its state set aside, and its earlier latents projected up to keys and values.
    latents = [part for part in architecture_of(model).parts if isinstance(part, LatentAttention)]
    features = max(
        (model.heads * (part.unrotated_dim + model.v_head_dim + model.head_dim) for part in latents), default=0
    )
    return a_token * widest + a_state + longest * features * DTYPE_BYTES[spec.precision.dtype]


@functools.lru_cache(maxsize=256)
def _layer_bytes(whole: Architecture, quantized: range, narrow: float, plain: int) -> tuple[float, float]:
    """Those of the layers' dense weights, and of their routed experts."""
    dense = routed = 0.0
    for (layer, is_quantized), count in Counter((each, n in quantized) for n, each in enumerate(whole.layers)).items():
        for weight in layer.weights.values():
            size = (
                count * weight.size * (narrow if is_quantized and weight.quantized and not weight.absorbed else plain)
            )
            dense, routed = (dense, routed + size) if weight.experts else (dense + size, routed)
    return dense, routed


def experts_read_if_uniform(model: ModelSpec, tokens: float) -> float:
    """The experts that so many tokens reach over all layers, if each is as likely as any other."""
    if not (layers := architecture_of(model).routed_layers):
        return 0
    return layers * model.experts * (1 - (1 - model.top_k / model.experts) ** tokens)


def _cache_bytes(spec: Spec, whole: Architecture, positions: int) -> int:
    plain = DTYPE_BYTES[spec.precision.dtype]
    sizes = {"kv_cache": 1 if spec.infer.kv_cache == "fp8" else plain, "float32": 4, "plain": plain}
    mixers = ((layer.mixer, count) for layer, count in whole.counts.items() if layer.mixer)
    return sum(n * math.prod(shape) * sizes[kind] for mixer, n in mixers for shape, kind in mixer.cache(positions))


def _unread_bytes(spec: Spec, whole: Architecture) -> float:
    """Of a position in a decode step's context: those that windowed layers skip, on the mean of the job's steps."""
    if not 0 < (window := spec.model.sliding_window) < slot_positions(spec):
        return 0
    before, at_window, past = (_cache_bytes(spec, whole, n) for n in (window - 1, window, window + 1))
    windowed = (at_window - before) - (past - at_window)
    lengths = request_lengths(spec)

    def positions_past(start: int) -> int:
        """Summed over decode steps, whose contexts run from prompt + 1 to prompt + answer - 1."""
        return sum(
            n * (math.comb(max(prompt + answer - start, 0), 2) - math.comb(max(prompt + 1 - start, 0), 2))
            for prompt, answer, n in lengths
        )

    if not (every := positions_past(0)):  # no request takes a decode step
        return windowed * max(1 - window / longest_prompt(spec), 0)
    return windowed * positions_past(window) / every


def max_concurrency(spec: Spec) -> int | None:
    """The most requests whose caches fit beside the weights."""
    if (capacity := capacity_bytes(spec)) is None:
        return None
    held = serving_bytes(spec)
    room = min(USABLE_SHARE * capacity, _ALLOCATED_SHARE * (usable_bytes(spec) or 0) - runtime_bytes(spec))
    return max(int((room - held.total(0)) // held.a_slot), 0)


def refuse_if_cache_cannot_fit(spec: Spec) -> None:
    held, capacity, asked = serving_bytes(spec), capacity_bytes(spec), spec.infer.concurrency
    if capacity is None or held.weights + asked * held.a_slot <= capacity:
        return
    most, room = max_concurrency(spec), f"a rank on {spec.hardware.name} has {capacity / GIB:.1f} GiB"
    if not most:
        raise InputError(
            f"{spec.model.name} needs {held.weights / GIB:.1f} GiB a rank for weights and {held.a_slot / GIB:.2f} GiB "
            f"for one request, but {room}. Try a larger parallel.tp, a narrower precision or shorter lengths."
        )
    raise InputError(
        f"infer.concurrency={asked} needs {asked * held.a_slot / GIB:.1f} GiB of KV cache for {slot_positions(spec)} "
        f"positions each, beside {held.weights / GIB:.1f} GiB of weights, but {room}. Try infer.concurrency={most}"
        + (", or infer.kv_cache=fp8." if spec.infer.kv_cache != "fp8" else ".")
    )
