"""Finds the ranks that take longer than the others for equal work."""

from collections.abc import Iterator, Sequence
from statistics import median

from harness.config.spec import Spec
from harness.measure.report import RankReport, place_of
from harness.metrics.readings import Readings
from harness.results.flags import Flag

MAX_STRAGGLE = 1.15
_MAX_STRAGGLE_ON_CPU = 1.7  # healthy virtual cores differ by a third, and a shared one takes twice as long
_MAX_NAMED = 4


def slowdowns(ranks: Sequence[RankReport]) -> list[float]:
    """Each rank's time over the others' median, by the worse of the two timings. It is empty if none was taken."""
    timings = ([rank.local_work_s for rank in ranks], [rank.readings.get("equal_work_s", []) for rank in ranks])
    ratios = []
    for by_rank in timings:
        times_s = [median(samples) if samples else 0 for samples in by_rank]
        if len(times_s) > 1 and min(times_s) > 0:
            ratios.append([own / median(times_s[:at] + times_s[at + 1 :]) for at, own in enumerate(times_s)])
    return [max(own) for own in zip(*ratios, strict=True)]


def by_rank_metrics(ranks: Sequence[RankReport]) -> Readings:
    series: dict[str, list[float | None]] = {
        "slowdown_by_rank": [round(ratio, 3) for ratio in slowdowns(ranks)],
        "sm_clock_mhz_by_rank": [rank.readings.get("sm_clock_mhz") for rank in ranks],
    }
    return {name: values for name, values in series.items() if len(values) > 1 and any(values)}


def audit_stragglers(spec: Spec, ranks: Sequence[RankReport]) -> Iterator[tuple[Flag, str]]:
    """A node whose ranks are all slow is named in their place."""
    limit = _MAX_STRAGGLE_ON_CPU if spec.device == "cpu" else MAX_STRAGGLE
    rated = sorted(zip(slowdowns(ranks), ranks, strict=False), key=lambda pair: -pair[0])
    slow: dict[str, float] = {}
    for ratio, rank in rated:
        if ratio > limit:
            host = rank.identity["host"]
            on_node = [theirs for theirs, other in rated if other.identity["host"] == host]
            whole = len(on_node) > 1 and min(on_node) > limit
            slow.setdefault(f"every rank of node {host}" if whole else place_of(rank.identity), ratio)
    if slow:
        (slowest, ratio), *others = slow.items()
        seen = f"{slowest} takes {ratio:.2f} times as long as the others for equal work"
        seen += "".join(f"; {place}, {ratio:.2f} times" for place, ratio in others[: _MAX_NAMED - 1])
        yield Flag.STRAGGLER, seen + f"; and {len(slow) - _MAX_NAMED} more" * (len(slow) > _MAX_NAMED)
