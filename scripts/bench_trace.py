"""Times `harness import` of generated traces of growing size, and reads its peak memory. Exits 1 on a missed target.

python scripts/bench_trace.py [--gb 1] [--kinds eager graphs cpu]
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
support = importlib.import_module("tests.support.traces")

TARGET_S_PER_GB, TARGET_MB_PER_GB, MOST_GROWTH = 60, 500, 1.5
_LAUNCHES = 2000  # a step
_KERNELS = (support.GEMM, support.ELEMENTWISE, support.ATTENTION, support.NCCL)
_KERNEL_FIELDS = {
    "queued": 0, "context": 1, "registers per thread": 168, "shared memory": 196608, "blocks per SM": 1.030303,
    "warps per SM": 12.363636, "grid": [132, 1, 1], "block": [384, 1, 1], "est. achieved occupancy %": 19,
}  # fmt: skip


def step_events(kind: str, step: int) -> list[dict[str, Any]]:
    """With the fields that the profiler writes. The times are made up."""
    trace, began = support.MadeUpTrace(), 7e12 + step * _LAUNCHES * 50
    trace.correlation = step * _LAUNCHES
    trace.range(f"ProfilerStep#{step}", began, _LAUNCHES * 50 - 1)
    replay = trace.call("cudaGraphLaunch", began + 1) if kind == "graphs" else None
    for index in range(_LAUNCHES):
        at, name = began + index * 50 + 1.125, _KERNELS[index % len(_KERNELS)]
        if kind != "graphs":
            trace.operator("aten::linear", at, 9.25)
            trace.operator("aten::mm", at + 1, 7.5, [[8192, 4096], [4096, 14336]])
        if kind != "cpu":
            correlation = replay or trace.call("cudaLaunchKernel", at + 2)
            trace.kernel(name, at + 12, 60.5, correlation, stream=7 + index % 2, **_KERNEL_FIELDS)
    return trace.events


def write_trace(path: Path, kind: str, size: float) -> None:
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "traceEvents": [\n')
        step = 0
        while file.tell() < size:
            file.write("," * bool(step) + json.dumps(step_events(kind, step))[1:-1])
            step += 1
        file.write("]}")


def timed(folder: Path, kind: str, gb: float) -> tuple[float, float, float]:
    """Seconds by the clock and of the CPU, and the peak in MB."""
    write_trace(folder / "trace.json", kind, gb * 1e9)
    command = [sys.executable, "-m", "harness", "import", folder / "trace.json", "--store", folder / "store", "--json"]
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the import of the {kind} trace failed")
    wall_s, cpu_s, mb = time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(f"{kind}, {gb:g} GB: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {mb:.0f} MB", flush=True)
    return wall_s, cpu_s, mb


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=1.0, help="the larger size; the smaller is a quarter of it")
    parser.add_argument("--kinds", nargs="+", choices=("eager", "graphs", "cpu"), default=("eager", "graphs", "cpu"))
    arguments, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        for kind in arguments.kinds:
            small, large = (timed(Path(folder), kind, arguments.gb * share) for share in (0.25, 1))
            missed |= large[0] > TARGET_S_PER_GB * max(arguments.gb, 1)
            missed |= large[2] > TARGET_MB_PER_GB * max(arguments.gb, 1)
            missed |= any(large[i] > 4 * MOST_GROWTH * small[i] for i in (1, 2))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
