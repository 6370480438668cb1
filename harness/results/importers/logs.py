"""Reads a training log of any known format, a line at a time."""

import re
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.metrics.readings import Missing, Readings
from harness.metrics.stats import percentile, rate_interval
from harness.metrics.throughput import RATES
from harness.results.flags import MAX_VARIATION, MIN_MEASURED_STEPS, Flag
from harness.results.importers.draft import begin, warn
from harness.results.importers.maxtext import MAXTEXT
from harness.results.importers.megatron import BRIDGE, MEGATRON
from harness.results.importers.nemo import NEMO
from harness.results.importers.source import Source
from harness.results.importers.steps import MAX_KEPT, Series, Window
from harness.results.importers.torchtitan import TORCHTITAN
from harness.results.importers.training import record_training, speeds
from harness.results.record import Result

FORMATS = (MEGATRON, NEMO, MAXTEXT, TORCHTITAN, BRIDGE)
MIN_STEPS = MIN_MEASURED_STEPS
_COLOUR = re.compile(r"(?:\x1b|\^\[|#033)\[[0-9;?]*[A-Za-z]")  # also as `cat -v` and syslog spell it
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:\d\d)?")
_FIELD_END = " |\n"  # in every format, a value counts only once something follows it
_SPREAD = {"step_time_median_s": 50, "step_time_p90_s": 90, "step_time_p99_s": 99}


def read_log(source: Source, declared: Declared) -> Result | None:
    """None if no line is a step."""
    found = {log.name: Series(log, declared.get("train.warmup")) for log in FORMATS}
    headers: dict[str, dict[str, Any]] = {log.name: {} for log in FORMATS}
    header_markers = [(marker, log) for log in FORMATS for marker in log.setting_markers]
    later: dict[str, dict[str, Any]] = {log.name: {} for log in FORMATS}  # a restart states its settings again
    started = None
    stepping = cut = False
    for line in source.lines():
        line = line if line.isascii() else line.replace("\xa0", " ")  # pasted from a web page
        for log in FORMATS:
            if log.marker in line and (step := log.step(_COLOUR.sub("", line) if "[" in line else line)):
                taken = found[log.name].lines
                found[log.name].add(step)
                if not line.endswith("\n") and found[log.name].lines > taken:
                    cut = step != log.step(_COLOUR.sub("", line) + _FIELD_END)
                if later[log.name] and found[log.name].lines > taken:
                    _require_same(source, headers[log.name], later[log.name])
                    later[log.name] = {}
                if not stepping and (match := _TIMESTAMP.search(line)):
                    started = match[0]
                stepping = True
                break
        else:
            for marker, log in header_markers:
                if marker in line:
                    (later if stepping else headers)[log.name] |= log.settings(line)
    names = [name for name, series in found.items() if series.lines]
    if not names:
        return None
    if len(set(names) - {BRIDGE.name}) > 1:
        raise InputError(f"{source.path} holds the steps of {' and '.join(names)}. Split it, and import each part.")
    series = found[names[0]]
    series.flush()
    stated = {"framework": names[0]} | headers[names[0]] | _batch_and_devices(series)
    tflops = series.window.tflops if series.window else None
    if names == [MEGATRON.name, BRIDGE.name]:  # Bridge adds a line of its own to each of Megatron's
        stated["framework"] = BRIDGE.name
        found[BRIDGE.name].flush()
        if (own := found[BRIDGE.name].window) and tflops and not tflops.count:
            tflops = own.tflops
    declared = declared.over(stated, str(source.path))
    result = begin(source, names[0], "pretrain", declared, source.sha256, started)
    window = series.window
    reported = {
        "tflops_per_gpu": tflops.value if tflops and tflops.count else None,
        "mfu": window.mfu.value if window and window.mfu.count else None,
        "last_loss": series.last.loss if series.last else None,
    }
    record_training(result, declared, _rates(series, declared) | _others(series), reported)
    result.method |= _method(series)
    _audit(result, series)
    if cut:
        result.flag([(Flag.CUT_LINE, "the last line has no end, so its last value may be cut short and is left out")])
    return result


