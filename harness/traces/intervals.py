"""Sets of time intervals in whole nanoseconds, so that lengths add up exactly."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.signedinteger]
Mask = NDArray[np.bool_]
_PIECE = 1 << 16


def pieces(count: int) -> Iterator[slice]:
    """Work on a long array goes a piece at a time, so that its temporaries stay small."""
    return (slice(first, first + _PIECE) for first in range(0, count, _PIECE))


class Intervals(NamedTuple):
    """In order of their starts. They may overlap."""

    starts: Integers
    ends: Integers

    def only(self, chosen: Mask | Integers | slice) -> "Intervals":
        return Intervals(self.starts[chosen], self.ends[chosen])

    def gaps(self, since: int = 0) -> Integers:
        """The uncovered time just before each interval."""
        return np.maximum(self.starts - np.maximum.accumulate(np.append(since, self.ends))[:-1], 0)

    def length(self, chosen: Mask | None = None) -> int:
        """Of the union."""
        reach = uncovered = 0
        for piece in pieces(len(self.starts)):
            some = self.only(piece) if chosen is None else self.only(piece).only(chosen[piece])
            uncovered, reach = uncovered + int(some.gaps(reach).sum()), int(some.ends.max(initial=reach))
        return reach - uncovered

    def merged(self) -> "Intervals":
        first = self.gaps() > 0
        first[:1] = True
        return Intervals(self.starts[first], np.maximum.accumulate(self.ends)[np.roll(first, -1)])

    def holding(self, times: Integers) -> Integers:
        """For each time, the last interval to start by then if it has not ended, or else -1."""
        found, ends = np.empty(len(times), np.int32), np.append(self.ends, 0)
        for piece in pieces(len(times)):
            last = np.searchsorted(self.starts, times[piece], "right") - 1
            found[piece] = np.where(times[piece] < ends[last], last, -1)
        return found

    def hold(self, times: Integers) -> Mask:
        return self.merged().holding(times) >= 0

    def clock(self, times: Integers) -> Integers:
        """The times by a clock that starts at 0 and runs only within these intervals."""
        starts, ends = self.merged()
        passed, shown = np.cumsum(ends - starts), np.empty_like(times)
        for piece in pieces(len(times)):
            last = np.maximum(np.searchsorted(starts, times[piece], "right") - 1, 0)
            shown[piece] = np.maximum(passed[last] - np.maximum(ends[last] - times[piece], 0), 0)
        return shown

    def within(self, windows: "Intervals") -> "Intervals":
        """Cut to the windows, which are laid end to end."""
        return Intervals(windows.clock(self.starts), windows.clock(self.ends))


def shares(intervals: Intervals, groups: Iterable[Mask]) -> list[int]:
    """The time that each group covers and no earlier group does."""
    so_far, lengths = np.zeros(len(intervals.starts), bool), [0]
    for group in groups:
        so_far |= group
        lengths.append(intervals.length(so_far) if group.any() else lengths[-1])
    return np.diff(lengths).tolist()
