"""From any one figure of training speed to all of ours, as far as the declared settings allow."""

from typing import Any

from harness.config.declared import Declared
from harness.estimate.finetuning import PACKED_CONVENTION
from harness.estimate.flops import FLOP_CONVENTION, flops_per_token
from harness.estimate.parameters import active_parameters, total_parameters
from harness.metrics.readings import Missing, Readings
from harness.metrics.throughput import utilisation
from harness.results.flags import Flag
from harness.results.importers.draft import ABSENT, needs, warn
from harness.results.importers.finetuning import finetuning_readings, least_flops_per_token
from harness.results.record import Result

UNREPORTED = ("peak_memory_bytes", "power_w", "energy_j", "tokens_per_joule", "quantized_gemms")
MAX_TFLOPS_GAP = 0.10
_BATCH = ("train.global_batch", "train.seq_len")


def speeds(
    declared: Declared, time_s: float | None, total: float | None, per_gpu: float | None, step_tokens: int | None = None
) -> Readings:
    """Step time, tokens/s and tokens/s per GPU, of which at least one is given."""
    gpus, batch = declared.get("gpus"), () if step_tokens else _BATCH
    tokens: Any = step_tokens or needs(declared, *_BATCH) or declared.get(_BATCH[0]) * declared.get(_BATCH[1])
    rate: Any = total
    if not rate and per_gpu and gpus:
        rate = per_gpu * gpus
    if not rate:
        rate = needs(declared, *batch) or tokens / time_s if time_s and not per_gpu else needs(declared, "gpus")
    return {
        "step_time_s": time_s or needs(declared, *batch, *(() if total else ("gpus",))) or tokens / rate,
        "tokens_per_s": rate,
        "tokens_per_s_per_gpu": per_gpu or needs(declared, *(() if total else batch), "gpus") or rate / gpus,
        "tokens_per_step": tokens,
    }


def record_training(result: Result, declared: Declared, metrics: Readings, reported: dict[str, Any]) -> None:
    """Adds FLOPs and MFU by our convention. `reported` holds the file's own figures, which stay apart from them."""
    model, hardware, number_format = declared.model, declared.hardware, declared.number_format
    no_model = None if model else _unknown(declared, "model", "shape")
    flops: Any = _all_of(no_model, needs(declared, "train.seq_len"))
    packs = finetuning_readings(declared, no_model) if declared.finetune else {}
    if packs:
        flops = packs["flops_per_token"]
    elif model and not flops:
        flops = flops_per_token(model, declared.get("train.seq_len"))
    rate = metrics["tokens_per_s_per_gpu"]
    tflops: Any = _all_of(rate, flops) or rate * flops / 1e12

    def share(of_format: str | None) -> Any:
        if hardware and of_format and not isinstance(tflops, Missing):
            return utilisation(tflops, hardware, of_format)
        no_hardware = None if hardware else _unknown(declared, "hardware", "peak")
        return _all_of(tflops, no_hardware, None if of_format else _unknown(declared, "precision", "number format"))

    derived = packs | {
        "flops_per_token": flops,
        "model_tflops_per_gpu": tflops,
        "mfu": share(number_format),
        "mfu_bf16": share("bf16"),
        "params_total": total_parameters(model) if model else no_model,
        "params_active": active_parameters(model) if model else no_model,
    }
    for ours, theirs, form in (("mfu", "mfu", "{:.1%}"), ("model_tflops_per_gpu", "tflops_per_gpu", "{:,.4g}")):
        if isinstance(lacking := derived[ours], Missing) and reported.get(theirs):
            derived[ours] = Missing(
                f"{lacking.reason}; by its own convention the file has {form.format(reported[theirs])}"
            )
    unreported = dict.fromkeys(UNREPORTED, ABSENT) | _from_power(declared, metrics)
    result.record(metrics | derived | {name: value for name, value in unreported.items() if name not in metrics})
    result.method |= {
        "flop_convention": PACKED_CONVENTION if packs else FLOP_CONVENTION,
        "mfu_format": number_format,
        "mfu_peak_tflops": hardware.peak_tflops(number_format) if hardware and number_format else None,
        "mfu_bf16_peak_tflops": hardware.bf16_tflops if hardware else None,
        "reported": {name: value for name, value in reported.items() if value is not None},
    }
    least = least_flops_per_token(declared) if packs else flops
    if least and not _all_of(rate, least):
        _check_flops(result, declared, rate * least / 1e12, least, reported.get("tflops_per_gpu"))


def _from_power(declared: Declared, metrics: Readings) -> Readings:
    power_w, rate = metrics.get("power_w", ABSENT), metrics["tokens_per_s_per_gpu"]
    if isinstance(power_w, Missing):
        return dict.fromkeys(("energy_j", "tokens_per_joule"), power_w)
    window_s = metrics.get("window_s", Missing("the file gives power, but not the time that it covers"))
    return {
        "energy_j": _all_of(window_s, needs(declared, "gpus")) or power_w * window_s * declared.get("gpus"),
        "tokens_per_joule": _all_of(rate) or rate / power_w,
    }


def _check_flops(result: Result, declared: Declared, ours: float, flops: int, theirs: float | None) -> None:
    """A wrong override shows as a figure that the GPU cannot reach, or that the tool does not agree with."""
    advice = Flag.FIGURES_DIFFER.advice
    if hardware := declared.hardware:
        peaks = [peak for name in ("bf16", "fp8", "fp4") if (peak := hardware.peak_tflops(name))]
        if (peak := result.method["mfu_peak_tflops"] or max(peaks, default=None)) and ours > peak:
            warn(result, Flag.ABOVE_PEAK, f"{ours:,.0f} TFLOP/s is past the peak of {peak:,.0f}. {advice}")
    if theirs and declared.model and declared.get("train.seq_len"):
        unmasked = flops_per_token(declared.model, declared.get("train.seq_len"), causal=False)
        highest = ours * unmasked / flops
        if not (1 - MAX_TFLOPS_GAP) * ours <= theirs <= (1 + MAX_TFLOPS_GAP) * highest:
            seen = f"the file gives {theirs:,.0f} TFLOP/s per GPU, and these settings {ours:,.0f}"
            result.flag([(Flag.FIGURES_DIFFER, f"{seen}, which no FLOP convention explains")])


def _unknown(declared: Declared, group: str, what: str) -> Missing:
    name = declared.get(group) or declared.get(f"{group}.name")
    return Missing(f"the {what} of {name} is not known" if name else f"set {group}")


def _all_of(*readings: Any) -> Missing | None:
    """One reason that names every override which these readings lack."""
    reasons = [reading.reason for reading in readings if isinstance(reading, Missing)]
    if other := next((reason for reason in reasons if not reason.startswith("set ")), None):
        return Missing(other)
    keys = dict.fromkeys(key for reason in reasons for key in reason.removeprefix("set ").split(", "))
    return Missing(f"set {', '.join(keys)}") if keys else None
