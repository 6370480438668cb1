"""A training log's steps, and the steady window among them, in memory that does not grow with the log."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean, median_low
from typing import Any, NamedTuple

from harness.results.importers.sample_counts import Count, SampleCounts

BLOCK = 1000  # steps that are judged together
MAX_KEPT = 10_000  # past this, percentiles come from an even sample
MAX_WARMUP_LINES = 10
SETTLED_SHARE, SETTLED_DEVIATIONS = 0.03, 5
IMPOSSIBLE_SHARE = 0.5  # of the median time: equal work is never that much faster
_SAME_RUN_SHARE = 0.05
_SLOW_START = 1.5  # times the usual step; under it, noise could pass for a mean that holds the first step
_LEAST_IMPLIED_SHARE = 0.8  # of the usual time; a mean that would need faster steps does not hold the first
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:\d\d)?")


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
    allocated_bytes: int | None = None
    energy_j: float | None = None  # of one GPU
    samples: Count | None = None  # since the job began
    seq_len: float | None = None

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
    framework: str | None = None  # where it is not the name
    secondary: bool = False  # it is printed beside another format's lines, and then gives way to them
    starts: Callable[[list[Step]], list[int] | None] = lambda steps: None  # where lines overlap, each one's first step
    time: Callable[[str], str | None] = lambda line: match[0] if (match := _TIMESTAMP.search(line)) else None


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
    same_seq_len: bool = True
    energy_j: Mean = field(default_factory=Mean)

    def extend(self, steps: list[Step]) -> None:
        for step in steps:
            if self.pace.count % self.stride == 0:
                self.sample.append(step.pace)
            self.pace.add(step.pace)
            self.s_per_token.add(step.tokens_per_s_per_gpu and 1 / step.tokens_per_s_per_gpu)
            self.tflops.add(step.tflops)
            self.mfu.add(step.mfu)
            self.energy_j.add(step.energy_j)
            self.same_seq_len &= step.seq_len == self.first.seq_len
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
        self.other_batches = self.allocated_bytes = 0
        self.interval: int | None = None  # steps from one line to the next, at the log's end
        self.counts = SampleCounts()
        self.window_start: int | None = None  # the first step in the time of the window's first line
        self.running_mean = 1  # lines in a row whose times share a step
        self._pending: list[Step] = []
        self._early: dict[int, Step] = {}

    def add_memory(self, step: Step) -> None:
        self.reserved_bytes = max(self.reserved_bytes, step.reserved_bytes or 0)
        self.allocated_bytes = max(self.allocated_bytes, step.allocated_bytes or 0)

    def add(self, step: Step) -> None:
        if step.reserved_bytes or step.allocated_bytes:
            self.add_memory(step)
        last, number = self.last, step.number
        if last and number is not None and last.number is not None:
            if number <= last.number:
                self.repeated += 1
                if number < last.number and number >= self._past_cold and (seen := self._early.get(number)):
                    differs = abs(step.pace - seen.pace) > _SAME_RUN_SHARE * seen.pace
                    self.contradicting += differs or step.batch != seen.batch
                return
            self.interval = number - last.number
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
        if step.samples and number is not None:
            self.counts.add(number, step.samples)
        self.last = step
        self.lines += 1
        self._pending.append(step)
        if len(self._pending) == BLOCK:
            self.flush()

    def flush(self) -> None:
        steps, self._pending = self._pending, []
        if not self.window:
            starts = self._starts(steps)
            warming = self._warming(steps, starts)
            self.window_start = starts[warming] if warming < len(starts) else None
            self.running_mean = max(1, sum((step.number or 0) >= starts[-1] for step in steps)) if starts else 1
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

    def _starts(self, steps: list[Step]) -> list[int]:
        """The first step that each line's time holds. Empty if the lines have no numbers."""
        numbers = [step.number for step in steps if step.number is not None]
        if not steps or len(numbers) < len(steps):
            return []
        return self.log.starts(steps) or (
            interval_starts(numbers, self.log.first_step) if self.log.averages else numbers
        )

    def _warming(self, steps: list[Step], starts: list[int]) -> int:
        """How many of these first lines are warm-up."""
        twice = self.log.averages and len(starts) > 1 and starts[0] == starts[1]  # the second line holds the first
        if self._warmup is not None:
            if not starts:
                return min(max(self._warmup - self.warming, 0), len(steps))
            return max(sum(start < self.log.first_step + self._warmup for start in starts), int(twice))
        cold = max(sum(start < self._past_cold for start in starts), 2 * twice)
        if not (paces := [step.pace for step in steps[cold:]]):
            return cold
        usual = median_low(paces)
        noise = median_low(abs(pace - usual) for pace in paces)
        allowed = max(SETTLED_SHARE * usual, SETTLED_DEVIATIONS * noise)
        early = range(cold, min(MAX_WARMUP_LINES, (len(steps) + 1) // 2))
        return max((index + 1 for index in early if abs(steps[index].pace - usual) > allowed), default=cold)


def interval_starts(numbers: list[int], first_step: int) -> list[int]:
    """Where each line's mean begins after the line before."""
    if len(numbers) == 1:
        return numbers
    return [max(2 * numbers[0] - numbers[1] + 1, first_step), *(number + 1 for number in numbers[:-1])]


def hold_the_first(steps: list[Step], lines: int) -> bool:
    """Whether this many lines after the first read as means of all steps so far, one step a line."""
    if len(steps) < lines + 2 or (steps[lines].number or 0) - (steps[0].number or 0) != lines:
        return False
    usual = median_low(step.pace for step in steps[lines + 1 :])
    return steps[0].pace > _SLOW_START * usual and all(
        steps[n].pace > (1 + SETTLED_SHARE) * usual
        and steps[n].pace > (n + 1) * steps[n].pace - n * steps[n - 1].pace > _LEAST_IMPLIED_SHARE * usual
        for n in range(1, lines + 1)
    )


def finite(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None
