"""The report that `trtllm-bench throughput` prints."""

import re

from harness.config.declared import Declared
from harness.results.importers.draft import begin, positive
from harness.results.importers.printed import Fields, Summary
from harness.results.importers.serving import from_means, record_serving, spread
from harness.results.importers.source import Source
from harness.results.record import Result

_LABELS = {
    "Model": "model",
    "TensorRT LLM Version": "version",
    "TensorRT-LLM Version": "version",
    "Number of requests": "requests",
    "Number of concurrent requests": "concurrency_mean",
    "Average Input Length (tokens)": "input_len_mean",
    "Average Output Length (tokens)": "output_len_mean",
    "TP Size": "tp",
    "PP Size": "pp",
    "Request Throughput (req/sec)": "requests_per_s",
    "Total Output Throughput (tokens/sec)": "output_tokens_per_s",
    "Total Token Throughput (tokens/sec)": "total_tokens_per_s",
    "Token Throughput (tokens/sec)": "output_tokens_per_s",  # the only rate of tokens in early versions
    "Total Latency (ms)": "window_ms",
    "Per GPU Output Throughput (tps/gpu)": "per_gpu",
    "Per User Output Speed (tps/user)": "tokens_per_s_per_user",
    "Average request latency (ms)": "Latency mean",
    "Average time-to-first-token [TTFT] (ms)": "TTFT mean",
    "Average time-per-output-token [TPOT] (ms)": "TPOT mean",
}
_FIGURE = re.compile(rf"(?:^|[\]:|])\s{{0,16}}({'|'.join(map(re.escape, _LABELS))}):\s+(\S+)")
_PERCENTILE = re.compile(r"\[(Latency|TTFT|TPOT)\] (P50|P90|P99) *:\s+(\S+)")
_LATENCIES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "e2e_ms": "Latency"}
_AS_GIVEN = (
    "output_tokens_per_s", "total_tokens_per_s", "requests_per_s", "input_len_mean", "output_len_mean",
    "concurrency_mean", "tokens_per_s_per_user",
)  # fmt: skip


def _fields(line: str) -> Fields:
    if match := _PERCENTILE.search(line):
        return {f"{match[1]} {match[2].lower()}": match[3]}
    return {_LABELS[match[1]]: match[2]} if (match := _FIGURE.search(line)) else {}


def _read(source: Source, runs: list[Fields], declared: Declared) -> list[Result]:
    return [_result(source, run, declared) for run in runs if positive(run.get("output_tokens_per_s"))]


def _result(source: Source, run: Fields, declared: Declared) -> Result:
    figure = {name: value for name, text in run.items() if (value := positive(text))}
    tp, pp, per_gpu = figure.get("tp"), figure.get("pp"), figure.get("per_gpu")
    stated = {
        "framework": "trtllm",
        "version": run.get("version"),
        "infer.served_model": run.get("model"),
        "parallel.tp": tp,
        "parallel.pp": pp,
        "gpus": round(figure["output_tokens_per_s"] / per_gpu) if per_gpu else tp and pp and tp * pp,
    }
    declared = declared.over(stated, str(source.path))
    result = begin(source, "trtllm", "inference", declared, run)
    window_s = figure["window_ms"] / 1e3 if "window_ms" in figure else None
    figures = from_means(figure.get("requests"), window_s, {name: figure.get(name) for name in _AS_GIVEN})
    for ours, theirs in _LATENCIES.items():
        figures[ours] = spread({name: figure.get(f"{theirs} {name}") for name in ("mean", "p50", "p90", "p99")})
    record_serving(result, declared, figures)
    result.method |= {"clock": "trtllm-bench's, with no server between", "window": "its total latency"}
    return result


TRTLLM = Summary("Throughput (tokens/sec):", _fields, _read)
