"""The batch sizes that fit a log's running count of samples, which a progress bar rounds to three digits."""

import itertools
import math
from decimal import Decimal
from typing import NamedTuple

_LINES_KEPT = 200
_BAR_DIGITS = 3
_FLOAT32_EXACT = 2**24  # Lightning logs every figure as a float32


class Count(NamedTuple):
    low: float
    high: float


def printed_count(text: str) -> Count:
    """All that this number may have been before it was printed."""
    value = Decimal(text)
    error = float(value) / _FLOAT32_EXACT if value > _FLOAT32_EXACT else 0.0
    if "e" in text.lower():
        error += 10.0 ** (value.adjusted() + 1 - max(_BAR_DIGITS, len(value.as_tuple().digits))) / 2
    return Count(float(value) - error, float(value) + error)


class SampleCounts:
    """Keeps the first lines and the latest one."""

    def __init__(self) -> None:
        self._lines: list[tuple[int, Count]] = []

    def add(self, step: int, count: Count) -> None:
        if self._lines and count.low == count.high == self._lines[-1][1].high:
            return  # after a validation, the bar moves the step on and leaves the count
        self._lines[_LINES_KEPT:] = [(step, count)]

    def possible_batches(self) -> range:
        """By the growth of the count alone. Empty with one line, or where the batch changed."""
        pairs = itertools.combinations(self._lines, 2)
        return _whole([((b.low - a.high) / (n - m), (b.high - a.low) / (n - m)) for (m, a), (n, b) in pairs])

    def batch(self) -> int | None:
        """The only one that fits. Where growth leaves several, the batch is taken to have held from the first step."""
        possible = self.possible_batches()
        if len(possible) == 1:
            return possible[0]
        if len(self._lines) > 1 and not possible:
            return None
        fitting: set[int] = set()
        for own_step in (0, 1):  # versions differ in whether the count holds the line's own step
            done = [(step + own_step, count) for step, count in self._lines]
            if all(steps > 0 for steps, _ in done):
                fitting.update(_whole([(count.low / steps, count.high / steps) for steps, count in done])[:2])
        return fitting.pop() if len(fitting) == 1 else None


def _whole(bounds: list[tuple[float, float]]) -> range:
    """The whole numbers from 1 that are within all of these bounds."""
    if not bounds:
        return range(0)
    return range(max(1, math.ceil(max(low for low, _ in bounds))), math.floor(min(high for _, high in bounds)) + 1)
