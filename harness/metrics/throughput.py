"""From step times to tokens/s, TFLOP/s and MFU."""

from collections.abc import Sequence
from statistics import fmean, stdev

from harness.config.spec import HardwareSpec, Spec
from harness.metrics.readings import Missing, Readings
from harness.metrics.stats import percentile, rate_interval

RATES = (
    "step_time_s", "step_time_median_s", "step_time_p90_s", "step_time_p99_s", "step_time_std_s", "window_s",
    "tokens_per_s", "tokens_per_s_ci95", "tokens_per_s_per_gpu", "model_tflops_per_gpu", "mfu", "mfu_bf16",
)  # fmt: skip


def utilisation(tflops_per_gpu: float, hardware: HardwareSpec, number_format: str) -> float | Missing:
    """The share of the dense peak of that number format."""
    if peak := hardware.peak_tflops(number_format):
        return tflops_per_gpu / peak
    device = hardware.device_names[0] if hardware.device_names else hardware.name
    return Missing(f"no {number_format} peak is known for {device}")


def training_rates(spec: Spec, step_times_s: Sequence[float], flops_per_token: int | Missing) -> Readings:
    if not step_times_s:
        return dict.fromkeys(RATES, Missing("no step finished after the warm-up"))
    tokens_per_s = spec.tokens_per_step / fmean(step_times_s)
    uncounted = flops_per_token if isinstance(flops_per_token, Missing) else None
    tflops_per_gpu = 0.0 if isinstance(flops_per_token, Missing) else tokens_per_s / spec.gpus * flops_per_token / 1e12
    several, one_step = len(step_times_s) > 1, Missing("only one step was measured")
    no_mfu = Missing("the format was emulated") if spec.precision.emulate else uncounted
    return {
        "step_time_s": fmean(step_times_s),
        "step_time_median_s": percentile(step_times_s, 50),
        "step_time_p90_s": percentile(step_times_s, 90),
        "step_time_p99_s": percentile(step_times_s, 99),
        "step_time_std_s": stdev(step_times_s) if several else one_step,
        "window_s": sum(step_times_s),
        "tokens_per_s": tokens_per_s,
        "tokens_per_s_ci95": rate_interval(spec.tokens_per_step, step_times_s) if several else one_step,
        "tokens_per_s_per_gpu": tokens_per_s / spec.gpus,
        "model_tflops_per_gpu": uncounted or tflops_per_gpu,
        "mfu": no_mfu or utilisation(tflops_per_gpu, spec.hardware, spec.precision.number_format),
        "mfu_bf16": no_mfu or utilisation(tflops_per_gpu, spec.hardware, "bf16"),
    }
