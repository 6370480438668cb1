"""The step breakdown in `show`, `compare`, `report` and the exports. Every figure is made up."""

import csv
import json

import pytest

from harness.results.kernel_names import MAX_NAME, short_name
from harness.results.store import Store
from tests.support.made_up_runs import HOSTILE, LONG_KERNEL, imported_trace, parts_s, profiled, served, trained


@pytest.fixture
def said(cli):
    """Stores the results, and gives what the command prints with its columns closed up."""

    def call(command, *results, status=0):
        for result in results:
            Store().create(result.id).publish(result)
        lines = cli(*command.split(), status=status).out.splitlines()
        return "\n".join(" ".join(line.split()) for line in lines)

    return call


def test_show_gives_every_figure_of_a_profile(said):
    shown = said("show latest", profiled(trained(0)))
    for line in (
        "profile of the GPU's kernels, 2 steps, the mean of 2 ranks",
        "profiled step 800.0 ms\nGEMM 440.0 ms 55.0%\nattention 120.0 ms 15.0%\nother compute 80.0 ms 10.0%",
        "exposed communication 120.0 ms 15.0%\ncopies 8.0 ms 1.0%\nidle 32.0 ms 4.0%",
        "rank 1 800.0 ms: GEMM 60%, attention 15%, other 10%, exposed comm 10%, copies 1%, idle 4%",
        "forward and backward together 720.0 ms (90.0%), optimizer 80.0 ms (10.0%)",
        "communication hidden 62.5%",
        "wait for the host 24.0 ms (3.0%)",
        "launches 4,200 a step",
        "612.5 TFLOP/s, from the model's FLOP count",
        "slowdown from profiling -1.2%",
        "GEMM 240.0 ms 30.0% 1,280 x nvjet_tst",
        "fallback it is not fused\nother compute 40.0 ms 5.0% 64.5 x vectorized_elementwise_kernel<4",
        "unclassified kernels 16.0 ms (2.0%), counted in other compute",
        "trace trace.json, trace-rank1.json, in the run's folder",
        HOSTILE,
    ):
        assert line in shown
    assert shown.endswith("harness explain run-00000") and "\x1b" not in shown and "at::native" not in shown


def test_each_pass_is_shown_in_the_unit_that_suits_it(said):
    shown = said("show latest", profiled(served(0), step_s=0.0008))
    assert "profiled prefill pass 80.00 ms\nGEMM 40.00 ms" in shown
    assert "profiled decode step 800.0 us\nGEMM 440.0 us" in shown
    assert "profiled step 24.00 s\nGEMM 13.20 s" in said("show latest", profiled(trained(1), step_s=24))


def test_of_256_ranks_the_unusual_one_is_among_the_few_shown(said):
    shown = said("show latest", profiled(trained(0), ranks=256))
    assert shown.count("\nrank ") == 16 and "rank 255 800.0 ms: GEMM 60%" in shown
    assert "other ranks 240" in shown and "trace-rank3.json and 252 more" in shown


def test_a_run_without_a_breakdown_gives_its_reason_and_its_files(said):
    plain, nsys, oom = trained(0), trained(1), trained(2)
    for result in (plain, nsys):
        result.metrics["step_breakdown_s"], result.missing["step_breakdown_s"] = None, "nsys took the trace"
    nsys.method["profile"] = {"steps": 2, "files": ["nsys-rank0.nsys-rep"]}
    oom.status, oom.metrics, oom.method = "oom", {}, {"profile": {"memory_files": ["memory.pickle"]}}
    shown = said("show latest", plain)
    assert "breakdown" not in shown and "explain" not in shown
    assert "step breakdown unknown: nsys took the trace\ntrace nsys-rank0.nsys-rep" in said("show latest", nsys)
    assert "memory snapshot memory.pickle, in the run's folder" in said("show latest", oom)


@pytest.mark.parametrize("workload", ["pretrain", "inference"])
def test_an_imported_trace_says_what_it_is_and_asks_for_no_throughput(said, workload):
    trace = imported_trace("a-trace", workload, source="operators", ranks=1)
    trace.metrics["host_wait_s"], trace.missing["host_wait_s"] = None, "a CPU launches nothing"
    shown = said("show a-trace", trace)
    assert shown.startswith("a profiler trace (imported)") and "tokens/s" not in shown and "asked for" not in shown
    assert "a CPU's operators, not a GPU's kernels" in shown and "heaviest operators" in shown
    assert "wait for the host unknown: a CPU launches nothing" in shown
    report = said("report")
    assert "a profiler trace" in report and "CPU operators)" in report and "a trace has no throughput" in report


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (LONG_KERNEL, "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>, Array<char*, 3>>"),
        (
            "void at::native::kernel<4, at::native::(anonymous namespace)::clamp(at::Tensor&)::{lambda()#1}"
            "::operator()() const::{lambda(float)#1}, (Kind)2>(int)",
            "kernel<4, clamp, 2>",
        ),
        ("void deep_ep::intranode::dispatch<8, 768>(int4*, float*, at::Half", "deep_ep::intranode::dispatch<8, 768>"),
        ("ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)", "ncclDevKernel_AllGather_RING_LL"),
        ("Memcpy HtoD (Pinned -> Device)", "Memcpy HtoD (Pinned -> Device)"),
        ("aten::mm", "aten::mm"),
        ("k" * 10**6, "k" * (MAX_NAME - 3) + "..."),
    ],
    ids=lambda text: text[:20],
)
def test_a_short_name_keeps_what_tells_kernels_apart(name, short):
    assert short_name(name) == short


