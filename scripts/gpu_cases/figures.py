"""Keeps out of the report the figures that a shared GPU or the null GPU cannot give."""

import math
from typing import Any

# Every timed figure that a case which may share the GPU reports.
_TIMED = (
    "tokens_per_s",
    "mfu",
    "power_w",
    "compile_s",
    "output_tokens_per_s",
    "ttft_ms",
    "tpot_ms",
    "memory_bandwidth_share",
    "energy_per_token_j",
)
_REHEARSABLE = ("peak_memory_bytes", "estimate_bytes", "quantized_gemms", "attention_kernel", "delta_rule_kernel")


class _Unknowns(dict[str, Any]):
    def __missing__(self, name: str) -> float:
        return math.nan


def with_unknowns(result: dict[str, Any]) -> dict[str, Any]:
    """A rehearsed result with NaN for what it lacks, so that a case's arithmetic on it still runs."""
    metrics = {name: value for name, value in result["metrics"].items() if value is not None}
    return result | {"metrics": _Unknowns(metrics, losses=[math.nan]), "method": _Unknowns(result["method"])}


def as_shared(figures: dict[str, Any]) -> dict[str, Any]:
    return {
        name: None if name in _TIMED else as_shared(value) if isinstance(value, dict) else value
        for name, value in figures.items()
    }


def as_rehearsed(figures: dict[str, Any]) -> dict[str, Any]:
    """Only what is known to need no kernel, so that a new figure is left out until it is listed."""
    kept: dict[str, Any] = {}
    for name, value in figures.items():
        if isinstance(value, dict):
            kept |= {name: inner} if (inner := as_rehearsed(value)) else {}
        elif name in _REHEARSABLE and not (isinstance(value, float) and math.isnan(value)):
            kept[name] = value
    return kept
