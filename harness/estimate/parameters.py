"""Exact parameter counts."""

from harness.architecture.family import one_feed_forward
from harness.architecture.model import ModelSpec
from harness.architecture.parts.attention import Attention
from harness.architecture.parts.delta_net import DeltaNet
from harness.architecture.whole import architecture_of


def total_parameters(model: ModelSpec) -> int:
    """Every parameter but those of the MTP layers, as model cards count."""
    whole = architecture_of(model)
    outer = sum(weight.size for weight in whole.outer.values())
    return outer + sum(count * layer.parameters for layer, count in whole.counts.items())


def active_parameters(model: ModelSpec) -> int:
    """Parameters that one token passes through, embeddings included and MTP layers not."""
    counts = architecture_of(model).counts.items()
    idle = sum(count * (weight.size - weight.active) for layer, count in counts for weight in layer.weights.values())
    return total_parameters(model) - idle


def mtp_parameters(model: ModelSpec) -> int:
    """What the multi-token prediction layers add in training."""
    whole = architecture_of(model)
    return whole.mtp_copies * (whole.mtp_layer.parameters + sum(weight.size for weight in whole.mtp_join.values()))


def small_outer_parameters(model: ModelSpec) -> int:
    """The last norm and any learned positions. Memory estimates spread them over the layers."""
    outer = architecture_of(model).outer.items()
    return sum(weight.size for name, weight in outer if name not in ("embedding.weight", "head.weight"))


# The rest are released names for one part's weights. The harness itself sums over layers.


def attention_weights(model: ModelSpec) -> int:
    return sum(weight.size for weight in Attention(model).gemms)


def delta_net_weights(model: ModelSpec) -> int:
    return sum(weight.size for weight in DeltaNet(model).gemms)


def delta_net_small_weights(model: ModelSpec) -> int:
    return sum(weight.size for weight in DeltaNet(model).weights.values() if weight.in_flops and not weight.quantized)


def feed_forward_weights(model: ModelSpec, experts: int) -> int:
    return sum(weight.size_of_one * (experts if weight.experts else 1) for weight in one_feed_forward(model).gemms)