def test_compare_sets_the_mean_parts_of_repeats_side_by_side(said):
    runs = [
        profiled(trained(n, label=label, seed=n), step_s=step_s)
        for n, (label, step_s) in enumerate([("a", 0.7), ("a", 0.9), ("b", 0.5), ("b", 0.7), ("b", 0.1)])
    ]
    runs[-1].metrics["step_breakdown_s"] = None
    shown = said("compare label=a label=b", *runs)
    assert "GEMM 440.0 ms 55.0% 330.0 ms 55.0% -110.0 ms" in shown and "total 800.0 ms 100.0% 600.0 ms" in shown
    breakdown = json.loads(said("compare label=a label=b --json"))["breakdown"]
    assert breakdown["step_breakdown_s"]["idle"] == pytest.approx({"a_s": 0.032, "b_s": 0.024, "difference_s": -0.008})
    assert breakdown["prefill_breakdown_s"] is None
    assert breakdown["warnings"] == ["only 2 of B's 3 runs had a breakdown"] and breakdown["warnings"][0] in shown
    assert json.loads(said("compare run-00000 run-00004 --json"))["breakdown"] is None


@pytest.mark.parametrize(
    ("other", "warning"),
    [
        (lambda: profiled(trained(1, gpus=16, train__global_batch=128)), None),
        (lambda: profiled(trained(1, train__global_batch=128)), "train.global_batch per GPU is 8 in A and 16 in B"),
        (lambda: profiled(trained(1, train__seq_len=64)), "different work: they differ in train.seq_len"),
        (lambda: profiled(served(1)), "only one is a decode step"),
        (lambda: profiled(trained(1), source="operators"), "of a GPU's kernels, and B's of a CPU's operators"),
        (lambda: imported_trace("run-00001"), "may hold different work"),
    ],
)
def test_compare_says_when_the_steps_are_unlike(said, other, warning):
    runs = profiled(trained(0, train__global_batch=64)), other()
    warnings = json.loads(said("compare run-00000 run-00001 --json", *runs))["breakdown"]["warnings"]
    assert warning in " ".join(warnings) if warning else not warnings


def test_two_traces_are_compared_by_their_parts_alone(said):
    traces = imported_trace("one", "inference"), imported_trace("two", "inference", step_s=1.0)
    shown = said("compare one two", *traces)
    assert "profiled decode step A share B share B - A\nGEMM 0.440 s 55.0% 0.550 s 55.0% +0.110 s" in shown
    assert "profiled prefill pass" in shown and "tokens/s" not in shown and shown.endswith("harness explain two one")


def test_a_trace_of_prefill_alone_is_shown_with_its_notes(said):
    trace = imported_trace("one", "inference")
    trace.metrics = {"step_breakdown_s": None, "prefill_breakdown_s": parts_s(0.08)}
    trace.missing["step_breakdown_s"], trace.method["profile"]["notes"] = "no decode step", ["events were lost"]
    shown = said("show one", trace)
    assert "take care events were lost\nprofiled prefill pass 80.00 ms" in shown and "unknown: no decode step" in shown
    compared = said("compare one two", imported_trace("two", "inference"))
    assert "profiled prefill pass" in compared and "decode" not in compared and "A: events were lost" in compared


def test_a_report_has_the_shares_and_points_to_explain(said):
    damaged = trained(3, 1e6)
    damaged.metrics["step_breakdown_s"] = parts_s(1) | {"idle": "long"}
    runs = trained(0, label="before"), trained(1, 5000.0), profiled(trained(2, 5000.0)), damaged
    command = "report --against label=before"
    plain, with_profile, edited = json.loads(said(f"{command} --json", *runs, status=3))
    assert plain["step_breakdown_s"] is None and edited["step_breakdown_s"] is None
    assert with_profile["step_breakdown_s"] == runs[2].metrics["step_breakdown_s"]
    assert "harness explain run-00001" in plain["look_at"] and "profile.steps" in plain["look_at"]
    assert "harness explain run-00002" in with_profile["look_at"] and "profile.steps" not in with_profile["look_at"]
    for form in ("", "--format md", "--format html"):
        assert said(f"{command} {form}", status=3).count("GEMM 55%, attention 15%, other 10%, exposed comm 15%") == 1
    assert "breakdown" not in said(f"{command} run-00001", status=3)


def test_a_profile_comes_back_whole_from_csv(said, tmp_path):
    runs = [profiled(trained(0, gpus=512), step_s=1 / 3, ranks=512), profiled(served(1), step_s=1 / 30_000, ranks=1)]
    runs.append(imported_trace("a-trace"))
    runs[-1].metrics["heaviest_kernels"][0]["name"] = '=HYPERLINK("x");1\n2'
    said(f"export --out {tmp_path}/runs.csv", *runs)
    cells = [cell for row in csv.reader((tmp_path / "runs.csv").open(newline="")) for cell in row]
    assert max(map(len, cells)) < 32_767 and not [cell for cell in cells if cell.startswith("=")]
    said(f"import {tmp_path}/runs.csv store={tmp_path}/copy")
    for run in runs:
        copy = Store(tmp_path / "copy").find(run.id)
        assert copy.metrics.items() >= {key: value for key, value in run.metrics.items() if key != "losses"}.items()
        assert copy.method["profile"] == run.method["profile"]
        assert copy.setting("profile.ranks") == run.setting("profile.ranks")
