"""The events of a trace that matter to us, in compact arrays."""

import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.config.errors import InputError
from harness.traces.flops import PRODUCTS, product_flops
from harness.traces.formats import HOW_TO_RECORD
from harness.traces.intervals import Integers, Intervals, Mask
from harness.traces.stream import read_events, read_header

MAX_NAMES = 100_000  # of events, and of threads
MAX_NAME_CHARS = 1000  # the rest of a name is dropped
MAX_DAYS = 10
RANGE = -1
_GPU, _CALLS, _OPERATORS, _RANGES = range(4)
_CATEGORIES = {
    **dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset"), _GPU),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), _CALLS),
    **dict.fromkeys(("cpu_op", "Operator"), _OPERATORS),
    "user_annotation": _RANGES,
}


@dataclass(frozen=True)
class Events:
    """In order of their starts, and the outer of two that start together first."""

    times: Intervals
    names: Integers  # places in Trace.names
    threads: Integers  # for the GPU's events, the device
    values: Integers  # the correlation of a CUDA call or a GPU event, the FLOPs of an operator, or RANGE

    def __len__(self) -> int:
        return len(self.names)

    def only(self, chosen: Mask | Integers) -> "Events":
        return Events(self.times.only(chosen), self.names[chosen], self.threads[chosen], self.values[chosen])


@dataclass(frozen=True)
class Trace:
    header: dict[str, Any]
    origin_us: float
    names: list[str]
    gpu: Events
    calls: Events  # of CUDA's runtime and driver
    host: Events  # operators and ranges

    def named(self, names: Integers, pattern: str) -> Mask:
        search = re.compile(pattern).search
        return np.array([bool(search(name)) for name in self.names])[names]

    def spans(self, pattern: str) -> Intervals:
        return self.host.times.only(self.named(self.host.names, pattern))


class _Numbers(dict[Any, int]):
    """Numbers each key as it first comes."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __missing__(self, key: Any) -> int:
        if len(self) == MAX_NAMES:
            raise InputError(f"{self._path} is past the limit of {MAX_NAMES:,} different names or threads.")
        if len(str(key)) > 2 * MAX_NAME_CHARS and not isinstance(key, str):
            raise ValueError
        return self.setdefault(key, len(self))


class _Columns:
    def __init__(self) -> None:
        self.starts, self.lengths = array("d"), array("d")
        self.names, self.threads, self.values = array("i"), array("i"), array("q")

    def events(self, path: Path, origin_us: float) -> Events:
        starts, lengths = np.asarray(self.starts) - origin_us, np.asarray(self.lengths)
        if not np.all(starts + lengths < MAX_DAYS * 86400e6):
            raise InputError(f"{path} has damaged times: its events lie more than {MAX_DAYS} days apart.")
        begins = np.rint(starts * 1000).astype(np.int64)
        ends = begins + np.rint(lengths * 1000).astype(np.int64)
        del starts, lengths, self.starts, self.lengths
        columns: list[Any] = [np.asarray(column) for column in (self.names, self.threads, self.values)]
        return Events(Intervals(begins, ends), *columns).only(np.lexsort((-ends, begins)))


def read_trace(path: Path) -> Trace:
    header, names, threads = read_header(path), _Numbers(path), _Numbers(path)
    tables = [_Columns(), _Columns(), _Columns()]
    count = 0
    for count, event in enumerate(read_events(path), start=1):
        try:
            if (category := _CATEGORIES.get(event.get("cat"))) is not None and event.get("ph") == "X":
                _add(tables[min(category, _OPERATORS)], category, event, names.__getitem__, threads.__getitem__)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise InputError(
                f"{path}: event {count:,} is damaged. It needs a name, and numbers as ts and dur."
            ) from None
    if not any(table.starts for table in tables):
        if not count:
            raise InputError(f"{path} holds no events. The profiler may have stopped before its first active step.")
        raise InputError(
            f"{path} holds no kernel or operator of PyTorch: it is a trace of another profiler, such as JAX's or a "
            f"browser's, or nothing ran. {HOW_TO_RECORD}"
        )
    origin_us = min(min(table.starts) for table in tables if table.starts)
    gpu, calls, host = (tables.pop(0).events(path, origin_us) for _ in range(3))
    return Trace(header, origin_us, list(names), gpu, calls, host)


def _add(
    table: _Columns,
    category: int,
    event: dict[str, Any],
    name_of: Callable[[Any], int],
    thread_of: Callable[[Any], int],
) -> None:
    name, start, length = event["name"], float(event["ts"]), float(event["dur"])
    if type(name) is not str:
        raise TypeError
    if length < 0 or (start == 0 == length):
        return  # the profiler writes these for what had not ended, or had no time taken
    arguments = event.get("args") or {}
    if category == _OPERATORS:
        table.values.append(product_flops(name, arguments) if name in PRODUCTS else 0)
    else:
        table.values.append(RANGE if category == _RANGES else int(arguments.get("correlation", 0)))
    table.starts.append(start)
    table.lengths.append(length)
    table.names.append(name_of(name[:MAX_NAME_CHARS]))
    table.threads.append(thread_of(event.get("pid") if category == _GPU else (event.get("pid"), event.get("tid"))))
