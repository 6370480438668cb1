"""Reasons to distrust a run that only a client has."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from harness.measure.audit import Findings
from harness.metrics.latency import Timing
from harness.results.flags import MAX_LENGTH_GAP, Flag
from harness.workloads.server.failures import Cause

HARMLESS_LAG_MS = 5.0
MAX_LAG_SHARE = 0.02
MAX_BUSY_SHARE = 0.9
FASTEST_TPOT_S = 1e-4  # no server decodes 10,000 tokens a second for one user
_ENOUGH_TOKENS = 8


def audit_client(metrics: dict[str, Any]) -> Findings:
    if count := metrics["failures"].get(Cause.CLIENT):
        yield Flag.CLIENT_LIMITED, f"{count} request(s) found no free file or port on this machine"
    if not (metrics["ttft_ms"] and (lag := metrics["client_lag_ms"])):
        return
    # Lag adds to a first token's time, and once it is longer than a token's it runs chunks together.
    unnoticed_ms = min(MAX_LAG_SHARE * metrics["ttft_ms"]["p50"], (metrics["tpot_ms"] or metrics["ttft_ms"])["p50"])
    if lag["p99"] > max(HARMLESS_LAG_MS, unnoticed_ms):
        yield Flag.CLIENT_LIMITED, f"the client ran {lag['p99']:,.1f} ms late at the 99th percentile"
    if metrics["client_busy_share"] > MAX_BUSY_SHARE:
        yield Flag.CLIENT_LIMITED, f"the client was busy for {metrics['client_busy_share']:.0%} of the time"


def audit_answers(timings: Sequence[Timing]) -> Findings:
    counted = [timing for timing in timings if timing.failure is None and timing.output_tokens]
    if not counted:
        return
    made, asked = fmean(t.output_tokens or 0 for t in counted), fmean(t.asked_tokens for t in counted)
    if made > (1 + MAX_LENGTH_GAP) * asked:
        yield Flag.LONG_OUTPUT, f"answers had {made:,.0f} tokens, and {asked:,.0f} were asked for"
    long_enough = [timing for timing in counted if (timing.output_tokens or 0) >= _ENOUGH_TOKENS]
    if (at_once := sum((timing.tpot_s or 0) < FASTEST_TPOT_S for timing in long_enough)) > len(counted) / 10:
        yield Flag.NOT_STREAMED, f"{at_once} of {len(counted)} answers arrived all at once"
