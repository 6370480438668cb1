"""What a server's Prometheus pages say of a run: its queue, its KV cache, preemptions and draft tokens."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from harness.metrics.readings import Missing, Readings

MAX_SERIES, _MAX_LINE_BYTES = 2000, 4096
# By quantity, the names in the sources of vLLM, SGLang, TensorRT-LLM and llama.cpp. The first that a page has counts.
_GAUGES = {
    "queued": (
        "vllm:num_requests_waiting", "sglang:num_queue_reqs", "trtllm_num_requests_waiting",
        "llamacpp:requests_deferred",
    ),
    "running": (
        "vllm:num_requests_running", "sglang:num_running_reqs", "trtllm_num_requests_running",
        "llamacpp:requests_processing",
    ),
    "kv_cache_share": (
        "vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage", "trtllm_kv_cache_utilization",
        "llamacpp:kv_cache_usage_ratio",
    ),
    "draft_accepted_share": ("sglang:spec_accept_rate",),
}  # fmt: skip
_COUNTERS = {
    "prompt_tokens": ("vllm:prefix_cache_queries_total", "sglang:prompt_tokens_total", "trtllm_prompt_tokens_total"),
    "uncached_tokens": ("llamacpp:prompt_tokens_total",),
    "cached_tokens": (
        "vllm:prefix_cache_hits_total", "sglang:cached_tokens_total", "trtllm_prompt_cached_tokens_total",
        "llamacpp:prompt_tokens_cached_total",
    ),
    "preemptions": ("vllm:num_preemptions_total", "sglang:num_retracted_requests_total"),
    "draft_tokens": (
        "vllm:spec_decode_num_draft_tokens_total", "trtllm_spec_decode_num_draft_tokens_total",
        "llamacpp:spec_decode_num_draft_tokens_total",
    ),
    "accepted_tokens": (
        "vllm:spec_decode_num_accepted_tokens_total", "trtllm_spec_decode_num_accepted_tokens_total",
        "llamacpp:spec_decode_num_accepted_tokens_total",
    ),
}  # fmt: skip
COLUMNS = ("time_s", *_GAUGES, *_COUNTERS)
SERVER_READINGS = (
    "server_queue_mean", "server_queue_peak", "server_running_mean", "server_kv_cache_share_mean",
    "server_kv_cache_share_peak", "server_prefix_hit_share", "server_preemptions", "server_draft_tokens_accepted",
    "server_draft_accepted_share",
)  # fmt: skip
_NAMES = "|".join(name for names in (_GAUGES | _COUNTERS).values() for name in names).encode()
_SAMPLE = re.compile(rb"\n(%s)[ \t]*(?:\{([^\n]*)\}|(?<=[ \t]))[ \t]*([^\s{}]+)[-\d \t\r]*(?=\n)" % _NAMES)
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')
_COPIES = ("tp_rank", "pp_rank", "moe_ep_rank")  # SGLang's ranks of one engine may each report its whole load

Page = dict[str, dict[tuple[tuple[str, str], ...], float]]  # by name, then by labels


def read_page(chunks: Iterable[bytes], model: str | None = None) -> Page:
    """Keeps only the lines that it knows, and of a server with several models, this one's. Raises ValueError.

    It works a chunk at a time, so that a long page never keeps the client's thread waiting for the interpreter.
    """
    page: Page = defaultdict(dict)
    rest, lines = b"\n", 0
    for chunk in chunks:
        text = rest + chunk
        rest = text[text.rfind(b"\n") :] if b"\n" in text[-_MAX_LINE_BYTES:] else b""
        lines += _add_lines(page, text)
        if lines > MAX_SERIES:
            raise ValueError(f"a page past the limit of {MAX_SERIES:,} series")
    _add_lines(page, rest + b"\n")
    own = ("model_name", model)
    return {name: {k: v for k, v in series.items() if own in k} or series for name, series in page.items()}


def _add_lines(page: Page, text: bytes) -> int:
    found = _SAMPLE.findall(text)
    for name, labels, number in found[: MAX_SERIES + 1]:
        try:
            value = float(number)
        except ValueError:
            continue
        if 0 <= value < 2**63 and len(labels) < _MAX_LINE_BYTES:
            pairs = _LABEL.findall(labels.decode(errors="replace"))
            series, key = page[name.decode()], tuple(sorted(pair for pair in pairs if pair[0] not in _COPIES))
            series[key] = max(value, series.get(key, 0))
    return len(found)


class ServerSeries:
    """The pages of one run. The first is read before any request, and counters count from it."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._under_load: list[dict[str, Any]] = []
        self._last: dict[tuple[str, Any], float] = {}
        self._totals: dict[str, float] = {}
        self._fell: set[str] = set()

    def add(self, time_s: float, page: Page, under_load: bool) -> None:
        row: dict[str, Any] = {"time_s": round(time_s, 3)}
        for quantity, names in _GAUGES.items():
            series = next((page[name] for name in names if name in page), {})
            # SGLang repeats a total under each priority.
            if values := [value for labels, value in series.items() if not dict(labels).get("priority")]:
                row[quantity] = fmean(values) if quantity.endswith("_share") else math.fsum(values)
        for quantity, names in _COUNTERS.items():
            for labels, value in next((page[name] for name in names if name in page), {}).items():
                # A series that appears later began at zero.
                before = self._last.get((quantity, labels), 0.0 if self.rows else value)
                self._last[quantity, labels] = value
                self._totals[quantity] = self._totals.get(quantity, 0.0) + value - before
                if value < before:
                    self._fell.add(quantity)
        row |= {quantity: total for quantity, total in self._totals.items() if quantity not in self._fell}
        self.rows.append(row)
        self._under_load += [row] * under_load

    def readings(self, no_last_page: Missing | None) -> Readings:
        queued, running, cache = (self._gauge(name) for name in ("queued", "running", "kv_cache_share"))
        count = {name: no_last_page or self._count(name) for name in _COUNTERS}
        cached, prompts, uncached = count["cached_tokens"], count["prompt_tokens"], count["uncached_tokens"]
        if "uncached_tokens" in self._totals and not isinstance(cached, Missing):
            prompts = uncached if isinstance(uncached, Missing) else uncached + cached
        accepted = _share(count["accepted_tokens"], count["draft_tokens"], "the server drafted no token")
        # SGLang has only a gauge of its last batches, which stays at zero without a draft model.
        if rates := [rate for row in self._under_load if (rate := row.get("draft_accepted_share"))]:
            accepted = fmean(rates)
        values = (
            *(queued if isinstance(queued, Missing) else summary(queued) for summary in (fmean, max)),
            running if isinstance(running, Missing) else fmean(running),
            *(cache if isinstance(cache, Missing) else summary(cache) for summary in (fmean, max)),
            _share(cached, prompts, "the server looked up no token in a prefix cache"),
            count["preemptions"],
            count["accepted_tokens"],
            accepted,
        )
        return dict(zip(SERVER_READINGS, values, strict=True))

    def _gauge(self, quantity: str) -> list[float] | Missing:
        if not any(quantity in row for row in self.rows):
            return _NOT_REPORTED
        values = [row[quantity] for row in self._under_load if quantity in row]
        return values or Missing("no page was read under load: the run may be shorter than infer.metrics_period_s")

    def _count(self, quantity: str) -> int | Missing:
        if quantity in self._fell:
            return Missing("the server's counter fell, as after a restart or behind a load balancer")
        return round(self._totals[quantity]) if quantity in self._totals else _NOT_REPORTED


_NOT_REPORTED = Missing("the server's metrics do not have it")


def _share(part: int | Missing, whole: int | Missing, why_none: str) -> float | Missing:
    if isinstance(part, Missing):
        return part
    if isinstance(whole, Missing):
        return whole
    if part > whole:
        return Missing("the server's counters disagree")
    return part / whole if whole else Missing(why_none)
