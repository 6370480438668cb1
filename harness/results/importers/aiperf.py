"""AIPerf's profile_export_aiperf.json. Its ITL is our TPOT, and its inter-chunk latency our chunk gap."""

from collections.abc import Sequence
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.results.flags import MAX_CACHED_SHARE, Flag
from harness.results.importers.draft import begin, positive
from harness.results.importers.serving import STATISTICS, from_totals, record_serving, spread
from harness.results.importers.source import Source
from harness.results.record import Result

_LATENCIES = {
    "ttft_ms": "time_to_first_token",
    "tpot_ms": "inter_token_latency",
    "chunk_gap_ms": "inter_chunk_latency",
    "e2e_ms": "request_latency",
}
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}
_REPORTED = ("output_token_throughput", "total_token_throughput", "request_throughput", "benchmark_duration", "goodput")


def recognises(document: dict[str, Any]) -> bool:
    return "aiperf_version" in document or ("input_config" in document and "request_count" in document)


def read(source: Source, documents: Sequence[dict[str, Any]], declared: Declared) -> list[Result]:
    return [_result(source, run, declared) for run in documents]


def _result(source: Source, run: dict[str, Any], declared: Declared) -> Result:
    def mean(name: str) -> float | None:
        return positive(_at(run, name, "avg"))

    def total(name: str, of_each: str) -> float | None:
        return mean(name) or (mean(of_each) or 0) * done or None

    done, errors = round(mean("request_count") or 0), run.get("error_summary")
    failed = mean("error_request_count")
    if not failed and isinstance(errors, list):
        failed = sum(positive(_at(error, "count")) or 0 for error in errors)
    if not done and not failed:
        raise InputError(f"{source.path} has no request_count. Import AIPerf's profile_export_aiperf.json.")
    stated = {"framework": "aiperf", "version": run.get("aiperf_version") or None} | _load(run.get("input_config"))
    declared = declared.over(stated, str(source.path))
    result = begin(source, "aiperf", "inference", declared, run, run.get("start_time"))
    inputs, outputs = total("total_isl", "input_sequence_length"), total("total_osl", "output_sequence_length")
    # Some versions divide by another time than benchmark_duration, so take the one that its rates were made with.
    rate = mean("request_throughput")
    figures = from_totals(done, done / rate if done and rate else mean("benchmark_duration"), inputs, outputs)
    figures |= {ours: _latency(source, run, theirs) for ours, theirs in _LATENCIES.items()}
    figures["requests_failed"] = None if failed is None else round(failed)
    figures["tokens_per_s_per_user"] = mean("output_token_throughput_per_user")
    if (answer := _latency(source, run, "time_to_first_output_token")) != figures["ttft_ms"]:
        figures["first_answer_ms"] = answer
    record_serving(result, declared, figures)
    result.method |= {
        "window": "the time that AIPerf's rates are over",
        "aiperf_version": run.get("aiperf_version") and str(run["aiperf_version"]),
        "reported": {name: value for name in _REPORTED if (value := mean(name))},
    }
    if inputs and (cached := (mean("total_usage_prompt_cache_read_tokens") or 0) / inputs) > MAX_CACHED_SHARE:
        result.flag([(Flag.PREFIX_CACHE, f"the server took {cached:.0%} of the prompt tokens from its cache")])
    if done and (run.get("was_cancelled") is True or run.get("is_complete") is False):
        result.status, result.error = "interrupted", "AIPerf did not finish."
        result.flag([(Flag.PARTIAL, "the figures are those of the requests that ended")])
    return result


def _load(config: Any) -> dict[str, Any]:
    """Early versions have `loadgen` and `input` in place of phases and datasets."""
    phases = _at(config, "phases")
    measured = [
        phase
        for phase in (phases if isinstance(phases, list) else [_at(config, "loadgen")])
        if not _at(phase, "exclude_from_results") and "warmup" not in (_at(phase, "name"), _at(phase, "kind"))
    ]
    phase = measured[0] if len(measured) == 1 else None
    stated = {
        "infer.served_model": _at(config, "models", "items", 0, "name") or _at(config, "endpoint", "model_names", 0),
        "infer.concurrency": positive(_at(phase, "concurrency")),
        "infer.rate": positive(_at(phase, "rate") or _at(phase, "request_rate")),
    }
    for side, short in (("input", "isl"), ("output", "osl")):
        asked = _at(config, "datasets", 0, "prompts", short) or _at(config, "input", "prompt", f"{side}_tokens")
        stated[f"infer.{side}_len"] = round(positive(_at(asked, "mean") or asked) or 0) or None
    return stated


def _latency(source: Source, run: dict[str, Any], name: str) -> dict[str, float | None] | None:
    values = {ours: positive(_at(run, name, "avg" if ours == "mean" else ours)) for ours in STATISTICS}
    if any(values.values()) and (unit := str(_at(run, name, "unit"))) not in _MILLISECONDS:
        raise InputError(f"{source.path}: {name} has the unit {unit[:20]!r}, which is not a known unit of time.")
    return spread({ours: value and value * _MILLISECONDS[unit] for ours, value in values.items()})


def _at(value: Any, *path: Any) -> Any:
    for key in path:
        try:
            value = value[key] if isinstance(value, dict | list) else None
        except (LookupError, TypeError):
            return None
    return value
