"""Inference metrics from the times of each request, whether a model in this process or a server answered it."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from harness.config.spec import InferSpec
from harness.metrics.readings import Missing, Readings
from harness.metrics.stats import percentile

SHARE_TO_KEEP_LIMITS = 0.99  # MLPerf judges at the 99th percentile
METHOD = {
    "tpot": "(e2e - ttft) / (output tokens - 1), for each request",
    "per_user_rate": "the mean over requests of 1 / tpot",
    "window": "from the first request's start to the last one's end",
}
_NONE_FINISHED = Missing("no request finished")


@dataclass
class Timing:
    """One request. Times are seconds on one clock."""

    sent_s: float
    asked_tokens: int
    due_s: float | None = None  # in an open loop, when the timetable wanted it sent
    chunks_s: Sequence[float] = field(default_factory=list)  # those that held text; one may hold several tokens
    ended_s: float | None = None  # where that is later than the last chunk
    first_answer_s: float | None = None  # where reasoning came first
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    failure: str | None = None  # the cause
    turn: int = 0
    asked_input_tokens: int | None = None  # of the whole prompt, where that is not `infer.input_len`
    reusable_tokens: int = 0  # those that the traffic means a prefix cache to hold

    @property
    def end_s(self) -> float:
        return self.ended_s if self.ended_s is not None else self.chunks_s[-1]

    @property
    def held_s(self) -> float:
        """How long it waited in the client."""
        return 0.0 if self.due_s is None else self.sent_s - self.due_s

    @property
    def ttft_s(self) -> float:
        return self.chunks_s[0] - self.sent_s

    @property
    def e2e_s(self) -> float:
        return self.chunks_s[-1] - self.sent_s

    @property
    def tpot_s(self) -> float | None:
        if (self.output_tokens or 0) < 2 or len(self.chunks_s) < 2:  # one chunk says nothing of the pace
            return None
        return (self.e2e_s - self.ttft_s) / ((self.output_tokens or 0) - 1)


def inference_metrics(timings: Sequence[Timing], infer: InferSpec, gpus: int | None) -> Readings:
    """A failed request adds to no latency and no token count, but it takes time and misses the limits."""
    done = [timing for timing in timings if timing.failure is None]
    counts = {
        "requests_ok": len(done),
        "requests_failed": len(timings) - len(done),
        "failures": dict(Counter(timing.failure for timing in timings if timing.failure)),
    }
    window_s = max(t.end_s for t in timings) - min(t.sent_s - t.held_s for t in timings) if done else None
    return _latencies(done) | _rates(done, window_s, gpus) | _limits(timings, infer, window_s) | counts


def cost_metrics(metrics: Readings, gpus: int | None, usd_per_gpu_hour: float | None) -> Readings:
    """Of output tokens, which bear the cost of their prompts too. `metrics` also holds `energy_j`."""
    tokens, rate, energy_j = metrics["output_tokens"], metrics["output_tokens_per_s"], metrics["energy_j"]
    joules = _ratio(energy_j, tokens)
    usd: float | Missing = Missing("set budget.usd_per_gpu_hour" + ("" if gpus else " and gpus"))
    if gpus and usd_per_gpu_hour:
        usd = _first_missing(rate) or gpus * usd_per_gpu_hour / 3600 / rate * 1e6
    return {
        "energy_per_token_j": joules,
        "tokens_per_joule": _ratio(1, joules),
        "joules_per_million_tokens": _first_missing(joules) or joules * 1e6,
        "usd_per_million_tokens": usd,
    }


def cached_share(timings: Sequence[Timing]) -> float | Missing:
    """Of the prompt tokens. Some servers state the count only where it is above 0."""
    done = [timing for timing in timings if timing.failure is None]
    if done and all(timing.cached_tokens is None for timing in done):
        return Missing("the server did not say how many prompt tokens it had cached")
    share: float | Missing = _ratio(sum(t.cached_tokens or 0 for t in done), _total([t.input_tokens for t in done]))
    return share


def milliseconds(times_s: Sequence[float], absent: Missing = _NONE_FINISHED) -> dict[str, float] | Missing:
    if not times_s:
        return absent
    ordered = sorted(times_s)
    return {"mean": fmean(ordered) * 1e3} | {f"p{share}": percentile(ordered, share) * 1e3 for share in (50, 90, 99)}


def _latencies(done: Sequence[Timing]) -> Readings:
    paces = [pace for timing in done if (pace := timing.tpot_s)]
    gaps = [later - earlier for timing in done for earlier, later in itertools.pairwise(timing.chunks_s)]
    no_pace = Missing("no request had two counted tokens in separate chunks") if done else _NONE_FINISHED
    metrics = {
        "ttft_ms": milliseconds([timing.ttft_s for timing in done]),
        "tpot_ms": milliseconds(paces, no_pace),
        "chunk_gap_ms": milliseconds(gaps, no_pace),
        "e2e_ms": milliseconds([timing.e2e_s for timing in done]),
        "tokens_per_s_per_user": fmean(1 / pace for pace in paces) if paces else no_pace,
    }
    if any(timing.due_s is not None for timing in done):
        metrics["ttft_from_due_ms"] = milliseconds([timing.held_s + timing.ttft_s for timing in done])
        metrics["e2e_from_due_ms"] = milliseconds([timing.held_s + timing.e2e_s for timing in done])
    if answers := [timing.first_answer_s - timing.sent_s for timing in done if timing.first_answer_s is not None]:
        metrics["first_answer_ms"] = milliseconds(answers)
    return metrics


def _rates(done: Sequence[Timing], window_s: float | None, gpus: int | None) -> Readings:
    window = window_s or _NONE_FINISHED
    inputs, outputs = _total([t.input_tokens for t in done]), _total([t.output_tokens for t in done])
    output_rate = _ratio(outputs, window)
    total_rate = _first_missing(inputs, outputs) or _ratio(inputs + outputs, window)
    gpu_count = gpus or Missing("set gpus to the number that the server uses, for prefill and decode together")
    return {
        "output_tokens_per_s": output_rate,
        "output_tokens_per_s_per_gpu": _ratio(output_rate, gpu_count),
        "total_tokens_per_s": total_rate,
        "total_tokens_per_s_per_gpu": _ratio(total_rate, gpu_count),
        "requests_per_s": _ratio(len(done), window),
        "input_tokens": inputs,
        "output_tokens": outputs,
        "input_len_mean": _ratio(inputs, len(done)),
        "output_len_mean": _ratio(outputs, len(done)),
        "concurrency_mean": _ratio(sum(timing.end_s - timing.sent_s for timing in done), window),
        "window_s": window,
    }


def _limits(timings: Sequence[Timing], infer: InferSpec, window_s: float | None) -> Readings:
    def within(timing: Timing) -> bool:
        return (
            timing.failure is None
            and (timing.held_s + timing.ttft_s) * 1e3 <= infer.ttft_limit_ms
            and (timing.tpot_s or 0) * 1e3 <= infer.tpot_limit_ms
            and (timing.held_s + timing.e2e_s) * 1e3 <= (infer.e2e_limit_ms or float("inf"))
        )

    names = ("within_limits_share", "requests_within_limits_per_s")
    if window_s is None:
        return dict.fromkeys(names, _NONE_FINISHED)
    if any(timing.failure is None and timing.output_tokens is None for timing in timings):
        return dict.fromkeys(names, Missing("without token counts the time per token is unknown"))
    kept = sum(map(within, timings))
    return dict(zip(names, (kept / len(timings), kept / window_s), strict=True))


def _total(counts: Sequence[int | None]) -> Any:
    if None in counts:
        return Missing("the server did not count the tokens; data.tokenizer would count them here")
    return sum(count or 0 for count in counts) or _NONE_FINISHED


def _ratio(amount: Any, per: Any) -> Any:
    return _first_missing(amount, per) or amount / per


def _first_missing(*readings: Any) -> Missing | None:
    return next((reading for reading in readings if isinstance(reading, Missing)), None)
