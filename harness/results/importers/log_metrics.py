"""From the steady window of a training log to our metrics."""

from harness.config.declared import Declared
from harness.metrics.readings import Missing, Readings
from harness.metrics.stats import percentile, rate_interval
from harness.metrics.throughput import RATES
from harness.results.importers.steps import MAX_KEPT, Series, Window
from harness.results.importers.training import speeds

_SPREAD = {"step_time_median_s": 50, "step_time_p90_s": 90, "step_time_p99_s": 99}


def log_metrics(series: Series, declared: Declared, step_tokens: int | None) -> Readings:
    return _rates(series, declared, step_tokens) | _power(series) | _others(series)


def _rates(series: Series, declared: Declared, step_tokens: int | None) -> Readings:
    if not (window := series.window):
        why = "holds only warm-up steps" if series.warming else "gives no step a time"
        return dict.fromkeys(RATES, Missing(f"the log {why}, so it has no steady value"))
    pace = window.pace
    per_gpu = 1 / window.s_per_token.value if window.s_per_token.count else None
    metrics = speeds(declared, pace.value if window.first.time_s else None, None, per_gpu, step_tokens)
    time_s, rate = metrics["step_time_s"], metrics["tokens_per_s"]
    if window.first.tokens and window.same_tokens and isinstance(metrics["tokens_per_step"], Missing):
        metrics["tokens_per_step"] = int(window.first.tokens)
    one_step = Missing("only one step was measured") if pace.count == 1 else None
    if isinstance(time_s, Missing):
        metrics |= dict.fromkeys((*_SPREAD, "step_time_std_s", "window_s"), time_s)
    else:
        scale = time_s / pace.value
        metrics |= {name: percentile(window.sample, share) * scale for name, share in _SPREAD.items()}
        metrics["step_time_std_s"] = one_step or pace.deviation * scale
        steps = _steps_covered(series, window)
        metrics["window_s"] = time_s * steps if steps else Missing("the log does not give every step")
        if (series.log.averages and not series.consecutive) or series.running_mean > 1:
            metrics |= dict.fromkeys((*_SPREAD, "step_time_std_s"), Missing("each line is a mean over several steps"))
    metrics["tokens_per_s_ci95"] = rate if isinstance(rate, Missing) else one_step or _interval(series, window, rate)
    return metrics


def _steps_covered(series: Series, window: Window) -> int | None:
    """None if the window's lines leave steps between them untimed."""
    if window.first.number is None or window.last.number is None:
        return None
    if series.consecutive:
        return window.pace.count
    steps = window.pace.count * (series.interval or 0)
    return steps if series.log.averages and window.last.number + 1 - steps == series.window_start else None


def _interval(series: Series, window: Window, rate: float) -> list[float] | Missing:
    paces = window.sample if window.stride == 1 or len(window.block_means) < 2 else window.block_means
    if window.stride == 1:
        paces = paces[:: series.running_mean]  # means that share steps would pass for a steadier run
    if len(paces) < 2:
        return Missing("the measured lines are means of the same steps")
    return rate_interval(rate * sum(paces) / len(paces), paces)


def _power(series: Series) -> Readings:
    if not (window := series.window):
        return {"power_w": Missing("the log has no steady step")} if series.last and series.last.energy_j else {}
    if not window.energy_j.count:
        return {}
    if window.energy_j.count < window.pace.count:
        return {"power_w": Missing("the log gives it for only some of the measured steps")}
    return {"power_w": window.energy_j.value / window.pace.value, "energy_method": "the log's"}


def _others(series: Series) -> Readings:
    every_step = series.losses and any(series.losses)
    no_losses = Missing(f"the log does not give one for each step from the first, or has over {MAX_KEPT:,}")
    metrics: Readings = {
        "steps_measured": series.window.pace.count if series.window else 0,
        "losses": series.losses if every_step else no_losses,
    }
    if series.reserved_bytes:
        metrics["peak_reserved_bytes"] = series.reserved_bytes
        metrics["peak_memory_bytes"] = Missing("the log gives reserved memory alone: see peak_reserved_bytes")
    if series.allocated_bytes:
        metrics["peak_memory_bytes"] = series.allocated_bytes
    return metrics
