"""The names of the files that a profiled run leaves in its folder."""

from pathlib import Path

from harness.config.spec import Spec
from harness.results.record import Result

TRACE_FILE = "trace.json"


def trace_name(rank: int) -> str:
    return f"trace-rank{rank}.json" if rank else TRACE_FILE


def snapshot_name(rank: int, out_of_memory: bool = False) -> str:
    return f"memory-rank{rank}{'-oom' * out_of_memory}.pickle"


def note_snapshots(spec: Spec, result: Result, run_folder: Path) -> None:
    """Names those that are there, as a rank that ran out of memory sends no report."""
    if spec.profile.memory:
        names = (snapshot_name(rank, died) for died in (True, False) for rank in range(spec.gpus))
        saved = [name for name in names if (run_folder / name).exists()]
        result.method.setdefault("profile", {})["memory_files"] = saved