def _require_same(source: Source, first: dict[str, Any], later: dict[str, Any]) -> None:
    for key, value in later.items():
        if first.get(key, value) != value:
            raise InputError(
                f"{source.path} holds steps with {key}={first[key]} and {key}={value}. Split it, and import each part."
            )


def _batch_and_devices(series: Series) -> dict[str, Any]:
    stated: dict[str, Any] = {"train.global_batch": series.last.batch} if series.last and series.last.batch else {}
    window = series.window
    # Padding is not in MaxText's token count, so only one that never changes tells the number of devices.
    if window and window.first.tokens and window.same_tokens and window.pace.count > 1 and window.s_per_token.count:
        devices = window.first.tokens * window.s_per_token.value / window.pace.value
        rounding = devices * 0.0005 / window.pace.value  # times are printed to the millisecond
        if rounding < 0.25 and devices > 0.5 and abs(devices - round(devices)) <= 2 * rounding:
            stated["gpus"] = round(devices)
    return stated


def _rates(series: Series, declared: Declared) -> Readings:
    if not (window := series.window):
        why = "holds only warm-up steps" if series.warming else "gives no step a time"
        return dict.fromkeys(RATES, Missing(f"the log {why}, so it has no steady value"))
    pace = window.pace
    per_gpu = 1 / window.s_per_token.value if window.s_per_token.count else None
    metrics = speeds(declared, pace.value if window.first.time_s else None, None, per_gpu)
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
        metrics["window_s"] = time_s * pace.count
        if not series.consecutive or window.first.number is None:
            metrics["window_s"] = Missing("the log does not give every step")
        if series.log.averages and not series.consecutive:
            metrics |= dict.fromkeys((*_SPREAD, "step_time_std_s"), Missing("each line is a mean over several steps"))
    metrics["tokens_per_s_ci95"] = rate if isinstance(rate, Missing) else one_step or _interval(window, rate)
    return metrics


def _interval(window: Window, rate: float) -> list[float]:
    paces = window.sample if window.stride == 1 or len(window.block_means) < 2 else window.block_means
    return rate_interval(rate * sum(paces) / len(paces), paces)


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
    return metrics


def _method(series: Series) -> dict[str, Any]:
    window = series.window
    left_out = {
        "repeated": series.repeated,
        "warmup": series.warming,
        "impossible": series.impossible,
        "other_batch_size": series.other_batches,
    }
    return {
        "clock": "the log's",
        "window_steps": [window.first.number, window.last.number] if window and window.last.number else None,
        "lines_left_out": left_out,
        "percentiles_from": f"one step in {window.stride}" if window and window.stride > 1 else "every step",
    }


def _audit(result: Result, series: Series) -> None:
    if series.contradicting:
        seen = f"{series.contradicting} line(s) give an earlier step another speed, so the log holds more than one run"
        result.flag([(Flag.SEVERAL_RUNS, seen)])
    if series.impossible:
        result.flag([(Flag.IMPOSSIBLE_STEPS, f"{series.impossible} step(s) claim under half the usual time")])
    if not (window := series.window):
        warn(result, Flag.FEW_STEPS, "no step was measured. Import a longer log.")
        return
    count = window.pace.count
    if window.skipped:
        seen = f"{window.skipped} of {count} measured lines had a skipped update or a value that is not finite"
        result.flag([(Flag.SKIPPED_STEPS, seen)])
    if window.first.number is not None and window.first.number <= series.log.first_step:
        result.flag([(Flag.NO_WARMUP, "the first step is in the measured window")])
    if count < MIN_STEPS:
        warn(result, Flag.FEW_STEPS, f"{count} step(s) were measured. Import a longer log.")
    if count > 1 and (variation := window.pace.deviation / window.pace.value) > MAX_VARIATION:
        seen = f"step times vary by {variation:.0%}"
        warn(result, Flag.UNSTEADY, f"{seen}. Slow steps stay in the mean; train.warmup=N leaves out the first N.")
