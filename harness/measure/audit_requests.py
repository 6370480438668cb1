"""Looks for reasons to distrust an inference run, in process or against a server."""

from collections.abc import Sequence
from statistics import fmean, median

from harness.config.spec import InferSpec
from harness.measure.audit import Findings
from harness.metrics.latency import Timing
from harness.results.flags import MAX_CACHED_SHARE, MAX_LENGTH_GAP, MIN_REQUESTS, Flag

MAX_WAIT_GROWTH = 2.0
MIN_SHARE_OF_DURATION = 0.9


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
    yield from _audit_prompts([timing for timing in done if timing.input_tokens], infer)
    if infer.rate and len(starts := [timing for timing in done if not timing.turn]) >= MIN_REQUESTS:
        yield from _growing_queue(sorted(starts, key=lambda timing: timing.sent_s - timing.held_s), infer.rate)
    if infer.duration_s:
        lasted_s = max(timing.end_s for timing in timings) - min(timing.sent_s - timing.held_s for timing in timings)
        offered_s = infer.requests / infer.rate if infer.rate else 0
        if max(lasted_s, offered_s) < MIN_SHARE_OF_DURATION * infer.duration_s:
            yield Flag.ENDED_EARLY, f"the requests ended after {lasted_s:,.1f} s of {infer.duration_s:g}"


def _audit_prompts(counted: Sequence[Timing], infer: InferSpec) -> Findings:
    one_length = not (infer.dataset or infer.trace or infer.input_spread or infer.turns > 1)
    usual = infer.input_len if one_length else None
    if pairs := [(t.input_tokens or 0, asked) for t in counted if (asked := t.asked_input_tokens or usual)]:
        sent, wanted = map(fmean, zip(*pairs, strict=True))
        if abs(sent / wanted - 1) > MAX_LENGTH_GAP:
            yield Flag.INPUT_DIFFERS, f"prompts had {sent:,.0f} tokens, and {wanted:,.0f} were asked for"
    unmeant = sum(max((timing.cached_tokens or 0) - timing.reusable_tokens, 0) for timing in counted)
    if counted and (cached := unmeant / sum(timing.input_tokens or 0 for timing in counted)) > MAX_CACHED_SHARE:
        beyond = ", beyond what this traffic shares" * any(timing.reusable_tokens for timing in counted)
        yield Flag.PREFIX_CACHE, f"the server took {cached:.0%} of the prompt tokens from its cache{beyond}"


def _growing_queue(done: Sequence[Timing], rate: float) -> Findings:
    third = len(done) // 3
    first, last = (median(t.held_s + t.ttft_s for t in part) for part in (done[:third], done[-third:]))
    if last > MAX_WAIT_GROWTH * first and last - first > 2 / rate:
        yield Flag.OVERLOADED, f"the wait for a first token grew from {first:.2f} s to {last:.2f} s"
