"""A training log's steps, and the steady window among them, in memory that does not grow with the log."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean, median_low
from typing import Any, NamedTuple

BLOCK = 1000  # steps that are judged together
MAX_KEPT = 10_000  # past this, percentiles come from an even sample
MAX_WARMUP_LINES = 10
SETTLED_SHARE, SETTLED_DEVIATIONS = 0.03, 5
IMPOSSIBLE_SHARE = 0.5  # of the median time: equal work is never that much faster
_SAME_RUN_SHARE = 0.05


class Step(NamedTuple):
    number: int | None
    time_s: float | None = None
    tokens_per_s_per_gpu: float | None = None
    batch: int | None = None
    tokens: float | None = None
    loss: float | None = None
    skipped: bool = False
    tflops: float | None = None  # this and `mfu` follow the tool's own convention
    mfu: float | None = None
    reserved_bytes: int | None = None

    @property
    def pace(self) -> float:
        """Its time, or what is in proportion to it. 0 where the log gives neither."""
        return self.time_s or (1 / self.tokens_per_s_per_gpu if self.tokens_per_s_per_gpu else 0.0)


@dataclass(frozen=True)
class LogFormat:
    name: str
    marker: str  # every step's line holds it
    step: Callable[[str], Step | None]
    first_step: int = 1
    cold_steps: int = 1
    averages: bool = False  # a line gives the mean since the line before, and not one step
    setting_markers: tuple[str, ...] = ()
    settings: Callable[[str], dict[str, Any]] = lambda line: {}


class Mean:
    """Welford's running mean and deviation."""

    def __init__(self) -> None:
        self.count, self.value, self._squares = 0, 0.0, 0.0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.count += 1
            change = value - self.value
            self.value += change / self.count
            self._squares += change * (value - self.value)

    @property
    def deviation(self) -> float:
        return math.sqrt(self._squares / (self.count - 1))


@dataclass
class Window:
    """The steps that count."""

    first: Step
    last: Step
    pace: Mean = field(default_factory=Mean)
    s_per_token: Mean = field(default_factory=Mean)
    tflops: Mean = field(default_factory=Mean)
    mfu: Mean = field(default_factory=Mean)
    sample: list[float] = field(default_factory=list)  # every `stride`th pace
    stride: int = 1
    block_means: list[float] = field(default_factory=list)
    skipped: int = 0
    same_tokens: bool = True

    def extend(self, steps: list[Step]) -> None:
        for step in steps:
            if self.pace.count % self.stride == 0:
                self.sample.append(step.pace)
            self.pace.add(step.pace)
            self.s_per_token.add(step.tokens_per_s_per_gpu and 1 / step.tokens_per_s_per_gpu)
            self.tflops.add(step.tflops)
            self.mfu.add(step.mfu)
            self.skipped += step.skipped
            self.same_tokens &= step.tokens == self.first.tokens
        self.last = steps[-1]
        if len(self.sample) > MAX_KEPT:
            self.sample, self.stride = self.sample[::2], self.stride * 2
        if len(steps) > BLOCK // 2 and len(self.block_means) < MAX_KEPT:
            self.block_means.append(fmean(step.pace for step in steps))


class Series:
    """Takes each step's line as it comes. Call `flush` after the last."""

    def __init__(self, log: LogFormat, warmup: int | None) -> None:
        self.log, self._warmup = log, warmup
        self.window: Window | None = None
        self.last: Step | None = None
        self.losses: list[float | None] | None = []  # while they run one a step from the first
        self.consecutive = True
        self.reserved_bytes = self.lines = self.repeated = self.contradicting = self.warming = self.impossible = 0
        self.other_batches = 0
        self._pending: list[Step] = []
        self._early: dict[int, Step] = {}

    def add(self, step: Step) -> None:
        self.reserved_bytes = max(self.reserved_bytes, step.reserved_bytes or 0)
        last, number = self.last, step.number
        if last and number is not None and last.number is not None:
            if number <= last.number:
                self.repeated += 1
                if number < last.number and number >= self._past_cold and (seen := self._early.get(number)):
                    differs = abs(step.pace - seen.pace) > _SAME_RUN_SHARE * seen.pace
                    self.contradicting += differs or step.batch != seen.batch
                return
            self.consecutive &= number == last.number + 1
        if last and step.batch != last.batch:  # a ramp-up: only steps of the final size are alike
            self.other_batches, self.window, self._pending = self.lines, None, []
            self.warming = self.impossible = 0
        if number is not None and len(self._early) < MAX_KEPT:
            self._early[number] = step
        if self.losses is not None and number == self.log.first_step + self.lines and self.lines < MAX_KEPT:
            self.losses.append(step.loss)
        else:
            self.losses = None
        self.last = step
        self.lines += 1
        self._pending.append(step)
        if len(self._pending) == BLOCK:
            self.flush()

    def flush(self) -> None:
        steps, self._pending = self._pending, []
        if not self.window:
            warming = self._warming(steps)
            self.warming += warming
            steps = steps[warming:]
        if not steps:
            return
        paces = [step.pace for step in steps]
        if self.window and len(steps) < BLOCK:  # a short last block cannot judge itself
            paces += self.window.sample[-BLOCK:]
        floor = IMPOSSIBLE_SHARE * median_low(paces)
        possible = [step for step in steps if step.pace > floor]
        self.impossible += len(steps) - len(possible)
        if possible:
            self.window = self.window or Window(possible[0], possible[0])
            self.window.extend(possible)

    @property
    def _past_cold(self) -> int:
        return self.log.first_step + self.log.cold_steps

    def _warming(self, steps: list[Step]) -> int:
        """How many of these first lines are warm-up."""
        numbers = [step.number for step in steps if step.number is not None]
        if self._warmup is not None:
            if not numbers:
                return min(max(self._warmup - self.warming, 0), len(steps))
            if self.log.averages and len(numbers) > 1:  # a line's mean begins after the line before
                before = [max(2 * numbers[0] - numbers[1], self.log.first_step - 1), *numbers[:-1]]
                numbers = [number + 1 for number in before]
            return sum(number < self.log.first_step + self._warmup for number in numbers)
        cold = sum(number < self._past_cold for number in numbers)
        if not cold and self.log.averages and len(numbers) > 1 and numbers[1] == 2 * numbers[0]:
            cold = 1  # its mean holds the first step
        if not (paces := [step.pace for step in steps[cold:]]):
            return cold
        usual = median_low(paces)
        noise = median_low(abs(pace - usual) for pace in paces)
        allowed = max(SETTLED_SHARE * usual, SETTLED_DEVIATIONS * noise)
        early = range(cold, min(MAX_WARMUP_LINES, (len(steps) + 1) // 2))
        return max((index + 1 for index in early if abs(steps[index].pace - usual) > allowed), default=cold)


def finite(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None
