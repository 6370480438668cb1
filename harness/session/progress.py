"""Tells the caller how a running job gets on, and reads that back from a submitted job's log."""

import functools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from harness.config.machine import has_null_gpu
from harness.config.spec import Spec
from harness.data.engine_traffic import with_request_lengths
from harness.estimate.lengths import mean_lengths
from harness.measure.audit_arithmetic import training_fault
from harness.measure.report import Step

_SECONDS_BETWEEN_LINES = 1.0
_LINE = re.compile(
    r"^(?:step (\d+)/\d+ |(\d+)/\d+ requests)(?:.* so far ([\d,]+(?:\.\d+)?) tokens/s, ([\d,]+) s left)?", re.MULTILINE
)


@dataclass(frozen=True)
class Reached:
    step: int | None = None  # or the requests that were answered
    tokens_per_s: float | None = None
    time_left_s: float | None = None


class Watcher(Protocol):
    def step(self, step: Step) -> None: ...

    def answered(self, count: int) -> None: ...

    def output(self, rank: int, line: str) -> None: ...


def only_rehearses(spec: Spec) -> bool:
    return spec.device == "cuda" and has_null_gpu(spec.env)


def step_line(spec: Spec, step: Step) -> str:
    if only_rehearses(spec):
        return f"step {step.step}/{spec.train.steps}  rehearsed on the null GPU"
    if fault := training_fault(spec, [step]):
        return f"step {step.step}/{spec.train.steps}  {fault}"
    phase = " (warm-up)" if step.step <= spec.train.warmup else ""
    rate = spec.tokens_per_step / step.time_s
    return (
        f"step {step.step}/{spec.train.steps}  loss {step.loss:.4f}  {step.time_s:.3f} s  {rate:,.0f} tokens/s{phase}"
    )


class ProgressLines:
    """A Watcher that says a line at most each second, and the last one."""

    def __init__(self, spec: Spec, say: Callable[[str], object]) -> None:
        self._spec, self._say = spec, say
        self._total = spec.infer.requests if spec.serves else spec.train.steps
        self._last_line_at = float("-inf")

    def step(self, step: Step) -> None:
        self._show(step.step, step_line(self._spec, step))

    def answered(self, count: int) -> None:
        self._show(count, f"{count}/{self._total} requests")

    def output(self, rank: int, line: str) -> None:
        self._say(f"[rank {rank}] {line}")

    def _show(self, done: int, line: str) -> None:
        if time.monotonic() - self._last_line_at > _SECONDS_BETWEEN_LINES or done == self._total:
            self._last_line_at = time.monotonic()
            self._say(line)


class ForecastingLines(ProgressLines):
    """Adds the rate so far and the time left, so that the last line of a submitted job's log tells all."""

    def __init__(self, spec: Spec, say: Callable[[str], object]) -> None:
        super().__init__(spec, say)
        self._counted, self._counted_s = 0, 0.0
        self._first_wave_at: float | None = None

    def step(self, step: Step) -> None:
        if training_fault(self._spec, [step]) or only_rehearses(self._spec):
            self._counted, self._counted_s = 0, 0.0  # such a step has no rate to show
        elif step.step > self._spec.train.warmup:
            self._counted, self._counted_s = self._counted + 1, self._counted_s + step.time_s
        super().step(step)

    def answered(self, count: int) -> None:
        """Concurrent requests end in waves, so the clock starts when the first has ended and counts whole ones."""
        wave = self._spec.infer.concurrency
        if not count % wave and not only_rehearses(self._spec):
            self._first_wave_at = self._first_wave_at or time.monotonic()
            self._counted, self._counted_s = count - wave, time.monotonic() - self._first_wave_at
        super().answered(count)

    @functools.cached_property
    def _mean_answer(self) -> float:
        return mean_lengths(with_request_lengths(self._spec))[1]

    def _show(self, done: int, line: str) -> None:
        if self._counted and self._counted_s:
            each_s, spec = self._counted_s / self._counted, self._spec
            rate = (self._mean_answer if spec.serves else spec.tokens_per_step) / each_s
            line += f"  so far {rate:,.{0 if rate >= 100 else 2}f} tokens/s"
            line += "" if spec.serves and spec.infer.duration_s else f", {(self._total - done) * each_s:,.0f} s left"
        super()._show(done, line)


def last_reached(log: str) -> Reached | None:
    """A line that is still being written, or is from an earlier release, gives its step alone."""
    if not (lines := _LINE.findall(log)):
        return None
    step, answered, *forecast = lines[-1]
    return Reached(int(step or answered), *(float(figure.replace(",", "")) for figure in forecast if figure))
