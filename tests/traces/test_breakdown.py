"""The method, on traces whose right figures can be worked out by hand. Times are in microseconds."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.config.errors import InputError
from harness.metrics.breakdown import PARTS
from harness.metrics.readings import Missing
from harness.traces import intervals, profile_readings, rank_profile
from tests.support.traces import ATTENTION, COPY, ELEMENTWISE, GEMM, NCCL, UNKNOWN, MadeUpTrace, two_steps

PART_OF = {  # in the order of their priority
    GEMM: "gemm", ATTENTION: "attention", ELEMENTWISE: "other_compute", UNKNOWN: "other_compute",
    NCCL: "exposed_communication", COPY: "copies",
}  # fmt: skip
PART_OF_OPERATOR = {"aten::mm": "gemm", "aten::add": "other_compute", "gloo:send": "exposed_communication"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace.json"

    def readings(*traces):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(intervals, "_PIECE", 3)  # so that intervals reach from one piece into the next
            digests = [json.loads(json.dumps(rank_profile(trace.write(path)), allow_nan=False)) for trace in traces]
        return profile_readings([(digest["rank"], digest) for digest in digests])

    return readings


def us(times_s):
    return {name: round(time_s * 1e6, 6) for name, time_s in times_s.items() if time_s}


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(list(PART_OF)), st.integers(0, 99), st.integers(1, 40)), min_size=1))
def test_the_parts_add_up_and_match_a_count_of_each_microsecond(read, kernels):
    trace = MadeUpTrace()
    trace.range("forward", 0, 50)
    trace.range("backward", 50, 30)
    for stream, (name, start, length) in enumerate(kernels):
        trace.launch(name, start, start + 5, length, stream=stream)
    counted, hidden = dict.fromkeys(PARTS, 0), 0
    ticks = range(min(start for _, start, _ in kernels), max(start + length for _, start, length in kernels))
    for tick in ticks:
        running = {name for name, start, length in kernels if start <= tick < start + length}
        part = next((part for name, part in PART_OF.items() if name in running), "idle")
        counted[part] += 1
        hidden += NCCL in running and part != "exposed_communication"
    metrics, _ = read(trace)
    assert metrics["step_breakdown_s"] == pytest.approx({part: count * 1e-6 for part, count in counted.items()})
    assert metrics["profiled_step_s"] == pytest.approx(len(ticks) * 1e-6)
    if communication := hidden + counted["exposed_communication"]:
        assert metrics["communication_hidden_share"] == pytest.approx(hidden / communication)
    if not isinstance(phases := metrics["step_phases_s"], Missing):
        assert min(phases.values()) >= 0 and sum(phases.values()) == pytest.approx(metrics["profiled_step_s"])


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(list(PART_OF_OPERATOR)), *[st.integers(1, 60)] * 2), max_size=15))
def test_on_a_cpu_only_the_steps_ranges_count(read, operators):
    trace, ticks = MadeUpTrace(), [*range(10, 30), *range(40, 60)]
    operators = [*operators, ("aten::add", 10, 1), ("aten::add", 40, 1)]
    trace.range("ProfilerStep#1", 10, 20)
    trace.range("ProfilerStep#2", 40, 20)
    for thread, (name, start, length) in enumerate(operators):
        trace.operator(name, start, length, thread=thread)
    counted = dict.fromkeys(PARTS, 0.0)
    metrics, method = read(trace)
    for tick in ticks:
        running = {name for name, start, length in operators if start <= tick < start + length}
        counted[next((part for name, part in PART_OF_OPERATOR.items() if name in running), "idle")] += 0.5e-6
    assert sum(metrics["step_breakdown_s"].values()) == pytest.approx(20e-6)
    assert method["steps"] == 2 and metrics["step_breakdown_s"] == pytest.approx(counted)


def test_figures_are_those_of_a_step_and_means_over_the_ranks(read):
    slow = two_steps(rank=1)
    slow.launch(UNKNOWN, 1063, 1105, 20)
    metrics, method = read(slow, two_steps(rank=0))
    assert method == {"source": "kernels", "steps": 2, "gemm_flops": None}
    assert us(metrics["step_breakdown_s"]) == {"gemm": 30, "other_compute": 5, "exposed_communication": 10, "idle": 10}
    assert [(row["rank"], round(row["step_s"] * 1e6)) for row in metrics["rank_breakdowns"]] == [(0, 50), (1, 60)]
    assert metrics["communication_hidden_share"] == pytest.approx(0.5)
    assert metrics["host_wait_s"] == pytest.approx(8e-6)  # idle from 1045, and the next launch comes at 1061
    assert [kernel["name"] for kernel in metrics["heaviest_kernels"]] == [GEMM, NCCL, UNKNOWN]
    unknown = {"name": UNKNOWN, "part": "unclassified", "time_s": pytest.approx(5e-6), "launches": 0.25}
    assert metrics["unclassified_kernels"] == [unknown] and metrics["unclassified_s"] == pytest.approx(5e-6)
    assert isinstance(metrics["step_phases_s"], Missing)


@pytest.mark.parametrize("launches, kernels", [(0, 0), (30, 0), (30, 20), (1, 1)])
def test_a_step_whose_kernels_are_not_all_there_is_not_counted(read, launches, kernels):
    trace = MadeUpTrace()
    trace.kernel(GEMM, 900, 95, correlation=1)  # launched before the profiler started
    trace.correlation = 5
    for step, (calls, ran) in enumerate([(30, 30), (30, 30), (launches, kernels)]):
        trace.range(f"ProfilerStep#{step}", 1000 + 300 * step, 300)
        for index in range(calls):
            correlation = trace.call("cudaLaunchKernel", at := 1000 + 300 * step + 10 * index)
            if index < ran:
                trace.kernel(GEMM, at + 2, 10, correlation)
    metrics, method = read(trace)
    assert (method["steps"], us(metrics["step_breakdown_s"])) == (2, {"gemm": 300})
    assert ("1 of 3 marked steps are left out" in str(method.get("notes"))) == bool(launches)


def test_a_range_around_the_optimizer_alone_marks_no_step(read):
    trace = MadeUpTrace()
    for at in range(10, 100, 10):
        trace.launch(GEMM, at, at + 1, 10)
    trace.range("step", 89, 5)
    metrics, method = read(trace)
    assert us(metrics["step_breakdown_s"]) == {"gemm": 90} and "read as one step" in method["notes"][0]


def test_phases_follow_the_launch_whichever_thread_made_it(read):
    trace = MadeUpTrace()
    for name, start, length in (("step", 1, 50), ("forward_backward", 1, 30), ("forward", 1, 9), ("optimizer", 40, 9)):
        trace.range(name, start, length)
    trace.operator("autograd::engine::evaluate_function: MmBackward0", 10, 9, thread=2)
    trace.launch(GEMM, 2, 100, 10)
    trace.launch(GEMM, 11, 115, 20, thread=2, call="cuLaunchKernelEx")
    trace.launch(NCCL, 25, 130, 50, stream=20)
    trace.launch(ELEMENTWISE, 41, 170, 15)
    metrics, _ = read(trace)
    assert us(metrics["step_phases_s"]) == {"forward": 10, "backward": 25, "forward_backward": 35, "optimizer": 15}


def test_prefill_and_replayed_decode_steps_are_told_apart_by_their_launches(read):
    trace = MadeUpTrace()
    trace.range("prefill", 1, 9)
    trace.operator("aten::mm", 1, 5, [[4, 4], [4, 4]])
    trace.launch(GEMM, 2, 5, 95)  # it still runs while the host launches the decode steps
    for step in range(2):
        trace.range("decode", 20 + 10 * step, 9)
        replay = trace.call("cudaGraphLaunch", 21 + 10 * step)
        trace.kernel(GEMM, 100 + 10 * step, 4, replay)
        trace.kernel("attend_to_part", 105 + 10 * step, 5, replay)
    metrics, method = read(trace)
    assert us(metrics["prefill_breakdown_s"]) == {"gemm": 95}
    assert us(metrics["step_breakdown_s"]) == {"gemm": 4, "attention": 5, "idle": 1}
    assert (method["steps"], metrics["launches_per_step"], metrics["host_wait_s"]) == (2, 1, 0)
    assert method["gemm_flops"] is None and "shapes" in metrics["gemm_tflops"].reason


@pytest.mark.parametrize("unshaped, tflops", [(1, 200), (20, None)])
def test_the_gemm_rate_needs_the_shapes_of_nearly_all_gemm_time(read, unshaped, tflops):
    trace = MadeUpTrace()
    trace.operator("aten::addmm", 1, 9, [[1000], [8000, 1000], [1000, 1000], [], []])  # of a DTensor
    trace.operator("aten::addmm", 2, 7, [[1000], [1000, 1000], [1000, 1000], [], []])
    trace.launch(GEMM, 3, 100, 15)
    trace.launch("void cublasLt::splitKreduce_kernel<32, 16>", 5, 115, 5)
    trace.launch(GEMM, 4, 200, unshaped, thread=2)
    trace.operator("aten::_scaled_mm", 20, 9, [[1000, 1000], [1000, 1000]], dtype="c10::Float4_e2m1fn_x2")
    trace.launch(GEMM, 21, 130, 10)
    rate = read(trace)[0]["gemm_tflops"]
    assert rate == pytest.approx(tflops) if tflops else isinstance(rate, Missing)


def test_a_cpus_time_goes_to_the_innermost_operator_that_means_something(read):
    trace = MadeUpTrace()
    trace.range("step", 100, 100)
    trace.range("gloo:all_reduce", 165, 25, thread=2)
    trace.operator("autograd::engine::evaluate_function: MmBackward0", 100, 45)
    trace.operator("aten::linear", 100, 40)
    trace.operator("aten::copy_", 102, 3)
    trace.operator("aten::mm", 110, 20, [[100, 100], [100, 100]])
    trace.operator("aten::copy_", 112, 3)
    trace.operator("aten::scaled_dot_product_attention", 150, 20)
    trace.operator("aten::bmm", 155, 10, [[9, 100, 100], [9, 100, 100]])
    trace.operator("WaitsForTheCollective", 175, 17)
    metrics, method = read(trace)
    parts = {"gemm": 20, "attention": 20, "other_compute": 19, "exposed_communication": 20, "copies": 3, "idle": 18}
    assert us(metrics["step_breakdown_s"]) == parts and method["source"] == "operators"
    assert us(metrics["step_phases_s"]) == {"backward": 45, "other": 55}
    assert metrics["gemm_tflops"] == pytest.approx(0.1) and isinstance(metrics["host_wait_s"], Missing)
    with pytest.raises(InputError, match="some have none"):
        read(trace, two_steps())


def test_two_gpus_of_one_process_are_not_laid_over_each_other(read):
    trace = two_steps()
    trace.launch(ELEMENTWISE, 1003, 1045, 20, device=1)
    metrics, method = read(trace)
    assert metrics["step_breakdown_s"]["other_compute"] == 0 and "2 GPUs" in method["notes"][0]


def test_a_real_trace_of_torch_gives_the_flops_of_its_products(tmp_path):
    import torch

    layer, rows = torch.nn.Linear(32, 16), torch.ones(8, 32, requires_grad=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as recording:
        for _ in range(3):
            with torch.profiler.record_function("step"):
                layer(rows).sum().backward()
    recording.export_chrome_trace(str(tmp_path / "trace.json"))
    metrics, method = profile_readings([(0, rank_profile(tmp_path / "trace.json"))])
    assert (method["source"], method["steps"], method["gemm_flops"]) == ("operators", 3, "shapes")
    assert metrics["gemm_tflops"] * 1e12 * metrics["step_breakdown_s"]["gemm"] == pytest.approx(3 * 2 * 8 * 32 * 16)
