"""Adds the profiled ranks' breakdowns to a Result."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.config.spec import Spec
from harness.estimate.finetuning import weight_flops_per_token
from harness.launch.nsys import report_name
from harness.measure.report import RankReport
from harness.metrics.readings import Missing, Readings, split_missing
from harness.results.breakdowns import measured_step_s
from harness.results.profile_files import note_snapshots, trace_name
from harness.results.record import Result

_MOST_UNCLASSIFIED = 0.05  # of the GEMMs' time: a GEMM among those kernels would raise the rate


def add_profile(spec: Spec, ranks: Sequence[RankReport], result: Result, run_folder: Path) -> None:
    """`result` has its status and its measured metrics."""
    if spec.profile.steps:
        readings, method = _profile(spec, ranks, result)
        metrics, missing = split_missing(readings)
        result.metrics |= metrics
        result.missing |= missing
        result.method["profile"] = method
    note_snapshots(spec, result, run_folder)


def _profile(spec: Spec, ranks: Sequence[RankReport], result: Result) -> tuple[Readings, dict[str, Any]]:
    def without(why: str, **method: Any) -> tuple[Readings, dict[str, Any]]:
        return {"step_breakdown_s": Missing(why)}, method

    chosen = spec.profiled_ranks
    if result.status != "ok":
        return without("the run did not end well")
    if spec.profile.tool == "nsys":
        if bare := [rank for rank in chosen if not ranks[rank].readings.get("under_nsys")]:
            return without(f"rank {bare[0]} was not under nsys: put `nsys profile` before `harness run`, or submit it")
        why = "Nsight Systems' report is not read here: open it there, or use profile.tool=torch"
        return without(why, steps=spec.profile.steps, files=list(map(report_name, chosen)))
    files = list(map(trace_name, chosen))
    for rank in chosen:  # a mean over some of the stages would be a wrong number
        if not ranks[rank].readings.get("profile"):
            return without(f"rank {rank}: {ranks[rank].missing.get('profile', 'it wrote no trace')}", files=files)
        if spec.device == "cuda" and ranks[rank].readings["profile"]["source"] != "kernels":
            return without(f"rank {rank}: its trace has no kernel, so CUPTI failed or was not allowed", files=files)
    from harness.traces import profile_readings

    readings, method = profile_readings([(rank, ranks[rank].readings["profile"]) for rank in chosen])
    readings["profiling_slowdown"] = _slowdown(result, readings["profiled_step_s"])
    if isinstance(readings["gemm_tflops"], Missing) and (rate := _gemm_tflops_by_model(spec, readings)):
        readings["gemm_tflops"], method["gemm_flops"] = rate, "model"
    return readings, method | {"files": files}


def _slowdown(result: Result, profiled_s: float | Missing) -> float | Missing:
    if isinstance(profiled_s, Missing):
        return profiled_s
    measured_s = measured_step_s(result)
    return profiled_s / measured_s - 1 if measured_s else Missing("no step was measured to set it against")


def _gemm_tflops_by_model(spec: Spec, readings: Readings) -> float | None:
    """For GEMMs that show no shapes, as in a CUDA graph or Transformer Engine. It takes a rank of every stage."""
    rows = readings["rank_breakdowns"]
    if isinstance(rows, Missing) or spec.device == "cpu" or spec.serves:
        return None
    stages: dict[int, list[float]] = {}
    for row in rows:
        stages.setdefault(spec.stage_of(row["rank"]), []).append(row["parts_s"]["gemm"])
    gemm_s = fmean(map(fmean, stages.values()))
    if len(stages) < spec.parallel.pp or readings["unclassified_s"] >= _MOST_UNCLASSIFIED * gemm_s:
        return None
    flops = weight_flops_per_token(spec) * spec.tokens_per_step
    return flops / spec.gpus / gemm_s / 1e12
