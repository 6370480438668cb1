"""Turns a Measurement into a Result, however it ended."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.config.spec import without
from harness.launch.ranks import Ending
from harness.measure.audit_requests import audit_requests
from harness.metrics.latency import METHOD, Timing, cached_share, cost_metrics, inference_metrics
from harness.metrics.readings import Missing
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import LOG_FILE, RunFolder
from harness.workloads.request_series import write_requests
from harness.workloads.server.audit import audit_answers, audit_client
from harness.workloads.server.failures import Cause
from harness.workloads.server.load import Prepared
from harness.workloads.server.measurement import Measurement


@dataclass
class ServerOutcome:
    run: Measurement
    log: list[str]
    timings: list[Timing] = field(default_factory=list)

    def complete(self, result: Result, ending: Ending) -> None:
        self.timings = complete(result, self.run, ending.stop_signal)

    def write_series(self, folder: RunFolder) -> None:
        folder.write(LOG_FILE, "".join(f"{line}\n" for line in self.log))
        write_requests(folder, _from_zero(self.timings))
        if samples := self.run.gpus.samples():
            folder.write_series("telemetry.csv", list(samples[0]), samples)


def complete(result: Result, run: Measurement, stop_signal: str | None) -> list[Timing]:
    """Returns the requests, in the order in which they were sent."""
    server = run.server
    timings, recounted = _counted_timings(run)
    metrics = inference_metrics(timings, server.infer, server.gpus) | run.lag.readings() | run.gpus.readings()
    metrics["peak_memory_bytes"] = Missing("a client cannot see the server's allocator")
    metrics["cached_prompt_share"] = cached_share(timings)
    costs = cost_metrics(metrics, server.gpus, server.budget.usd_per_gpu_hour)
    unfinished = run.load.sent - len(run.load.replies) if run.load else 0
    if unfinished:
        costs = dict.fromkeys(costs, Missing("requests that were cut short took time and energy, and have no count"))
    result.record(metrics | costs)
    result.method |= METHOD | _method(run) | run.traffic
    source = "the text, tokenized again" if recounted else "the server's usage"
    result.method["token_counts"] = source if result.metrics["output_tokens"] else None
    result.status, result.error = _status(run, result, stop_signal)

    if result.status == "interrupted" and timings:
        result.flag([(Flag.PARTIAL, f"{unfinished} request(s) in flight are left out, so throughput reads low")])
    if recounted:
        result.flag([(Flag.RETOKENIZED, f"the server gave no count for {recounted} answer(s), so their text was used")])
    result.flag(audit_requests(timings, server.infer))
    result.flag([*audit_answers(timings), *audit_client(result.metrics), *run.gpus.audit()])
    return timings


def _counted_timings(run: Measurement) -> tuple[list[Timing], int]:
    """With our own counts where the server gave none, and how many answers needed them."""
    if run.early_failure:
        return [Timing(0.0, 0, ended_s=0.0, failure=run.early_failure[1].cause.value)], 0
    timings: list[Timing] = []
    recounted = 0
    for item, reply in sorted(run.load.replies if run.load else (), key=lambda pair: pair[0].request.index):
        timing = reply.timing
        so_far = _conversation_tokens(timings[-1]) if item.request.turn else 0
        if timing.failure:
            timing.input_tokens = timing.output_tokens = None
        elif reply.text and timing.output_tokens is None and run.prompts.tokenizer is not None:
            if not timing.input_tokens and item.prompt_tokens and so_far is not None:
                timing.input_tokens = so_far + item.prompt_tokens
            timing.output_tokens = run.prompts.count(reply.text) or None
            recounted += 1
        timing.turn = item.request.turn
        if run.script and timing.input_tokens:
            _note_intent(timing, item, so_far, run)
        timings.append(timing)
    return timings, recounted


def _conversation_tokens(last: Timing) -> int | None:
    return last.input_tokens + last.output_tokens if last.input_tokens and last.output_tokens else None


def _note_intent(timing: Timing, item: Prepared, so_far: int | None, run: Measurement) -> None:
    """The prompt that this request asked for, and how much of it the server was meant to have seen."""
    assert run.load and run.dialect and timing.input_tokens
    request, template = item.request, run.dialect.template_tokens
    if not request.messages and so_far is not None and not (request.turn and run.load.reasoned):
        timing.asked_input_tokens = so_far + (request.input_len or run.server.infer.input_len)
    if request.turn:
        timing.reusable_tokens = (so_far or timing.input_tokens) + run.dialect.turn_tokens
    elif item.shared_share or request.messages or run.server.infer.turns > 1:
        timing.reusable_tokens = template + round(item.shared_share * max(timing.input_tokens - template, 0))


def _method(run: Measurement) -> dict[str, Any]:
    messages: dict[str, str] = {}
    for _, reply in run.load.replies if run.load else ():
        if reply.failure:
            messages.setdefault(reply.failure.cause.value, reply.failure.message)
    method: dict[str, Any] = {
        "clock": "client",
        "declared": list(run.server.declared),  # the user's word for what the server runs; nothing checked it
        "failure_messages": messages,
        "power_scope": "gpu" if run.server.infer.local_gpus else None,
    }
    if connections := run.connections:
        method |= {"connections": "one a request" if connections.resent else "reused", "resent": connections.resent}
    if dialect := run.dialect:
        method |= {
            "prompts": dialect.prompt_kind,
            "length_field": dialect.length_field,
            "extensions_sent": list(dialect.extensions),
            "extensions_rejected": dialect.rejected,
        }
    return method | ({"warmup_failed": run.warmup.failed} if run.warmup else {})


def _status(run: Measurement, result: Result, stop_signal: str | None) -> tuple[str, str | None]:
    if run.early_failure:
        return "failed", "{}: {}".format(*run.early_failure)
    ended, asked = len(run.load.replies) if run.load else 0, run.server.infer.requests
    if stop_signal:
        whole = "" if run.server.infer.duration_s else f" of {asked}"
        return "interrupted", f"stopped by {stop_signal} after {ended}{whole} requests."
    if not result.metrics["requests_ok"]:
        causes = Counter(without(result.metrics["failures"], (Cause.EARLIER_TURN, Cause.NOT_SENT)))
        if not causes:
            return "failed", "no request started within infer.duration_s."
        ((cause, count),) = causes.most_common(1)
        return "failed", f"all {ended} requests failed, {count} as {cause}: {result.method['failure_messages'][cause]}"
    return "ok", None


def _from_zero(timings: Sequence[Timing]) -> list[Timing]:
    """Counts the times from the start of the window."""
    zero_s = min((timing.sent_s - timing.held_s for timing in timings), default=0.0)
    return [
        dataclasses.replace(
            timing,
            sent_s=timing.sent_s - zero_s,
            due_s=None if timing.due_s is None else timing.due_s - zero_s,
            chunks_s=[at_s - zero_s for at_s in (*timing.chunks_s[:1], *timing.chunks_s[1:][-1:])],
        )
        for timing in timings
    ]
