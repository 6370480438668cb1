"""Ranks' digests of made-up GPU traces in, a Result's breakdown out."""

import json

import pytest

from harness.traces import rank_profile
from tests.support.made_up_ranks import finished
from tests.support.specs import spec

JOB = "hardware=h100 gpus=2 model=llama31_8b backend=megatron parallel.pp=2 train.global_batch=8 profile.steps=1"
WEIGHTS_IN_GEMMS = 8_030_261_248 - 128_256 * 4096 - 65 * 4096  # all but the embedding and the norms


@pytest.fixture
def digest(tmp_path):
    def of(**kernels_s):
        """One step that replays a graph, and so shows no shapes."""
        launch = {"cat": "cuda_runtime", "name": "cudaGraphLaunch", "ts": 2, "dur": 1}
        events, at = [{"cat": "user_annotation", "name": "step", "ts": 1, "dur": 5}, launch], 10
        for name, seconds in kernels_s.items():
            events.append({"cat": "kernel", "name": name, "ts": at, "dur": seconds * 1e6})
            at += seconds * 1e6
        shared = {"ph": "X", "pid": 0, "tid": 0, "args": {"correlation": 1}}
        (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": [event | shared for event in events]}))
        return {"profile": rank_profile(tmp_path / "trace.json")}

    return of


def test_gemms_without_shapes_are_rated_by_the_models_count_over_every_stage(digest):
    ranks = {0: digest(nvjet_a=2.0, ncclDevKernel_SendRecv=2.4), 1: digest(nvjet_a=3.0, ncclDevKernel_SendRecv=1.4)}
    result = finished(spec(JOB), 4.0, ranks)
    assert result.metrics["gemm_tflops"] == pytest.approx(6 * WEIGHTS_IN_GEMMS * 8 * 8192 / 5.0 / 1e12)
    assert result.metrics["profiling_slowdown"] == pytest.approx(0.1)
    assert result.method["profile"]["gemm_flops"] == "model"
    assert finished(spec(f"{JOB} profile.ranks=0"), 4.0, ranks).metrics["gemm_tflops"] is None
    unknown = dict.fromkeys((0, 1), digest(nvjet_a=2.0, unheard_of=1.0))
    assert finished(spec(JOB), 4.0, unknown).metrics["gemm_tflops"] is None


def test_a_breakdown_that_lacks_a_rank_or_its_kernels_is_null_and_says_why(digest):
    good = digest(nvjet_a=2.0)
    cases = [
        (JOB, {0: good}, "rank 1: it wrote no trace"),
        (JOB, {0: good, 1: {"profile": good["profile"] | {"source": "operators"}}}, "rank 1: its trace has no kernel"),
        (f"{JOB} profile.tool=nsys", {0: {"under_nsys": True}}, "rank 1 was not under nsys"),
    ]
    for words, ranks, why in cases:
        result = finished(spec(words), 4.0, ranks)
        assert result.metrics["step_breakdown_s"] is None and why in result.missing["step_breakdown_s"]
        assert result.metrics["step_time_s"] == 4.0
