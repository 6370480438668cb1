"""From the ranks' digests to a result's metrics, which are means over the ranks."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from harness.config.errors import InputError
from harness.metrics.breakdown import PARTS
from harness.metrics.readings import Missing, Readings
from harness.traces.kinds import UNCLASSIFIED

Digest = dict[str, Any]
STEP_METRICS = (
    "step_breakdown_s", "profiled_step_s", "rank_breakdowns", "communication_hidden_share", "host_wait_s",
    "step_phases_s", "heaviest_kernels", "unclassified_kernels", "fallback_kernels", "unclassified_s",
    "launches_per_step", "gemm_tflops",
)  # fmt: skip
_PHASES = ("forward", "backward", "forward_backward", "optimizer", "other")
_LISTED = 10


def profile_readings(profiles: Sequence[tuple[int | None, Digest]]) -> tuple[Readings, dict[str, Any]]:
    """The metrics of (rank, digest) pairs, and what `method.profile` says of them."""
    if len(sources := {digest["source"] for _, digest in profiles}) != 1:
        raise InputError("some of the traces have GPU events and some have none, so they have no common breakdown.")
    source = sources.pop()
    ordered = sorted(profiles, key=lambda pair: (pair[0] is None, pair[0]))
    steps = [(rank, digest["step"]) for rank, digest in ordered if "step" in digest]
    no_step = Missing("the trace holds prefill passes and no decode step")
    readings: Readings = _step_readings(steps, source == "kernels") if steps else dict.fromkeys(STEP_METRICS, no_step)
    if prefills := [digest["prefill"] for _, digest in ordered if "prefill" in digest]:
        readings["prefill_breakdown_s"] = _means(prefills, "parts_s", list(PARTS))
    method = {
        "source": source,
        "steps": min((step["steps"] for _, step in steps), default=0),
        "gemm_flops": None if isinstance(readings["gemm_tflops"], Missing) else "shapes",
    }
    notes = list(dict.fromkeys(note for _, digest in ordered for note in digest["notes"]))
    return readings, method | ({"notes": notes} if notes else {})


def _step_readings(ranks: list[tuple[int | None, Digest]], on_gpu: bool) -> Readings:
    steps = [step for _, step in ranks]
    parts, kernels = _means(steps, "parts_s", list(PARTS)), _kernels(steps)
    communication_s = _mean(steps, "communication_s")
    phases = [phase for phase in _PHASES if any(phase in step["phases_s"] for step in steps)]
    launched = all(step["launches"] is not None for step in steps)
    no_launches = Missing("the trace has no CUDA launches" if on_gpu else "a CPU launches no kernels")
    listed = [{key: value for key, value in kernel.items() if key != "why"} for kernel in kernels]
    return {
        "step_breakdown_s": parts,
        "profiled_step_s": _mean(steps, "step_s"),
        "rank_breakdowns": [{"rank": rank, "step_s": s["step_s"], "parts_s": s["parts_s"]} for rank, s in ranks],
        "communication_hidden_share": 1 - parts["exposed_communication"] / communication_s
        if communication_s
        else Missing("the trace holds no communication"),
        "host_wait_s": _mean(steps, "host_wait_s") if launched else no_launches,
        "step_phases_s": _means(steps, "phases_s", phases)
        if all(step["phases_s"] for step in steps)
        else Missing("the trace shows no forward, backward or optimizer"),
        "heaviest_kernels": listed[:_LISTED],
        "unclassified_kernels": [kernel for kernel in listed if kernel["part"] == UNCLASSIFIED][:_LISTED],
        "fallback_kernels": [kernel for kernel in kernels if kernel["why"]][:_LISTED],
        "unclassified_s": _mean(steps, "unclassified_s"),
        "launches_per_step": _mean(steps, "launches") if launched else no_launches,
        "gemm_tflops": _gemm_tflops(steps) if parts["gemm"] else Missing("the trace holds no GEMM"),
    }


def _gemm_tflops(steps: list[Digest]) -> float | Missing:
    if any(step["shaped_s"] is None for step in steps):
        return Missing("the trace lacks the shapes of some GEMMs: record_shapes was off, or they have no operator")
    return _mean(steps, "shaped_flops") / _mean(steps, "shaped_s") / 1e12


def _mean(steps: list[Digest], key: str) -> float:
    return fmean(step[key] for step in steps)


def _means(steps: list[Digest], key: str, names: list[str]) -> dict[str, float]:
    return {name: fmean(step[key].get(name, 0) for step in steps) for name in names}


def _kernels(steps: list[Digest]) -> list[Digest]:
    merged: dict[tuple[str, str, str | None], Digest] = {}
    for kernel in (kernel for step in steps for kernel in step["kernels"]):
        total = merged.setdefault(
            (kernel["name"], kernel["part"], kernel["why"]), kernel | {"time_s": 0, "launches": 0}
        )
        for key in ("time_s", "launches"):
            total[key] += kernel[key] / len(steps)
    return sorted(merged.values(), key=lambda kernel: -kernel["time_s"])
