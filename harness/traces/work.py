"""What the device did: the GPU's kernels and copies, or on a CPU the operators."""

from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.config.errors import InputError
from harness.traces import kinds
from harness.traces.events import RANGE, Events, Trace
from harness.traces.intervals import Integers, Intervals, Mask

_LAUNCH = r"Launch(Cooperative)?Kernel|GraphLaunch"
_COPY = r"^Mem(cpy|set)"


@dataclass(frozen=True)
class Work:
    on_gpu: bool
    times: Intervals
    names: Integers
    rules: dict[int, kinds.Rule]  # by name
    counted: Mask  # false for the later stretches of an operator that called others
    issued: Integers  # when the host asked for it
    flops: Integers  # of the product that it is the first GEMM of; 0 for a later one, and -1 without shapes
    lost: Integers  # the times of the launches whose kernels the trace lacks
    launches: Mask | None = None  # the first kernel of each launch, if the trace has launches

    def of_kind(self, *wanted: str) -> Mask:
        table = np.zeros(max(self.rules, default=0) + 1, bool)
        table[[name for name, rule in self.rules.items() if rule.kind in wanted]] = True
        return table[self.names]


def work_of(path: Path, trace: Trace, notes: list[str]) -> Work:
    launches = trace.named(trace.calls.names, _LAUNCH)
    if launches.any() and trace.named(trace.gpu.names, _COPY).all():
        raise InputError(
            f"{path} has CUDA launches and no kernel: CUPTI failed, was not allowed to trace the GPU, or was held by "
            "another profiler. The profiler's warnings in the job's log say which."
        )
    if len(trace.gpu):
        return _kernels(trace, launches, notes)
    if trace.named(trace.host.names, "^nccl:").any():
        raise InputError(
            f"{path} is of a job on GPUs, since it calls NCCL, but has no kernel: ProfilerActivity.CUDA was off, or "
            "CUPTI failed."
        )
    if trace.header.get("deviceProperties"):
        notes.append("the host has GPUs and the trace has no kernel; if the job used one, these are only launch times")
    work = _operators(trace)
    if not len(work.names):
        raise InputError(f"{path} holds no kernel and no operator. Nothing ran while the profiler was on.")
    return work


def _kernels(trace: Trace, launches: Mask, notes: list[str]) -> Work:
    gpu, calls = trace.gpu, trace.calls
    lost = calls.times.starts[launches & ~np.isin(calls.values, gpu.values)]
    if len(devices := np.unique(gpu.threads)) > 1:
        gpu = gpu.only(gpu.threads == max(devices, key=lambda each: gpu.times.only(gpu.threads == each).length()))
        notes.append(f"the trace has {len(devices)} GPUs, and the busiest was read")
    rules = {name: kinds.classify(trace.names[name], kinds.KERNELS) for name in np.unique(gpu.names).tolist()}
    issued, flops = gpu.times.starts, np.full(len(gpu), -1)
    if len(calls):
        # Correlations rise with time, so a kernel whose call is not in the trace takes the call before it.
        order = np.argsort(calls.values, kind="stable")
        place = np.searchsorted(calls.values[order], gpu.values, "right") - 1
        call = order[place]
        issued = np.where(gpu.values <= 0, issued, np.where(place < 0, -1, calls.times.starts[call]))
        is_gemm = np.isin(gpu.names, [name for name, rule in rules.items() if rule.kind == kinds.GEMM])
        gemms = np.flatnonzero(is_gemm & (calls.values[call] == gpu.values))
        flops[gemms] = _flops_of_launches(_products(trace.host), issued[gemms], calls.threads[call[gemms]])
    first = _first_kernels(trace, gpu) if launches.any() else None
    return Work(True, gpu.times, gpu.names, rules, np.ones(len(gpu), bool), issued, flops, lost, first)


def _first_kernels(trace: Trace, gpu: Events) -> Mask:
    """The kernels of a graph's replay share one correlation, and count as one launch."""
    kernels = np.flatnonzero(~trace.named(gpu.names, _COPY))
    first = np.zeros(len(gpu), bool)
    first[kernels[np.unique(gpu.values[kernels], return_index=True)[1]]] = True
    return first


