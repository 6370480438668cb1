"""From a load generator's totals to our inference metrics."""

from typing import Any

from harness.config.declared import Declared
from harness.metrics.latency import METHOD, cost_metrics
from harness.metrics.readings import Missing, Readings
from harness.results.flags import MAX_LENGTH_GAP, MIN_REQUESTS, Flag
from harness.results.importers.draft import needs, warn
from harness.results.record import Result

STATISTICS = ("mean", "p50", "p90", "p99")
LATENCIES = ("ttft_ms", "tpot_ms", "chunk_gap_ms", "e2e_ms")
ABSENT = Missing("the file does not give it")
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


def record_serving(result: Result, declared: Declared, figures: dict[str, Any]) -> None:
    """`figures` go by our names, with None for what the file lacks."""
    known = {name: value for name, value in figures.items() if value is not None}
    if (mean_ms := known.get("e2e_ms", {}).get("mean")) and "requests_per_s" in known:
        known["concurrency_mean"] = mean_ms / 1e3 * known["requests_per_s"]  # Little's law
    metrics: Readings = dict.fromkeys(_EXPECTED, ABSENT) | known
    gpus = declared.get("gpus")
    for name in ("output_tokens_per_s", "total_tokens_per_s"):
        metrics[f"{name}_per_gpu"] = (needs(declared, "gpus") or known[name] / gpus) if name in known else ABSENT
    result.record(metrics | cost_metrics(metrics, gpus, declared.get("budget.usd_per_gpu_hour")))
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
