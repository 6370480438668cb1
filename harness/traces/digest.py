"""One trace's digest: a small plain document, with times in seconds a step."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from harness.config.errors import InputError
from harness.traces import kinds
from harness.traces.events import Trace, read_trace
from harness.traces.intervals import Intervals, Mask, pieces, shares
from harness.traces.phases import phase_times
from harness.traces.steps import Steps, find_steps
from harness.traces.work import Work, work_of

# Where kinds overlap, the time goes to the first.
_GPU_PRIORITY = (kinds.GEMM, kinds.ATTENTION, kinds.OTHER, kinds.UNCLASSIFIED, kinds.COMMUNICATION, kinds.COPIES)
# An unknown operator, such as a custom autograd function, may only be waiting for a collective.
_CPU_PRIORITY = (kinds.GEMM, kinds.ATTENTION, kinds.OTHER, kinds.COMMUNICATION, kinds.COPIES, kinds.UNCLASSIFIED)
_LEAST_SHAPED = 0.95  # of the GEMMs' time
_KEPT_KERNELS = 40  # of each list: more than are shown, since ranks differ in their heaviest
_SHOWN_CHARS = 300


def read_digest(path: Path) -> dict[str, Any]:
    notes: list[str] = []
    trace = read_trace(path)
    work = work_of(path, trace, notes)
    # The operators that neither mark a step nor a phase take most of the memory, and have served.
    trace = dataclasses.replace(trace, host=trace.host.only(~trace.named(trace.host.names, "^aten::")))
    found = find_steps(trace, work, notes)
    if not all(steps.windows.length() for steps in found.values()):
        raise InputError(f"{path} has damaged times: its work takes no time.")
    digests = {name: _digest(trace, work, steps) for name, steps in found.items()}
    source, marked = "kernels" if work.on_gpu else "operators", all(steps.marked for steps in found.values())
    return {"source": source, "marked": marked, **_job(trace), "notes": notes, **digests}


def _job(trace: Trace) -> dict[str, Any]:
    group, devices, base = (trace.header.get(k) for k in ("distributedInfo", "deviceProperties", "baseTimeNanoseconds"))
    group, devices = group if isinstance(group, dict) else {}, devices if isinstance(devices, list) else []
    names = {_shown(str(device["name"])) for device in devices if isinstance(device, dict) and device.get("name")}
    return {
        "rank": _whole(group.get("rank"), 2**31),
        "world_size": _whole(group.get("world_size"), 2**31),
        "gpu": names.pop() if len(names) == 1 else None,
        "started_s": (_whole(base, 2**63) or 0) / 1e9 + trace.origin_us / 1e6,
    }


def _whole(value: Any, limit: int) -> int | None:
    return value if type(value) is int and 0 <= value < limit else None


def _digest(trace: Trace, work: Work, steps: Steps) -> dict[str, Any]:
    cut, span, to_s = work.times.within(steps.windows), steps.windows.length(), 1e-9 / steps.number
    priority = _GPU_PRIORITY if work.on_gpu else _CPU_PRIORITY
    times = dict(zip(priority, shares(cut, map(work.of_kind, priority)), strict=True))
    parts = {
        "gemm": times[kinds.GEMM],
        "attention": times[kinds.ATTENTION],
        "other_compute": times[kinds.OTHER] + times[kinds.UNCLASSIFIED],
        "exposed_communication": times[kinds.COMMUNICATION],
        "copies": times[kinds.COPIES],
        "idle": span - sum(times.values()),
    }
    inside = (cut.ends > cut.starts) | steps.windows.hold(work.times.starts)
    shaped = inside & (work.flops >= 0)
    shaped_ns = cut.length(shaped)
    return {
        "steps": steps.number,
        "step_s": span * to_s,
        "parts_s": {part: time * to_s for part, time in parts.items()},
        "phases_s": {phase: time * to_s for phase, time in phase_times(trace, work, steps.windows, cut).items()},
        "communication_s": cut.length(work.of_kind(kinds.COMMUNICATION)) * to_s,
        "unclassified_s": times[kinds.UNCLASSIFIED] * to_s,
        "host_wait_s": None if work.launches is None else _host_wait(work, steps.windows, cut) * to_s,
        "launches": None if work.launches is None else int((inside & work.launches).sum()) / steps.number,
        "shaped_flops": float(work.flops[shaped].sum(dtype=float)) / steps.number,
        "shaped_s": shaped_ns * to_s if shaped_ns >= _LEAST_SHAPED * parts["gemm"] else None,
        "kernels": _kernels(trace, work, cut, work.counted & inside, steps.number),
    }


def _host_wait(work: Work, windows: Intervals, cut: Intervals) -> int:
    """Each idle gap, less the time for which the next launch had already come."""
    return int(np.maximum(cut.gaps() - np.maximum(cut.starts - windows.clock(work.issued), 0), 0).sum())


def _kernels(trace: Trace, work: Work, cut: Intervals, counted: Mask, steps: int) -> list[dict[str, Any]]:
    times, launches = np.zeros((2, len(trace.names)))
    for piece in pieces(len(work.names)):
        times += np.bincount(work.names[piece], cut.ends[piece] - cut.starts[piece], len(times))
        launches += np.bincount(work.names[piece], counted[piece], len(times))
    names = sorted(np.flatnonzero(times).tolist(), key=lambda name: -times[name])
    unclassified = [name for name in names if work.rules[name].kind == kinds.UNCLASSIFIED]
    fallbacks = [name for name in names if work.rules[name].why]
    return [
        {
            "name": _shown(trace.names[name]),
            "part": work.rules[name].kind,
            "time_s": float(times[name]) * 1e-9 / steps,
            "launches": int(launches[name]) / steps,
            "why": work.rules[name].why,
        }
        for name in dict.fromkeys(name for each in (names, unclassified, fallbacks) for name in each[:_KEPT_KERNELS])
    ]


def _shown(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name.removeprefix("void "))
    return name if len(name) <= _SHOWN_CHARS else f"{name[: _SHOWN_CHARS - 3]}..."
