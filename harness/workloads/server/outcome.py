"""Turns a Measurement into a Result, however it ended."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.launch.ranks import Ending
from harness.measure.audit_requests import audit_requests
from harness.metrics.latency import METHOD, Timing, cost_metrics, inference_metrics
from harness.metrics.readings import Missing
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import LOG_FILE, RunFolder
from harness.workloads.request_series import write_requests
from harness.workloads.server.audit import audit_answers, audit_client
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
    costs = cost_metrics(metrics, server.gpus, server.budget.usd_per_gpu_hour)
    unfinished = run.load.sent - len(run.load.replies) if run.load else 0
    if unfinished:
        costs = dict.fromkeys(costs, Missing("requests that were cut short took time and energy, and have no count"))
    result.record(metrics | costs)
    result.method |= METHOD | _method(run)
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
    timings, recounted = [], 0
    for item, reply in sorted(run.load.replies if run.load else (), key=lambda pair: pair[0].request.index):
        timing = reply.timing
        if timing.failure:
            timing.input_tokens = timing.output_tokens = None
        elif reply.text and timing.output_tokens is None:
            timing.input_tokens = timing.input_tokens or item.prompt_tokens
            timing.output_tokens = run.prompts.count(reply.text) or None
            recounted += 1
        timings.append(timing)
    return timings, recounted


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
        return "interrupted", f"stopped by {stop_signal} after {ended} of {asked} requests."
    if not result.metrics["requests_ok"]:
        ((cause, count),) = Counter(result.metrics["failures"]).most_common(1)
        return "failed", f"all {asked} requests failed, {count} as {cause}: {result.method['failure_messages'][cause]}"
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
