"""What a fine-tuning result has beyond pretraining's: the counts of the packs that were measured, and their rates."""

from collections.abc import Sequence

from harness.config.spec import Spec
from harness.estimate.finetuning import PACK_METRICS, PACKED_RATES, trainable_parameters, weight_flops_per_token
from harness.measure.report import RankReport
from harness.metrics.readings import Missing, Readings


def pack_metrics(spec: Spec, ranks: Sequence[RankReport]) -> Readings:
    """Every rank counts the packs of the whole job."""
    counted, unknown = ranks[0].readings if ranks else {}, Missing("the packs of a measured window were not reported")
    return {name: counted.get(name, unknown) for name in PACK_METRICS} | {
        "params_trainable": trainable_parameters(spec)
    }


def packed_rates(spec: Spec, metrics: Readings) -> Readings:
    """The rates of parts of the packs, and the quantized share of the FLOPs once attention's are known."""

    def product(*names: str) -> float | Missing:
        total = 1.0
        for value in map(metrics.__getitem__, names):
            if isinstance(value, Missing):
                return value
            total *= value
        return total

    rates: Readings = {rate: product("tokens_per_s", share) for rate, share in PACKED_RATES.items()}
    share = product("quantized_flops_share", "packing_efficiency")
    if not isinstance(share, Missing):
        share *= weight_flops_per_token(spec) / metrics["flops_per_token"]
    return rates | {"quantized_flops_share": share}
