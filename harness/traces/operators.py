"""On a CPU: the stretches in which each operator was the innermost of its thread."""

from array import array
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.traces import kinds
from harness.traces.events import RANGE, Events
from harness.traces.intervals import Integers, Intervals, Mask


class Stretches(NamedTuple):
    times: Intervals
    names: Integers
    counted: Mask  # one stretch of each call
    flops: NDArray[np.float32]  # of a GEMM with shapes: all in its counted stretch. Otherwise -1


def own_stretches(host: Events, rules: dict[int, kinds.Rule]) -> Stretches:
    *columns, totals = _walk(host, rules)
    order = np.argsort(columns[0], kind="stable")
    for column in columns:  # in place, since these are the largest arrays
        column[:] = column[order]
    del order
    starts, ends, owners = columns
    places, chosen = np.arange(len(owners), dtype=np.int32), np.zeros(len(host), np.int32)
    chosen[owners] = places
    counted = chosen[owners] == places
    del places, chosen
    flops = totals[owners]
    unshaped = flops <= 0
    flops[~counted], flops[unshaped] = 0, -1
    return Stretches(Intervals(starts, ends), host.names[owners], counted, flops)


def _walk(host: Events, rules: dict[int, kinds.Rule]) -> list[np.ndarray]:
    """Each stretch's start, end and operator, and then the FLOPs within each operator."""
    starts, ends, owners, flops = array("q"), array("q"), array("i"), array("f", [0]) * len(host)
    stack: list[tuple[int, int, kinds.Rule]] = []
    now = product_end = product_flops = 0

    def advance(until: int) -> None:
        nonlocal now
        while stack:
            owner, end, rule = stack[-1]
            if (stop := end if end < until else until) > now:
                if rule.kind != kinds.FRAME:
                    starts.append(now)
                    ends.append(stop)
                    owners.append(owner)
                now = stop
            if end > until:
                break
            stack.pop()
        now = until

    never, last_thread = int(host.times.ends.max(initial=0)), None
    begin_of, end_of, name_of, thread_of, value_of = (
        c.data for c in (*host.times, host.names, host.threads, host.values)
    )
    for event in np.argsort(host.threads, kind="stable").data:
        if thread_of[event] != last_thread:
            advance(never)
            last_thread, product_end = thread_of[event], 0
        rule, start, end, value = rules[name_of[event]], begin_of[event], end_of[event], value_of[event]
        if value == RANGE:
            if rule.kind == kinds.COMMUNICATION:  # it goes on beside the operators
                starts.append(start)
                ends.append(end)
                owners.append(event)
            continue
        if not (stack and stack[-1][2].whole and start < stack[-1][1]) or rule.kind == kinds.COMMUNICATION:
            advance(start)
            stack.append((event, end, rule))
        if value and stack[-1][2].kind == kinds.GEMM:  # an inner product takes the place of the one that called it
            flops[stack[-1][0]] += value - (product_flops if start < product_end else 0)
            product_end, product_flops = end, value
    advance(never)
    return [np.asarray(column) for column in (starts, ends, owners, flops)]
