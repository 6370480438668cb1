"""What the page needs to judge a run by latency limits that are typed into it.

A run keeps the limits if enough of its requests keep them all at once, so it can spare a known number of misses. Only
the slowest requests by each latency, one more than it can spare, can decide that. Counting the misses among those gives
the terminal's verdict for any limits. Without the requests, the percentiles stand for one request that must not miss.
"""

import heapq
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness.explorer.points import Point
from harness.explorer.series import request_latencies
from harness.explorer.values import count, mapping, positive
from harness.metrics.latency import SHARE_TO_KEEP_LIMITS
from harness.results.load_curves import counts, keeps_limits
from harness.results.record import Result

LATENCIES = ("ttft", "tpot", "e2e")
MAX_REQUESTS_OF_A_RUN, MAX_REQUESTS_READ = 50_000, 200_000


def add_trials(points: Sequence[Point], folder_of: Callable[[str], Path | None]) -> None:
    """Gives each point `trials`, one for each run that must keep the limits. The newest runs' requests are read."""
    unread = MAX_REQUESTS_READ
    for point in sorted(points, key=lambda point: point.runs[-1].result.started_at, reverse=True):
        point.row["trials"] = []
        for result in (run.result for run in point.at_load):
            sent, requests = _sent(result), []
            if keeps_limits(result) is not None and 0 < sent <= min(unread, MAX_REQUESTS_OF_A_RUN):
                requests = request_latencies(folder_of(result.id))
                unread -= len(requests)
            point.row["trials"].append(_trial(result, requests))


def _trial(result: Result, requests: Sequence[Sequence[float]]) -> dict[str, Any]:
    """`known` says for each latency whether `slowest` holds its tail, or only a part of the way there."""
    if not counts(result):
        return {"spare": -1, "slowest": [], "known": [True] * 3}
    trial: dict[str, Any] = {}
    if result.basis == "measured" and (own := _own_limits(result)):
        trial = {"limits": own, "kept": keeps_limits(result)}
        trial = trial if "within_limits_share" in result.metrics else {"limits": own}
    sent, failed = _sent(result), count(result.metrics.get("requests_failed")) or 0
    spare = _misses_allowed(sent) - failed
    if requests and len(requests) + failed == sent:
        by_each = (
            heapq.nlargest(spare + 1, range(len(requests)), side.__getitem__) for side in zip(*requests, strict=True)
        )
        slowest = [requests[place] for place in sorted({place for places in by_each for place in places})]
        return trial | {"spare": spare, "slowest": slowest, "known": [True] * 3, "exact": True}
    spreads = [
        mapping(result.metrics.get(f"{name}_from_due_ms") or result.metrics.get(f"{name}_ms")) for name in LATENCIES
    ]
    highest = [max(positive(spread.get(name)) or 0 for name in ("p50", "p90", "p99")) for spread in spreads]
    known = [bool(positive(spread.get("p99"))) for spread in spreads]
    return trial | {"spare": min(spare, 0), "slowest": [highest], "known": known}


def _own_limits(result: Result) -> list[float | None] | None:
    limits = [positive(result.setting(f"infer.{name}_limit_ms")) for name in LATENCIES]
    return limits if all(limits[:2]) else None


def _sent(result: Result) -> int:
    return sum(count(result.metrics.get(f"requests_{end}")) or 0 for end in ("ok", "failed"))


def _misses_allowed(sent: int) -> int:
    """By the division that gives `within_limits_share`, so that rounding falls the same way."""
    misses = int(sent * (1 - SHARE_TO_KEEP_LIMITS)) + 1
    while misses and (not sent or (sent - misses) / sent < SHARE_TO_KEEP_LIMITS):
        misses -= 1
    return misses
