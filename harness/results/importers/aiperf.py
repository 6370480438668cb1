"""The JSON exports of AIPerf and GenAI-Perf. Their ITL is our TPOT, and their inter-chunk latency our chunk gap."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.metrics.readings import Missing
from harness.results.flags import MAX_CACHED_SHARE, Flag
from harness.results.importers import genai_perf
from harness.results.importers.draft import at, begin, positive
from harness.results.importers.serving import STATISTICS, from_totals, record_serving, spread
from harness.results.importers.source import Source
from harness.results.record import Result

NAME = "aiperf"
_LATENCIES = {
    "ttft_ms": "time_to_first_token",
    "tpot_ms": "inter_token_latency",
    "chunk_gap_ms": "inter_chunk_latency",
    "e2e_ms": "request_latency",
}
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}
_REPORTED = ("output_token_throughput", "total_token_throughput", "request_throughput", "benchmark_duration", "goodput")
_MEANS = {
    "output_tokens_per_s": "output_token_throughput",
    "total_tokens_per_s": "total_token_throughput",
    "requests_per_s": "request_throughput",
    "input_len_mean": "input_sequence_length",
    "output_len_mean": "output_sequence_length",
    "tokens_per_s_per_user": "output_token_throughput_per_user",
}
_POWER = ("gpu_power_usage", "nvidia_power_usage")
FIGURES = {
    *_LATENCIES.values(), *_MEANS.values(), *_REPORTED, *_POWER, "request_count", "error_request_count", "total_isl",
    "total_osl", "time_to_first_output_token", "total_usage_prompt_cache_read_tokens",
}  # fmt: skip


def recognises(document: dict[str, Any]) -> bool:
    own = "aiperf_version" in document or ("input_config" in document and "request_count" in document)
    return own or genai_perf.recognises(document)


def read(source: Source, documents: Sequence[dict[str, Any]], declared: Declared) -> list[Result]:
    return [
        result_of(source, run, declared, genai_perf.NAME if genai_perf.recognises(run) else NAME) for run in documents
    ]


def result_of(source: Source, run: dict[str, Any], declared: Declared, tool: str) -> Result:
    def mean(name: str) -> float | None:
        return positive(at(run, name, "avg"))

    def total(name: str, of_each: str) -> float | None:
        return mean(name) or (mean(of_each) or 0) * done or None

    done, errors = round(mean("request_count") or 0), run.get("error_summary")
    failed = mean("error_request_count")
    if not failed and isinstance(errors, list):
        failed = sum(positive(at(error, "count")) or 0 for error in errors)
    if not done and not failed and not mean("output_token_throughput"):
        raise InputError(f"{source.path} has no request count or rate of tokens. Import the tool's whole export.")
    load = (_load if tool == NAME else genai_perf.load)(run.get("input_config"))
    declared = declared.over({"framework": tool, "version": run.get("aiperf_version") or None} | load, str(source.path))
    result = begin(source, tool, "inference", declared, run, run.get("start_time"))
    inputs, outputs = total("total_isl", "input_sequence_length"), total("total_osl", "output_sequence_length")
    # Some versions divide by another time than benchmark_duration, so take the one that its rates were made with.
    # A CSV rounds each rate to two decimals, which leaves the rate of tokens the most digits.
    pairs = ((outputs, mean("output_token_throughput")), (done, mean("request_throughput")))
    window_s = next((amount / rate for amount, rate in pairs if amount and rate), mean("benchmark_duration"))
    figures = from_totals(done, window_s, inputs, outputs) | {"requests_ok": done if done or failed else None}
    figures |= {ours: mean(theirs) for ours, theirs in _MEANS.items() if not figures.get(ours)}
    figures["power_w"] = _power(run, declared.get("gpus"))
    figures |= {ours: _latency(source, run, theirs) for ours, theirs in _LATENCIES.items()}
    figures["requests_failed"] = None if failed is None else round(failed)
    if (answer := _latency(source, run, "time_to_first_output_token")) != figures["ttft_ms"]:
        figures["first_answer_ms"] = answer
    record_serving(result, declared, figures)
    result.method |= {
        "window": "the time that the tool's rates are over",
        "aiperf_version": run.get("aiperf_version") and str(run["aiperf_version"]),
        "reported": {name: value for name in _REPORTED if (value := mean(name))},
    }
    if traffic := _traffic(run.get("input_config")):
        result.method["traffic"] = {"imported": f"{tool} with {traffic}"}
    if inputs and (cached := (mean("total_usage_prompt_cache_read_tokens") or 0) / inputs) > MAX_CACHED_SHARE:
        result.flag([(Flag.PREFIX_CACHE, f"the server took {cached:.0%} of the prompt tokens from its cache")])
    if done and (run.get("was_cancelled") is True or run.get("is_complete") is False):
        result.status, result.error = "interrupted", "AIPerf did not finish."
        result.flag([(Flag.PARTIAL, "the figures are those of the requests that ended")])
    return result


def _load(config: Any) -> dict[str, Any]:
    """Early versions have `loadgen` and `input` in place of phases and datasets."""
    phases = at(config, "phases")
    measured = [
        phase
        for phase in (phases if isinstance(phases, list) else [at(config, "loadgen")])
        if not at(phase, "exclude_from_results") and "warmup" not in (at(phase, "name"), at(phase, "kind"))
    ]
    phase = measured[0] if len(measured) == 1 else None
    stated = {
        "infer.served_model": at(config, "models", "items", 0, "name") or at(config, "endpoint", "model_names", 0),
        "infer.concurrency": positive(at(phase, "concurrency")),
        "infer.rate": positive(at(phase, "rate") or at(phase, "request_rate")),
    }
    for side, short in (("input", "isl"), ("output", "osl")):
        asked = at(config, "datasets", 0, "prompts", short) or at(config, "input", "prompt", f"{side}_tokens")
        if side == "input" and (at(config, "input", "file") or at(config, "input", "public_dataset")):
            asked = None  # the default of synthetic prompts, which were not used
        stated[f"infer.{side}_len"] = round(positive(at(asked, "mean") or asked) or 0) or None
    return stated


def _traffic(config: Any) -> str:
    """What sets it apart from random prompts with nothing shared, in any version's layout."""
    dataset, inputs = at(config, "datasets", 0), at(config, "input") or config
    file = at(dataset, "path") or at(dataset, "dataset") or (at(dataset, "records") and "inline records")
    file = file or at(inputs, "file") or at(inputs, "input_file") or at(inputs, "public_dataset")
    found = [f"dataset {str(file)[-120:]}"] if file and not str(file).startswith("synthetic:") else []
    prefixes = at(dataset, "prefix_prompts") or at(inputs, "prompt", "prefix_prompt") or at(inputs, "prefix_prompt")
    if positive(at(prefixes, "pool_size") or at(prefixes, "num")) and (length := positive(at(prefixes, "length"))):
        found.append(f"{length:g}-token prefixes")
    for name in ("shared_system_length", "shared_system_prompt_length"):
        found += [f"a {length:g}-token system prompt"] if (length := positive(at(prefixes, name))) else []
    turns = at(dataset, "turns") or at(inputs, "conversation", "turn")
    if (mean_turns := positive(at(turns, "mean") or turns) or 1) > 1:
        found.append(f"{mean_turns:g} turns")
    return ", ".join(found)


