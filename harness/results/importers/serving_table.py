"""The table that vLLM's and SGLang's benchmarks print, which holds the fields of their result files."""

import itertools
import re
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.results.importers import vllm
from harness.results.importers.draft import positive
from harness.results.importers.printed import BORDER, Fields, Summary
from harness.results.importers.source import Source
from harness.results.record import Result

_TITLE = "Serving Benchmark Result"
_END = "=" * 50
_LOAD = ("max_concurrency", "request_rate")
_LABELS = {
    "Backend": "backend",
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Maximum request concurrency": "max_concurrency",
    "Max request concurrency": "max_concurrency",
    "Max reqeuest concurrency": "max_concurrency",  # as older versions of SGLang spell it
    "Request rate configured (RPS)": "request_rate",
    "Traffic request rate": "request_rate",
    "Benchmark duration (s)": "duration",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
    "Request throughput (req/s)": "request_throughput",
    "Request goodput (req/s)": "request_goodput",
    "Output token throughput (tok/s)": "output_throughput",
    "Total Token throughput (tok/s)": "total_token_throughput",
    "Total token throughput (tok/s)": "total_token_throughput",
    "Concurrency": "concurrency",
}
_FIGURE = re.compile(rf"\b({'|'.join(map(re.escape, _LABELS))}):\s+(\S+)")
_LATENCY = re.compile(r"\b(Mean|Median|P\d\d) (TTFT|TPOT|ITL|E2EL|E2E Latency) \(ms\):\s+(\S+)")
_NEEDED = ("Successful requests", "Benchmark duration (s)", "Total generated tokens")
_EXACT_FROM_S = 10  # the duration has two decimals, which is then within 0.05%


def _fields(line: str) -> Fields:
    if _TITLE in line or _END in line:
        return {BORDER: _TITLE if _TITLE in line else _END}
    if match := _LATENCY.search(line):
        return {f"{match[1]}_{match[2]}_ms".lower().replace(" ", "_"): match[3]}
    return {_LABELS[match[1]]: match[2]} if (match := _FIGURE.search(line)) else {}


def _read(source: Source, runs: list[Fields], declared: Declared) -> list[Result]:
    documents: list[dict[str, Any]] = [
        {name: above[name] for name in _LOAD if name in above and above.get(BORDER) != _TITLE} | run
        for above, run in itertools.pairwise(runs)  # older versions of vLLM print the load only before the run
        if run.get(BORDER) == _TITLE
    ]
    for number, run in enumerate(documents, start=1):
        if lacking := [label for label in _NEEDED if _LABELS[label] not in run]:
            raise InputError(f"{source.path}: table {number} has no line {lacking[0]!r}. Import the whole table.")
        if run["completed"] == "0":
            run["completed"] = 0
        tokens, rate = positive(run["total_output_tokens"]), positive(run.get("output_throughput"))
        if tokens and rate and (positive(run["duration"]) or 0) < _EXACT_FROM_S:
            run["duration"] = tokens / rate
    return vllm.read(source, documents, declared)


SERVING_TABLE = Summary(_TITLE, _fields, _read)
