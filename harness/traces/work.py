"""What the device did: the GPU's kernels and copies, or on a CPU the operators."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.config.errors import InputError
from harness.traces import kinds
from harness.traces.events import Events, Trace
from harness.traces.intervals import Integers, Intervals, Mask
from harness.traces.operators import own_stretches

_LAUNCH = r"Launch(Cooperative)?Kernel|GraphLaunch"
_COPY = r"^Mem(cpy|set)"


@dataclass(frozen=True)
class Work:
    on_gpu: bool
    times: Intervals
    names: Integers
    rules: dict[int, kinds.Rule]  # by name
    counted: Mask  # once for each call, though an operator that calls others has several stretches
    issued: Integers  # when the host asked for it
    flops: NDArray[np.float32]  # a product's, in one of its GEMMs and 0 in the others; -1 without shapes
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
    rules = _rules(trace, gpu, kinds.KERNELS)
    issued, flops = gpu.times.starts, np.full(len(gpu), -1, np.float32)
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
    found = np.full(len(times), -1)
    for thread in np.intersect1d(products.threads, threads):
        places, here = np.flatnonzero(products.threads == thread), threads == thread
        found[here] = np.append(places, -1)[products.times.only(places).holding(times[here])]
    flops = np.where(found < 0, -1, 0)
    product, first = np.unique(found, return_index=True)
    flops[first[product >= 0]] = products.values[product[product >= 0]]
    return flops


def _operators(trace: Trace) -> Work:
    rules = _rules(trace, trace.host, kinds.OPERATORS)
    times, names, counted, flops = own_stretches(trace.host, rules)
    return Work(False, times, names, rules, counted, times.starts, flops, np.zeros(0, np.int64))


def _rules(trace: Trace, events: Events, table: tuple[kinds.Rule, ...]) -> dict[int, kinds.Rule]:
    return {name: kinds.classify(trace.names[name], table) for name in np.unique(events.names).tolist()}