def _power(run: dict[str, Any], gpus: int | None) -> float | Missing | None:
    """Telemetry covers every GPU of a host, so it counts only if the server used them all."""
    by_gpu = [each for name in _POWER for each in _values(at(run, "telemetry_stats", name))]
    for host in _values(at(run, "telemetry_data", "endpoints")):
        by_gpu += [at(gpu, "metrics", name) for gpu in _values(at(host, "gpus")) for name in _POWER]
    if not (watts := [value for each in by_gpu if (value := positive(at(each, "avg")))]):
        return None
    if not gpus:
        return Missing(f"set gpus: the file has the power of {len(watts)}, which counts if the server used them all")
    if gpus != len(watts):
        return Missing(f"the file has the power of {len(watts)} GPUs, and does not say which {gpus} served")
    return fmean(watts)


def _values(section: Any) -> list[Any]:
    return list(section.values()) if isinstance(section, dict) else []


def _latency(source: Source, run: dict[str, Any], name: str) -> dict[str, float | None] | None:
    values = {ours: positive(at(run, name, "avg" if ours == "mean" else ours)) for ours in STATISTICS}
    if any(values.values()) and (unit := str(at(run, name, "unit"))) not in _MILLISECONDS:
        raise InputError(f"{source.path}: {name} has the unit {unit[:20]!r}, which is not a known unit of time.")
    return spread({ours: value and value * _MILLISECONDS[unit] for ours, value in values.items()})
