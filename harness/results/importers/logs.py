"""Reads a training log of any known format, a line at a time."""

from dataclasses import dataclass, field
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.results.flags import MAX_VARIATION, MIN_MEASURED_STEPS, Flag
from harness.results.importers.dllogger import DLLOGGER
from harness.results.importers.draft import begin, warn
from harness.results.importers.log_metrics import log_metrics
from harness.results.importers.maxtext import MAXTEXT
from harness.results.importers.megatron import BRIDGE, MEGATRON, MEMORY_MARKER, memory_peaks
from harness.results.importers.mlperf import MLPERF
from harness.results.importers.nemo import NEMO
from harness.results.importers.source import Source
from harness.results.importers.steps import Series
from harness.results.importers.torchtitan import TORCHTITAN
from harness.results.importers.training import record_training
from harness.results.record import Result

FORMATS = (MEGATRON, NEMO, MAXTEXT, TORCHTITAN, BRIDGE, DLLOGGER, MLPERF)
MIN_STEPS = MIN_MEASURED_STEPS
_FIELD_END = " |\n"  # in every format, a value counts only once something follows it
_CRASHES = ("CUDA error:", "CUDA out of memory", "Watchdog caught collective", "NCCL error")


@dataclass
class _Found:
    """What a log holds in one format."""

    series: Series
    settings: dict[str, Any] = field(default_factory=dict)
    later: dict[str, Any] = field(default_factory=dict)  # a restart states its settings again
    started: str | None = None
    cut: bool = False
    crash: str | None = None  # one that no step follows

    def take_step(self, source: Source, line: str) -> bool:
        series, taken = self.series, self.series.lines
        if not (step := series.log.step(line)):
            return False
        series.add(step)
        if series.lines > taken:
            self.crash = None
            self.cut = not line.endswith("\n") and step != series.log.step(line + _FIELD_END)
            if self.later:
                _require_same(source, self.settings, self.later)
                self.later = {}
            if not taken:
                self.started = series.log.time(line)
        return True


def read_log(source: Source, declared: Declared) -> Result | None:
    """None if no line is a step."""
    found = _scan(source, declared.get("train.warmup"))
    if not found:
        return None
    if len(rivals := [name for name, each in found.items() if not each.series.log.secondary]) > 1:
        raise InputError(f"{source.path} holds the steps of {' and '.join(rivals)}. Split it, and import each part.")
    main = next(iter(found.values()))
    series, window = main.series, main.series.window
    stated: dict[str, Any] = {"framework": series.log.framework or series.log.name}
    stated |= main.settings | _sizes(series)
    step_tokens = stated.pop("tokens_per_step", None)
    tflops = window.tflops if window else None
    if series.log is MEGATRON and BRIDGE.name in found:  # Bridge adds a line of its own to each of Megatron's
        stated["framework"] = BRIDGE.name
        if (own := found[BRIDGE.name].series.window) and tflops and not tflops.count:
            tflops = own.tflops
    declared = _with_batch(source, declared.over(stated, str(source.path)), series, step_tokens)
    result = begin(source, series.log.name, declared.training_workload, declared, source.sha256, main.started)
    reported = {
        "tflops_per_gpu": tflops.value if tflops and tflops.count else None,
        "mfu": window.mfu.value if window and window.mfu.count else None,
        "last_loss": series.last.loss if series.last else None,
    }
    record_training(result, declared, log_metrics(series, declared, step_tokens), reported)
    result.method |= _method(series)
    _audit(result, series)
    if main.crash:
        warn(
            result,
            Flag.PARTIAL,
            f'"{main.crash.rstrip(":")}" follows the last step, so the job did not run to its end.',
        )
    if main.cut:
        result.flag([(Flag.CUT_LINE, "the last line has no end, so its last value may be cut short and is left out")])
    return result


def _scan(source: Source, warmup: int | None) -> dict[str, _Found]:
    """The formats that have a step in the log, in the order of FORMATS."""
    found = {log.name: _Found(Series(log, warmup)) for log in FORMATS}
    steps = [(log.marker, found[log.name]) for log in FORMATS]
    headers = [(marker, found[log.name]) for log in FORMATS for marker in log.setting_markers]
    for line in source.lines([MEMORY_MARKER, *_CRASHES, *dict.fromkeys(marker for marker, _ in steps + headers)]):
        if MEMORY_MARKER in line:
            for log in (MEGATRON, BRIDGE):
                found[log.name].series.add_memory(memory_peaks(line))
        for marker, each in steps:
            if marker in line and each.take_step(source, line):
                break
        else:
            if crash := next((marker for marker in _CRASHES if marker in line), None):
                for each in found.values():
                    each.crash = each.crash or crash
            for marker, each in headers:
                if marker in line:
                    (each.later if each.series.lines else each.settings).update(each.series.log.settings(line))
    for each in found.values():
        each.series.flush()
    return {name: each for name, each in found.items() if each.series.lines}


def _with_batch(source: Source, declared: Declared, series: Series, step_tokens: int | None) -> Declared:
    """With the batch that the log's count of samples fixes. A batch that its counts rule out is refused."""
    batch, length = declared.get("train.global_batch"), declared.get("train.seq_len")
    if not batch:
        return declared.over({"train.global_batch": series.counts.batch()}, str(source.path))
    if step_tokens and length and batch * length != step_tokens:
        gives = f"{step_tokens:,} tokens a step, not {batch} x {length:,}"
    elif (possible := series.counts.possible_batches()) and batch not in possible:
        gives = " to ".join(map(str, sorted({possible[0], possible[-1]}))) + " samples a step"
    else:
        return declared
    raise InputError(f"train.global_batch={batch} contradicts {source.path}, which gives {gives}.")


def _require_same(source: Source, first: dict[str, Any], later: dict[str, Any]) -> None:
    for key, value in later.items():
        if first.get(key, value) != value:
            raise InputError(
                f"{source.path} holds steps with {key}={first[key]} and {key}={value}. Split it, and import each part."
            )


def _sizes(series: Series) -> dict[str, Any]:
    stated: dict[str, Any] = {"train.global_batch": series.last.batch} if series.last and series.last.batch else {}
    window = series.window
    if window and window.same_seq_len and window.pace.count > 1 and (length := window.first.seq_len):
        stated |= {"train.seq_len": length} if length.is_integer() else {}
    # Padding is not in MaxText's token count, so only one that never changes tells the number of devices.
    if window and window.first.tokens and window.same_tokens and window.pace.count > 1 and window.s_per_token.count:
        devices = window.first.tokens * window.s_per_token.value / window.pace.value
        rounding = devices * 0.0005 / window.pace.value  # times are printed to the millisecond
        if rounding < 0.25 and devices > 0.5 and abs(devices - round(devices)) <= 2 * rounding:
            stated["gpus"] = round(devices)
    return stated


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
    if series.log.cold_steps and series.window_start is not None and series.window_start <= series.log.first_step:
        result.flag([(Flag.NO_WARMUP, "the first step is in the measured window")])
    if count < MIN_STEPS:
        warn(result, Flag.FEW_STEPS, f"{count} step(s) were measured. Import a longer log.")
    if count > 1 and (variation := window.pace.deviation / window.pace.value) > MAX_VARIATION:
        seen = f"step times vary by {variation:.0%}"
        warn(result, Flag.UNSTEADY, f"{seen}. Slow steps stay in the mean; train.warmup=N leaves out the first N.")
