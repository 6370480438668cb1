"""Sets of time intervals in whole nanoseconds, so that lengths add up exactly."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Intervals(NamedTuple):
    """In order of their starts. They may overlap."""

    starts: Integers
    ends: Integers

    def only(self, chosen: Mask | Integers) -> "Intervals":
        return Intervals(self.starts[chosen], self.ends[chosen])

    def gaps(self) -> Integers:
        """The uncovered time just before each interval, and before the first since 0."""
        return np.maximum(self.starts - np.append(0, np.maximum.accumulate(self.ends))[:-1], 0)

    def length(self) -> int:
        """Of the union."""
        return int(self.ends.max(initial=0) - self.gaps().sum())

    def merged(self) -> "Intervals":
        first = self.gaps() > 0
        first[:1] = True
        return Intervals(self.starts[first], np.maximum.accumulate(self.ends)[np.roll(first, -1)])

    def holding(self, times: Integers) -> Integers:
        """For each time, the last interval to start by then if it has not ended, or else -1."""
        found = np.searchsorted(self.starts, times, "right") - 1
        found[times >= np.append(self.ends, 0)[found]] = -1
        return found

    def hold(self, times: Integers) -> Mask:
        return self.merged().holding(times) >= 0

    def clock(self, times: Integers) -> Integers:
        """The times by a clock that starts at 0 and runs only within these intervals."""
        starts, ends = self.merged()
        passed = np.cumsum(ends - starts)
        last = np.maximum(np.searchsorted(starts, times, "right") - 1, 0)
        return np.maximum(passed[last] - np.maximum(ends[last] - times, 0), 0)

    def within(self, windows: "Intervals") -> "Intervals":
        """Cut to the windows, which are laid end to end."""
        return Intervals(windows.clock(self.starts), windows.clock(self.ends))


def shares(intervals: Intervals, groups: Iterable[Mask]) -> list[int]:
    """The time that each group covers and no earlier group does."""
    so_far, lengths = np.zeros(len(intervals.starts), bool), [0]
    for group in groups:
        so_far |= group
        lengths.append(intervals.only(so_far).length() if group.any() else lengths[-1])
    return np.diff(lengths).tolist()
