"""What a plan or a rehearsal says of fine-tuning: what it trains, and its packs."""

from collections.abc import Iterator

from harness.metrics.definitions import title
from harness.results.record import Result
from harness.results.table import number, text

_count, _share = number("{:,.0f}"), number("{:.1%}")


def planned_pack_lines(result: Result) -> Iterator[tuple[str, str]]:
    if result.workload != "finetune":
        return
    metrics = result.metrics
    yield title("params_trainable"), _count(metrics.get("params_trainable"))
    if metrics.get("packing_efficiency") is None:
        yield "packing", f"unknown: {text(result.missing.get('packing_efficiency'))}"
        return
    examples = f"{_count(metrics.get('example_len_mean'))} tokens on average"
    if result.setting("data.path"):
        read, cut = _count(metrics.get("examples")), _count(metrics.get("examples_cut"))
        yield "examples", f"the {read} of data.path that the run takes, of {examples}; {cut} cut"
    else:
        yield "examples", examples + ", and some are cut" * bool(metrics.get("examples_cut"))
    real, trained = _share(metrics["packing_efficiency"]), _share(metrics.get("trained_share"))
    yield "packing", f"of a pack's tokens, {real} are the examples' and {trained} are trained on"
