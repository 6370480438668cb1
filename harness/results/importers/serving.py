"""From a load generator's totals to our inference metrics."""

from typing import Any

from harness.config.declared import Declared
from harness.metrics.latency import METHOD, cost_metrics
from harness.metrics.readings import Missing, Readings
from harness.results.flags import MAX_LENGTH_GAP, MIN_REQUESTS, Flag
from harness.results.importers.draft import ABSENT, needs, warn
from harness.results.record import Result

STATISTICS = ("mean", "p50", "p90", "p99")
LATENCIES = ("ttft_ms", "tpot_ms", "chunk_gap_ms", "e2e_ms")
_EXPECTED = (
    *LATENCIES, "tokens_per_s_per_user", "output_tokens_per_s", "total_tokens_per_s", "requests_per_s", "input_tokens",
    "output_tokens", "input_len_mean", "output_len_mean", "concurrency_mean", "window_s", "requests_ok",
    "requests_failed", "peak_memory_bytes", "power_w", "energy_j",
)  # fmt: skip


def spread(values: dict[str, float | None]) -> dict[str, float | None] | None:
    """A statistic that the file lacks is null."""
    return {name: values.get(name) for name in STATISTICS} if any(values.values()) else None


def from_totals(done: int, window_s: float | None, inputs: float | None, outputs: float | None) -> dict[str, Any]:
    return {
        "requests_ok": done,
        "window_s": window_s,
        "input_tokens": round(inputs) if inputs else None,
        "output_tokens": round(outputs) if outputs else None,
        "input_len_mean": _ratio(inputs, done),
        "output_len_mean": _ratio(outputs, done),
        "requests_per_s": _ratio(done, window_s),
        "output_tokens_per_s": _ratio(outputs, window_s),
        "total_tokens_per_s": _ratio(inputs and outputs and inputs + outputs, window_s),
    }


def from_means(requests: float | None, window_s: float | None, given: dict[str, float | None]) -> dict[str, Any]:
    """For a tool that gives mean lengths and rates. `given` goes by our names, and wins over what follows from it."""
    done = round(requests or 0)
    inputs, outputs = ((given.get(f"{side}_len_mean") or 0) * done for side in ("input", "output"))
    figures = from_totals(done, window_s, inputs, outputs) | {"requests_ok": done or None}
    return figures | {name: value for name, value in given.items() if value}


def record_serving(result: Result, declared: Declared, figures: dict[str, Any]) -> None:
    """`figures` go by our names, with None for what the file lacks."""
    known = {name: value for name, value in figures.items() if value is not None}
    if (mean_ms := known.get("e2e_ms", {}).get("mean")) and "requests_per_s" in known:
        known.setdefault("concurrency_mean", mean_ms / 1e3 * known["requests_per_s"])  # Little's law
    metrics: Readings = dict.fromkeys(_EXPECTED, ABSENT) | known
    gpus = declared.get("gpus")
    for name in ("output_tokens_per_s", "total_tokens_per_s"):
        metrics[f"{name}_per_gpu"] = (needs(declared, "gpus") or known[name] / gpus) if name in known else ABSENT
    costed = metrics
    if "power_w" in known and "energy_j" not in known:
        power_w = known["power_w"]
        watts: Any = power_w if isinstance(power_w, Missing) else needs(declared, "gpus") or power_w * gpus
        no_window = None if "window_s" in known else Missing("the file gives power, but not the time that it covers")
        metrics["energy_j"] = watts if isinstance(watts, Missing) else no_window or watts * known["window_s"]
        costed = metrics | {"energy_j": watts, "output_tokens": metrics["output_tokens_per_s"]}  # of one second
    result.record(metrics | cost_metrics(costed, gpus, declared.get("budget.usd_per_gpu_hour")))
    result.method |= {"tpot": METHOD["tpot"], "clock": "client"}
    if known.get("requests_ok") == 0:
        result.status, result.error = "failed", "no request finished."
    else:
        _audit(result, declared, known)


def _audit(result: Result, declared: Declared, known: dict[str, Any]) -> None:
    findings = []
    done, failed = known.get("requests_ok"), known.get("requests_failed")
    if done and failed:
        findings.append((Flag.FAILED_REQUESTS, f"{failed} of {done + failed} requests failed"))
    if done and done < MIN_REQUESTS:
        warn(result, Flag.FEW_REQUESTS, f"{done} request(s) finished. Import a longer run.")
    for side, what in (("input", "prompts"), ("output", "answers")):
        counted, asked = known.get(f"{side}_len_mean"), declared.get(f"infer.{side}_len")
        if counted and asked and abs(counted / asked - 1) > MAX_LENGTH_GAP:
            of_output = Flag.SHORT_OUTPUT if counted < asked else Flag.LONG_OUTPUT
            seen = f"{what} had {counted:,.0f} tokens, and {asked:,} were asked for"
            findings.append((of_output if side == "output" else Flag.INPUT_DIFFERS, seen))
    result.flag(findings)


def _ratio(amount: float | None, per: float | None) -> float | None:
    return amount / per if amount and per else None
