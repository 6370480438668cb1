"""Model FLOPs per training token, as Megatron-Bridge counts them. The terms are in docs/measuring.md and models.md."""

import functools

from harness.architecture.model import ModelSpec
from harness.architecture.whole import architecture_of

FLOP_CONVENTION = "causal"
FLOPS_PER_WEIGHT = 6  # a multiply and an add, in one forward and two backward GEMMs


@functools.lru_cache(maxsize=1024)
def flops_per_token(model: ModelSpec, seq_len: int, causal: bool = True) -> int:
    """With `causal` the mask halves attention; without it the count is torchtitan's."""
    whole, head = architecture_of(model), model.hidden * model.vocab
    layers = sum(count * layer.multiply_adds(seq_len, causal) for layer, count in whole.counts.items())
    # Bridge counts an MTP layer's projection and its three norms, but in a hybrid model neither.
    join = 0 if model.layer_pattern else sum(weight.size for weight in whole.mtp_join.values())
    mtp = whole.mtp_layer.multiply_adds(seq_len, causal) + join + head
    return FLOPS_PER_WEIGHT * (layers + head + model.mtp_layers * mtp)


def gemm_flops_per_token(model: ModelSpec) -> int:
    """The part of `flops_per_token` that multiplies by weights, and so leaves out attention and scans."""
    whole = architecture_of(model)
    layers = [*whole.layers, *[whole.mtp_layer] * model.mtp_layers]
    weightless = sum(part.other_multiply_adds(1, True) for layer in layers for part in layer.parts.values())
    return flops_per_token(model, 1) - FLOPS_PER_WEIGHT * weightless
