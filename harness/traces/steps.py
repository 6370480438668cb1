"""Which stretches of a trace are steps, and which are prefill passes."""

from typing import NamedTuple

import numpy as np

from harness.traces.events import Trace
from harness.traces.intervals import Intervals, Mask
from harness.traces.work import Work

_LEAST_SHARE = 0.1  # of a usual step's work, below which the first or last is the stub that the profiler left open
_MOST_LOST = 0.05  # of a step's launches


class Steps(NamedTuple):
    number: int
    windows: Intervals
    marked: bool = True


def find_steps(trace: Trace, work: Work, notes: list[str]) -> dict[str, Steps]:
    """Under `step`, under `prefill`, or both."""
    for pattern in (r"^(prefill|decode)$", r"^ProfilerStep#\d+$", r"^step$"):
        marks = trace.host.only(trace.named(trace.host.names, pattern))
        marks = marks.only(marks.times.ends > np.append(-1, np.maximum.accumulate(marks.times.ends))[:-1])  # outermost
        # Another program's `step` may hold only the optimizer, and its `decode` only a part of the model.
        if not len(marks) or ("#" not in pattern and marks.times.hold(work.issued).mean() < 0.5):
            continue
        prefill = trace.named(marks.names, "^prefill$")
        groups = {"step": ~prefill, "prefill": prefill}
        found = {name: _whole_steps(marks.times, chosen, work, notes) for name, chosen in groups.items()}
        if found := {name: steps for name, steps in found.items() if steps.number}:
            return found
    notes.append("no whole step is marked, so the trace is read as one step")
    return {"step": Steps(1, Intervals(work.times.starts[:1], work.times.ends.max(keepdims=True)), marked=False)}


def _whole_steps(marks: Intervals, chosen: Mask, work: Work, notes: list[str]) -> Steps:
    # What is launched between two steps belongs to the earlier one.
    reach = Intervals(marks.starts, np.append(marks.starts[1:], marks.ends[-1]))
    step_of = reach.holding(work.issued)
    done, lost = (np.bincount(at + 1, minlength=len(chosen) + 1)[1:] for at in (step_of, reach.holding(work.lost)))
    whole = chosen & (done > 0) & (lost <= _MOST_LOST * (done + lost))
    if len(places := np.flatnonzero(whole)) > 1:
        edges = places[[0, -1]]
        whole[edges] = done[edges] >= _LEAST_SHARE * np.median(done[places])
    if partial := int((chosen & ~whole & (done + lost > 0)).sum()):
        notes.append(f"{partial} of {chosen.sum()} marked steps are left out, since the trace lacks some of their work")
    if not work.on_gpu:
        return Steps(int(whole.sum()), marks.only(whole))
    # Steps that follow one another are one window, from their first GPU event to the end of their last.
    begins = whole & ~np.append(False, whole[:-1])
    inside = np.append(whole, False)[step_of]
    window, (starts, ends) = (np.cumsum(begins) - 1)[step_of[inside]], work.times.only(inside)
    windows = Intervals(np.full(begins.sum(), np.iinfo(np.int64).max), np.zeros(begins.sum(), np.int64))
    np.minimum.at(windows.starts, window, starts)
    np.maximum.at(windows.ends, window, ends)
    return Steps(int(whole.sum()), windows.only(np.argsort(windows.starts)))
