"""What fine-tuning trains, and its model FLOPs. docs/finetuning.md has the terms."""

from harness.architecture.lora import adapter_size
from harness.architecture.whole import architecture_of
from harness.config.spec import Spec
from harness.estimate.flops import FLOPS_PER_WEIGHT, flops_per_token, gemm_flops_per_token
from harness.estimate.parameters import total_parameters
from harness.metrics.packing import PackCounts
from harness.metrics.readings import Readings

FLOPS_PER_FROZEN_WEIGHT = 4  # it has no GEMM for its own gradient
PACKED_CONVENTION = "causal_per_example"
PACK_METRICS = (
    "flops_per_token",
    "packing_efficiency",
    "trained_share",
    "examples",
    "examples_cut",
    "example_len_mean",
)
PACKED_RATES = {"real_tokens_per_s": "packing_efficiency", "trained_tokens_per_s": "trained_share"}  # and their shares


def flops_per_weight(spec: Spec) -> int:
    """Of the model's own weights, in any training job."""
    return FLOPS_PER_FROZEN_WEIGHT if spec.uses_lora else FLOPS_PER_WEIGHT


def trainable_parameters(spec: Spec) -> int:
    """Like `total_parameters`, it leaves out the MTP layers."""
    if not spec.uses_lora:
        return total_parameters(spec.model)
    counts = architecture_of(spec.model).counts.items()
    return sum(count * adapter_size(layer, spec.finetune.targets, spec.finetune.rank) for layer, count in counts)


def adapter_parameters(spec: Spec) -> int:
    """All that a LoRA job holds, those of the MTP layers included."""
    whole, finetune = architecture_of(spec.model), spec.finetune
    in_mtp = whole.mtp_copies * adapter_size(whole.mtp_layer, finetune.targets, finetune.rank)
    return trainable_parameters(spec) + in_mtp


def weight_flops_per_token(spec: Spec) -> int:
    """Those of one token's GEMMs with the model's weights and any adapters, in any training job."""
    model, finetune = spec.model, spec.finetune
    own = gemm_flops_per_token(model) // FLOPS_PER_WEIGHT * flops_per_weight(spec)
    if not spec.uses_lora:
        return own
    in_mtp = model.mtp_layers * adapter_size(architecture_of(model).mtp_layer, finetune.targets, finetune.rank)
    return own + FLOPS_PER_WEIGHT * (trainable_parameters(spec) + in_mtp)


def packed_flops_per_token(spec: Spec, counts: PackCounts) -> int:
    """For each token of whole packs. Padding does no useful work, and counts for none."""
    difference = weight_flops_per_token(spec) - gemm_flops_per_token(spec.model)
    by_length = counts.lengths.items()
    flops = sum(count * length * (flops_per_token(spec.model, length) + difference) for length, count in by_length)
    return round(flops / counts.tokens)


def pack_readings(spec: Spec, counts: PackCounts) -> Readings:
    """What some packs decide, whether a run took them or a plan expects them."""
    real, examples = counts.real_tokens, counts.lengths.total()
    shares = real / counts.tokens, counts.trained_tokens / counts.tokens
    values = packed_flops_per_token(spec, counts), *shares, examples, counts.examples_cut, real / examples
    return dict(zip(PACK_METRICS, values, strict=True))
