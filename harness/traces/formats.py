"""Tells a trace, and the files of other profilers, by how they begin."""

import re
from pathlib import Path

from harness.config.errors import InputError

HOW_TO_RECORD = "Record one with torch.profiler.profile and export_chrome_trace."
_TRACE = re.compile(r'\s*\{.*?"(traceEvents|deviceProperties|distributedInfo)"\s*:', re.DOTALL)
_OTHERS = (  # what it is, the end of its name, and its start
    ("a report of Nsight", (".nsys-rep", ".qdrep", ".ncu-rep"), r"NVIDIA Tegra Profiler Report"),
    ("an SQLite database, such as Nsight Systems exports", (), r"SQLite format 3"),
    ("a profile of JAX or TensorFlow", (".xplane.pb",), None),
    ("another profiler's list of events", (), r'\s*\[\s*\{[^\]]{0,500}"ph"\s*:\s*"\w"'),
)


def begins_as_trace(head: str) -> bool:
    return bool(_TRACE.match(head))


def refuse_other_profilers(path: Path, head: str) -> None:
    for what, endings, start in _OTHERS:
        if path.name.endswith(endings) or (start and re.match(start, head)):
            raise InputError(f"{path} is {what}, and no trace of PyTorch's profiler. {HOW_TO_RECORD}")
