"""HolisticTraceAnalysis as the oracle, on generated traces of a GPU's kind."""

import importlib.util
import random

import pytest

from harness.traces import profile_readings, rank_profile
from tests.support.programs import unavailable
from tests.support.traces import ATTENTION, COPY, ELEMENTWISE, GEMM, NCCL, UNKNOWN, MadeUpTrace

STEPS = 3
COMPUTE = ("gemm", "attention", "other_compute")
STREAMS = {GEMM: 7, ATTENTION: 7, ELEMENTWISE: 7, UNKNOWN: 13, NCCL: 20, COPY: 24}


def busy_trace(seed, graphs):
    """Each stream runs its work in order, and the GPU falls behind the host and catches up."""
    chance, trace, free = random.Random(seed), MadeUpTrace(rank=0), dict.fromkeys(STREAMS.values(), 0)
    now = 1_700_000_000_000_000
    for step in range(STEPS):
        began = now
        replay = trace.call("cudaGraphLaunch", now + 1) if graphs else None
        for name in chance.choices(list(STREAMS), k=150):
            now += chance.choice((5, 10, 20, 300))
            start, length = max(now + 4, free[STREAMS[name]]), chance.randint(1, 400 if name == NCCL else 120)
            trace.operator("aten::something", now, 4)
            trace.kernel(name, start, length, replay or trace.call("cudaLaunchKernel", now + 1), STREAMS[name])
            free[STREAMS[name]] = start + length
        now += 10
        trace.range(f"ProfilerStep#{step}", began, now - began)
    return trace


@pytest.mark.parametrize("seed, graphs", [(1, False), (2, True)])
def test_compute_exposed_communication_and_idle_agree(tmp_path, seed, graphs):
    if not importlib.util.find_spec("hta"):
        unavailable("HolisticTraceAnalysis is not installed")
    from hta.trace_analysis import TraceAnalysis

    path = busy_trace(seed, graphs).write(tmp_path / "rank0.json")
    analysis = TraceAnalysis(trace_files={0: str(path)}, trace_dir=str(tmp_path), include_last_profiler_step=True)
    theirs = analysis.get_temporal_breakdown(visualize=False).iloc[0]
    metrics, method = profile_readings([(0, rank_profile(path))])
    ours = {part: time_s * 1e6 * STEPS for part, time_s in metrics["step_breakdown_s"].items()}
    assert method["steps"] == STEPS and min(ours.values()) > 0
    assert sum(ours[part] for part in COMPUTE) == pytest.approx(theirs["compute_time(us)"], rel=1e-6)
    assert ours["exposed_communication"] + ours["copies"] == pytest.approx(theirs["non_compute_time(us)"], rel=1e-6)
    assert ours["idle"] == pytest.approx(theirs["idle_time(us)"], rel=1e-6)
    overlap = analysis.get_comm_comp_overlap(visualize=False).iloc[0]["comp_comm_overlap_pctg"]
    assert 100 * metrics["communication_hidden_share"] == pytest.approx(overlap, abs=0.01)
