"""Looks for reasons to distrust an inference run, in process or against a server."""

from collections.abc import Sequence
from statistics import fmean, median

from harness.config.spec import InferSpec
from harness.measure.audit import Findings
from harness.metrics.latency import Timing
from harness.results.flags import MAX_CACHED_SHARE, MAX_LENGTH_GAP, MIN_REQUESTS, Flag

MAX_WAIT_GROWTH = 2.0


def audit_requests(timings: Sequence[Timing], infer: InferSpec) -> Findings:
    done = [timing for timing in timings if timing.failure is None]
    if not done:
        return
    if len(done) < len(timings):
        yield Flag.FAILED_REQUESTS, f"{len(timings) - len(done)} of {len(timings)} requests failed"
    if len(done) < MIN_REQUESTS:
        yield Flag.FEW_REQUESTS, f"{len(done)} request(s) finished"
    if counted := [timing for timing in done if timing.output_tokens is not None]:
        made, asked = fmean(t.output_tokens or 0 for t in counted), fmean(t.asked_tokens for t in counted)
        if made < (1 - MAX_LENGTH_GAP) * asked:
            yield Flag.SHORT_OUTPUT, f"answers had {made:,.0f} tokens of the {asked:,.0f} asked for"
    if prompts := [timing.input_tokens for timing in done if timing.input_tokens]:
        if abs(fmean(prompts) / infer.input_len - 1) > MAX_LENGTH_GAP:
            yield (
                Flag.INPUT_DIFFERS,
                f"prompts had {fmean(prompts):,.0f} tokens, and {infer.input_len:,} were asked for",
            )
        if (cached := sum(timing.cached_tokens or 0 for timing in done) / sum(prompts)) > MAX_CACHED_SHARE:
            yield Flag.PREFIX_CACHE, f"the server took {cached:.0%} of the prompt tokens from its cache"
    if infer.rate and len(done) >= MIN_REQUESTS:
        yield from _growing_queue(sorted(done, key=lambda timing: timing.sent_s - timing.held_s), infer.rate)


def _growing_queue(done: Sequence[Timing], rate: float) -> Findings:
    third = len(done) // 3
    first, last = (median(t.held_s + t.ttft_s for t in part) for part in (done[:third], done[-third:]))
    if last > MAX_WAIT_GROWTH * first and last - first > 2 / rate:
        yield Flag.OVERLOADED, f"the wait for a first token grew from {first:.2f} s to {last:.2f} s"
