"""Folds the ranks' measurements into the metrics of one result."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from harness.config.spec import Spec
from harness.estimate.finetuning import PACKED_CONVENTION
from harness.estimate.flops import FLOP_CONVENTION, flops_per_token
from harness.estimate.parameters import active_parameters, total_parameters
from harness.measure.packed_summary import pack_metrics, packed_rates
from harness.measure.report import RankReport, Step
from harness.metrics.readings import Missing, Readings
from harness.metrics.stats import slowest_rank_step_times
from harness.metrics.throughput import training_rates

_ACROSS_RANKS: dict[str, Callable[[list[Any]], Any]] = {
    "peak_memory_bytes": max,
    "peak_reserved_bytes": max,
    "nvml_memory_bytes": max,
    "energy_j": sum,
    "energy_sampled_j": sum,
    "energy_method": lambda methods: "+".join(sorted(set(methods))),
    "power_w": fmean,
    "power_peak_w": max,
    "module_power_w": fmean,
    "temperature_peak_c": max,
    "sm_clock_mhz": fmean,
    "memory_clock_mhz": fmean,
    "throttle_reasons": lambda lists: sorted({name for names in lists for name in names}),
    "other_processes": max,
    "setup_s": max,
    "compile_s": max,
    "quantized_gemms": min,
    "quantized_flops_share": min,
}


def job_step_times(spec: Spec, steps: Sequence[Step], ranks: Sequence[RankReport]) -> list[float]:
    """Each step's time by the slowest rank; by rank 0 alone if the ranks died before reporting."""
    if not ranks:
        return [step.time_s for step in steps]
    warmup = spec.train.warmup  # the ranks start together again when the warm-up ends
    phases = (slice(warmup), slice(warmup, None))
    return [time for phase in phases for time in slowest_rank_step_times([r.step_times_s[phase] for r in ranks])]


def rank_metrics(ranks: Sequence[RankReport], *longest: str) -> Readings:
    """Memory, power and proof, and the longest of each of the times that are named."""
    return {name: _across(ranks, name, how) for name, how in (_ACROSS_RANKS | dict.fromkeys(longest, max)).items()}


def training_metrics(spec: Spec, steps: Sequence[Step], ranks: Sequence[RankReport]) -> Readings:
    times_s, warmup = job_step_times(spec, steps, ranks), spec.train.warmup
    packs = pack_metrics(spec, ranks) if spec.fine_tunes else {}
    flops = packs["flops_per_token"] if packs else flops_per_token(spec.model, spec.train.seq_len)
    metrics = training_rates(spec, times_s[warmup:], flops)
    metrics |= rank_metrics(ranks, "data_wait_s")
    if packs:
        metrics |= packs | packed_rates(spec, metrics | packs)
    if ranks and "quantization_snr_db" in ranks[0].readings:
        metrics["quantization_snr_db"] = ranks[0].readings["quantization_snr_db"]
    energy_j, measured = metrics["energy_j"], len(times_s[warmup:])
    return metrics | {
        "tokens_per_joule": energy_j if isinstance(energy_j, Missing) else measured * spec.tokens_per_step / energy_j,
        "steps_measured": measured,
        "warmup_s": sum(times_s[:warmup]) if len(times_s) >= warmup else Missing("the warm-up did not finish"),
        "tokens_per_step": spec.tokens_per_step,
        "flops_per_token": flops,
        "params_total": total_parameters(spec.model),
        "params_active": active_parameters(spec.model),
        "losses": [step.loss if math.isfinite(step.loss) else None for step in steps],
    }


def training_method(spec: Spec, measured_steps: int) -> dict[str, Any]:
    """The definitions that the figures cannot be read without."""
    number_format, warmup = spec.precision.number_format, spec.train.warmup
    return {
        "flop_convention": PACKED_CONVENTION if spec.fine_tunes else FLOP_CONVENTION,
        "mfu_format": number_format,
        "mfu_peak_tflops": spec.hardware.peak_tflops(number_format),
        "mfu_bf16_peak_tflops": spec.hardware.bf16_tflops,
        "window_steps": [warmup + 1, warmup + measured_steps] if measured_steps else None,
        "clock": "cuda_events" if spec.device == "cuda" else "host",
        "power_scope": "gpu" if spec.device == "cuda" else None,
    }


def _across(ranks: Sequence[RankReport], name: str, combine: Callable[[list[Any]], Any]) -> Any:
    """A figure for the job needs every rank's: a sum over some of the GPUs would be a wrong number."""
    if not ranks:
        return Missing("the ranks ended before they reported it")
    lacking = [rank for rank in ranks if name in rank.missing]
    if not lacking:
        return combine([rank.readings[name] for rank in ranks])
    which = "" if len(lacking) == len(ranks) else f"rank {lacking[0].identity['rank']}: "
    return Missing(which + lacking[0].missing[name])
