"""Tells a trace, and the files of other profilers, by how they begin."""

import re
from pathlib import Path

from harness.config.errors import InputError

HOW_TO_RECORD = "Record one with torch.profiler.profile and export_chrome_trace."
_NSIGHT = ("NVIDIA Tegra Profiler Report", "SQLite format 3")
_TRACE = re.compile(r'\s*\{.*?"(traceEvents|deviceProperties|distributedInfo)"\s*:', re.DOTALL)


def begins_as_trace(head: str) -> bool:
    return bool(_TRACE.match(head))


def refuse_nsight(path: Path, head: str) -> None:
    if head.startswith(_NSIGHT) or path.suffix in (".nsys-rep", ".qdrep", ".ncu-rep"):
        what = "an SQLite database, such as Nsight exports" if head.startswith("SQLite") else "a report of Nsight"
        raise InputError(f"{path} is {what}, and no trace of PyTorch's profiler. {HOW_TO_RECORD}")
