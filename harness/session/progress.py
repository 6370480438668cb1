"""Tells the caller how a running job gets on."""

import time
from collections.abc import Callable
from typing import Protocol

from harness.config.machine import has_null_gpu
from harness.config.spec import Spec
from harness.measure.audit_arithmetic import training_fault
from harness.measure.report import Step

_SECONDS_BETWEEN_LINES = 1.0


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
