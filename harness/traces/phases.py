"""Divides the steps' time into forward, backward and optimizer."""

import numpy as np

from harness.traces import kinds
from harness.traces.events import Trace
from harness.traces.intervals import Intervals, shares
from harness.traces.work import Work

# Where ranges nest, the earlier phase here wins: a forward pass that is run again belongs to the backward.
_RANGES = {
    "backward": r"^(## )?backward( ##)?$|^autograd::engine::evaluate_function",
    "optimizer": r"^(## )?optimizer( ##)?$|^Optimizer\.step#",
    "forward": r"^(## )?forward( ##)?$|^(Distributed|FullySharded)DataParallel\.forward$",
    "forward_backward": r"^forward_backward$",
}


def phase_times(trace: Trace, work: Work, windows: Intervals, cut: Intervals) -> dict[str, int]:
    """In nanoseconds, and empty if the trace shows no phase. `cut` is the work within the windows."""
    if work.on_gpu:
        times = _by_launch(trace, work, cut)
    else:
        groups = (trace.named(trace.host.names, pattern) for pattern in _RANGES.values())
        marked = trace.named(trace.host.names, "|".join(_RANGES.values()))
        times = shares(trace.host.times.only(marked).within(windows), (group[marked] for group in groups))
    found = {phase: time for phase, time in zip(_RANGES, times, strict=True) if time}
    return found and found | {"other": windows.length() - sum(times)}


def _by_launch(trace: Trace, work: Work, cut: Intervals) -> list[int]:
    """A launch counts from any thread, since autograd's is not the one that holds the `backward` range."""
    if work.launches is None:
        return [0] * len(_RANGES)
    left, groups = np.ones(len(work.names), bool), []
    for pattern in _RANGES.values():
        groups.append(left & trace.spans(pattern).hold(work.issued))
        left &= ~groups[-1]
    computes, gaps = ~work.of_kind(kinds.COMMUNICATION, kinds.COPIES), cut.gaps()
    busy = shares(cut, (tier & group for tier in (computes, ~computes) for group in (*groups, left)))
    return [busy[i] + busy[i + len(groups) + 1] + int(gaps[group].sum()) for i, group in enumerate(groups)]