def _products(host: Events) -> Events:
    """The innermost matrix products with shapes. A DTensor's outer call has the shapes of all ranks together."""
    products = host.only(host.values > 0)
    order = np.argsort(products.threads, kind="stable")
    (starts, ends), threads = products.times.only(order), products.threads[order]
    inner = np.ones(len(products), bool)
    inner[order[:-1]] = (threads[1:] != threads[:-1]) | (starts[1:] >= ends[:-1])
    return products.only(inner)


def _flops_of_launches(products: Events, times: Integers, threads: Integers) -> Integers:
    found = _enclosing(products.times, products.threads, times, threads)
    flops = np.where(found < 0, -1, 0)
    product, first = np.unique(found, return_index=True)
    flops[first[product >= 0]] = products.values[product[product >= 0]]
    return flops


def _enclosing(outer: Intervals, outer_threads: Integers, times: Integers, threads: Integers) -> Integers:
    """For each time, the interval of the same thread that holds it, or -1."""
    found = np.full(len(times), -1)
    for thread in np.intersect1d(outer_threads, threads):
        places, here = np.flatnonzero(outer_threads == thread), threads == thread
        found[here] = np.append(places, -1)[outer.only(places).holding(times[here])]
    return found


def _operators(trace: Trace) -> Work:
    host = trace.host
    rules = {name: kinds.classify(trace.names[name], kinds.OPERATORS) for name in np.unique(host.names).tolist()}
    talks = np.isin(host.names, [name for name, rule in rules.items() if rule.kind == kinds.COMMUNICATION])
    times, owners = _own_times(host, np.flatnonzero((host.values != RANGE) | talks), rules)
    counted = np.zeros(len(owners), bool)
    counted[np.unique(owners, return_index=True)[1]] = True
    work = Work(
        False, times, host.names[owners], rules, counted, times.starts, np.full(len(owners), -1), np.zeros(0, np.int64)
    )
    gemms, products = np.flatnonzero(work.of_kind(kinds.GEMM)), _products(host)
    found = _enclosing(times.only(gemms), host.threads[owners[gemms]], products.times.starts, products.threads)
    shaped = gemms[found[found >= 0]]
    work.flops[shaped] = 0
    np.add.at(work.flops, shaped, products.values[found >= 0])
    return work


def _own_times(host: Events, operators: Integers, rules: dict[int, kinds.Rule]) -> tuple[Intervals, Integers]:
    """The stretches in which each operator was the innermost of its thread, and whose each is."""
    starts, ends, owners = array("q"), array("q"), array("i")
    stack: list[tuple[int, int, kinds.Rule]] = []
    now, last_thread = 0, None

    def advance(until: int) -> None:
        nonlocal now
        while stack:
            owner, end, rule = stack[-1]
            if (stop := min(end, until)) > now:
                if rule.kind != kinds.FRAME:
                    starts.append(now)
                    ends.append(stop)
                    owners.append(owner)
                now = stop
            if end > until:
                break
            stack.pop()
        now = until

    never = int(host.times.ends.max(initial=0))
    columns = (*host.times, host.names, host.threads, host.values)
    begin_of, end_of, name_of, thread_of, value_of = (column.data for column in columns)
    for operator in operators[np.argsort(host.threads[operators], kind="stable")].data:
        if thread_of[operator] != last_thread:
            advance(never)
            last_thread = thread_of[operator]
        rule, start = rules[name_of[operator]], begin_of[operator]
        if value_of[operator] == RANGE:  # a collective's range, which goes on beside the operators
            starts.append(start)
            ends.append(end_of[operator])
            owners.append(operator)
        elif not (stack and stack[-1][2].whole and start < stack[-1][1]) or rule.kind == kinds.COMMUNICATION:
            advance(start)
            stack.append((operator, end_of[operator], rule))
    advance(never)
    order = np.argsort(np.asarray(starts), kind="stable")
    return Intervals(np.asarray(starts), np.asarray(ends)).only(order), np.asarray(owners)[order]
