"""Cases for the step's breakdown, on the kernels that a real GPU runs."""

import json
import math
import pickle
from collections.abc import Callable

from gpu_cases.framework import Figures, Node, expect

MAX_UNCLASSIFIED = 0.05  # of the profiled step
_KEPT = (
    "step_breakdown_s", "prefill_breakdown_s", "step_phases_s", "launches_per_step", "gemm_tflops",
    "profiling_slowdown", "unclassified_kernels", "fallback_kernels",
)  # fmt: skip


def profile(node: Node) -> Figures:
    memory = ["profile.memory=true"] * bool(node.gpu)
    result = node.run(
        "model=tiny", "train.compile=false", "train.steps=4", "train.warmup=2", "profile.steps=1", *memory
    )
    folder = node.folder / "store" / result["id"]
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    kernels = sum(event.get("cat") == "kernel" for event in events)
    expect({"forward", "backward", "optimizer"} <= {event.get("name") for event in events}, "a range is missing")
    node.judge("the trace holds kernels", kernels or not node.gpu, "the trace holds no GPU kernel")
    if memory:
        snapshot = pickle.loads((folder / "memory-rank0.pickle").read_bytes())
        expect(snapshot["segments"] and any(snapshot["device_traces"]), "the allocator's snapshot is empty")
    return {"kernels": kernels}


def breakdown_case(job: str) -> Callable[[Node], Figures]:
    def check(node: Node) -> Figures:
        result = node.run(*job.split(), "profile.steps=2")
        metrics = result["metrics"]
        parts, step_s = metrics.get("step_breakdown_s") or {}, metrics.get("profiled_step_s") or 0
        seen = parts.get("gemm") and parts.get("attention") and math.isclose(sum(parts.values()), step_s)
        why_none = result["missing"].get("step_breakdown_s")
        node.judge("the step has GEMMs and attention, and adds up", seen, why_none or f"its parts are {parts}")
        unknown = [kernel["name"][:60] for kernel in metrics.get("unclassified_kernels") or ()]
        known = (metrics.get("unclassified_s") or 0) <= MAX_UNCLASSIFIED * step_s
        node.judge("the table knows its kernels", known, f"it lacks {unknown}")
        rate, peak = metrics.get("gemm_tflops"), result["method"].get("mfu_peak_tflops")
        node.judge("the GEMMs' rate is under the peak", not (rate and peak) or rate < peak, f"it is {rate} TFLOP/s")
        return {name: metrics.get(name) for name in _KEPT}

    return check
