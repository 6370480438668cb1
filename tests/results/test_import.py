import csv
import gzip
import io
import json
import random
import re
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cli.main import main
from harness.config.stored import up_to_date
from harness.results.importers import steps
from harness.results.importers.megatron import MEGATRON
from harness.results.importers.steps import Series, Step

LLAMA = ("model=llama31_8b", "hardware=h100", "precision=bf16")
LLAMA_FLOPS = 51_470_401_536  # at 8,192 tokens
OWN = json.loads((Path(__file__).parent / "schema_1.json").read_text())


@pytest.fixture
def harness(capsys):
    def call(*words, status=0):
        assert main([str(word) for word in words]) == status
        return capsys.readouterr()

    return call


@pytest.fixture
def imported(tmp_path, harness):
    """The results, or with `status` the message."""

    def call(content, *overrides, status=0):
        (tmp_path / "input").write_bytes(content if isinstance(content, bytes) else content.encode())
        printed = harness("import", tmp_path / "input", "--json", *overrides, status=status)
        call.notes = printed.err
        return printed.err if status else json.loads(printed.out)

    return call


def megatron(times_ms, first=1, every=1, batch=16, skipped=0):
    return "".join(
        f"3: [2026-02-03 04:05:06] iteration {first + n * every:8}/ 900 | elapsed time per iteration (ms): {ms} | "
        f"global batch size: {batch:5} | lm loss: 9.5E+00 | number of skipped iterations: {skipped} |\n"
        for n, ms in enumerate(times_ms)
    )


def events(*rows, job="job"):
    documents = (
        {"timestamp": f"2026-05-01T00:{at // 60:02}:{at % 60:02}", "job_name": job, "event_type": kind}
        | ({"step": step[0]} if step else {})
        for at, kind, *step in rows
    )
    return "".join(json.dumps(document) + "\n" for document in documents)


ONE_FAULT = (
    (0, "user_scheduled"), (5, "job_started"), (10, "checkpoint_loaded", 0), (70, "checkpoint_saved", 10),
    (90, "job_terminated"), (100, "job_started"), (110, "checkpoint_loaded", 10), (160, "checkpoint_saved", 20),
    (200, "job_terminated"),
)  # fmt: skip


def test_megatron_gives_our_metrics_and_keeps_its_own_apart(imported):
    header = "  seq_length ........ 8192\n  encoder_seq_length ..... 1\n  world_size ........ 8\n"
    lines = megatron([30_000, 2600, *[2000] * 6]).replace("| lm", "| throughput per GPU (TFLOP/s/GPU): 470.0 | lm")
    (run,) = imported(header + lines + "iteration 9/ 900 | elapsed time per iteration (ms): 2", *LLAMA, "version=0.9")
    metrics = run["metrics"]
    assert (metrics["step_time_s"], metrics["tokens_per_s_per_gpu"]) == (2, 8192)
    assert metrics["mfu"] == pytest.approx(8192 * LLAMA_FLOPS / 989e12)
    assert (run["method"]["window_steps"], run["method"]["reported"]["tflops_per_gpu"]) == ([3, 8], 470)
    assert run["system"] == {"framework": "megatron-lm", "framework_version": "0.9"}
    assert (run["basis"], run["flags"], len(metrics["losses"])) == ("imported", [], 8)
    assert {name for name, value in metrics.items() if value is None} == set(run["missing"])


@pytest.mark.parametrize(
    ("log", "step_time_s", "flag"),
    [
        (megatron([9000]), None, "few_steps"),
        (megatron([1020, 1000, 1000], first=10, every=10), 1, "few_steps"),
        (megatron([9000, *[1000] * 5], skipped=1), 1, "skipped_steps"),
        (megatron([*[1000] * 20, 2, 0.0, 1000]), 1, "impossible_steps"),
        (megatron([*[1000] * 20, 21_000]), 2, "unsteady"),
        (megatron([1000] * 9) + megatron([500] * 9), 1, "several_runs"),
        (megatron([500] * 9, batch=8) + megatron([1000] * 3, first=10), 1, "few_steps"),
    ],
    ids=["cold", "averaged", "skipped", "impossible", "slow", "two runs", "ramp-up"],
)
def test_which_steps_count(imported, log, step_time_s, flag):
    (run,) = imported(log)
    assert (run["metrics"]["step_time_s"], run["flags"]) == (pytest.approx(step_time_s), [flag])


@pytest.mark.parametrize(("warmup", "step_time_s"), [(0, 2), (3, 1), (10, 1)])
def test_a_line_whose_mean_holds_warm_up_steps_is_left_out(imported, warmup, step_time_s):
    (run,) = imported(megatron([7000, *[1000] * 5], first=10, every=10), f"train.warmup={warmup}")
    assert run["metrics"]["step_time_s"] == pytest.approx(step_time_s)


def test_a_job_that_resumed_at_another_size_is_not_divided_by_the_first(imported):
    start = "  seq_length ........ 100\n  world_size ........ {}\n".format
    first, more = start(8) + megatron([1000] * 9), megatron([1000] * 9, first=10, batch=32)
    assert "gpus=8 and gpus=16" in imported(first + start(16) + more, status=2)
    assert imported(first + start(8) + more)[0]["metrics"]["tokens_per_s_per_gpu"] == 400
    assert imported(first + start(16) + megatron([500] * 9))[0]["flags"] == ["several_runs"]


def test_bridge_and_a_wrong_override(imported):
    line = "Step Time : 2.00s GPU utilization: 421.6MODEL_TFLOP/s/GPU\n"
    log = "".join(line + megatron([2000], first=n) for n in range(1, 8))
    (run,) = imported(log, *LLAMA, "train.seq_len=8192", "gpus=8")
    assert (run["system"]["framework"], run["flags"]) == ("megatron-bridge", [])
    assert imported(log, *LLAMA, "train.seq_len=8192", "gpus=2")[0]["flags"] == ["above_peak", "figures_differ"]
    assert imported(line)[0]["metrics"]["step_time_s"] == 2


@pytest.mark.parametrize(
    "line",
    [
        "(job, pid=1) Training epoch 0, iteration 0/9 | global_step: {} | train_step_timing in s: {} | x: 1\n",
        "Epoch 0: 10%|# | 1/9 [00:01, reduced_train_loss=9.1, global_step={}.000, train_step_timing in s={}]\r",
    ],
)
def test_nemo(imported, line):
    (run,) = imported("".join(line.format(n, 4 if n else 50) for n in range(4)))
    assert (run["metrics"]["step_time_s"], run["metrics"]["steps_measured"]) == (4, 3)


def test_torchtitan_with_colours_and_every_rank(imported):
    line = (
        "{}: INFO - \x1b[31mstep: {:2}  \x1b[32mloss:  7.1  \x1b[33mmemory: 2.00GiB(2%)  \x1b[34mtps: {:,}  mfu: 9%\n"
    )
    log = "".join(line.format(rank, *step) for step in ((1, 90), (10, 4000), (20, 4000)) for rank in range(4))
    (run,) = imported(log + "validate step: 30  loss: 7  tps: 90,000 \n", "gpus=4", "train.seq_len=500")
    assert (run["metrics"]["tokens_per_s"], run["metrics"]["steps_measured"]) == (16_000, 2)
    assert run["missing"]["step_time_s"] == "set train.global_batch"


def test_maxtext_gives_its_devices(imported):
    line = "completed step: {}, seconds: {}, Tokens/s/device: {:.3f}, total_weights: 64000, loss: 9.0\n"
    (run,) = imported("".join(line.format(n, s, 8000 / s) for n, s in enumerate([40, 0.1, 0.002, 4, 4])))
    assert (run["config"]["gpus"], run["metrics"]["tokens_per_s_per_gpu"]) == (8, 2000)


@pytest.mark.parametrize(
    ("log", "flagged"),
    [
        ("completed step: 0, seconds: 4, loss: 9.25", True),
        ("completed step: 0, seconds: 4, loss: 9.25\n", False),
        ("completed step: 0, seconds: 4, loss: 9.25, lm_lo", False),
        (megatron([500]).partition("E+00")[0], True),
        (megatron([500]).rstrip(), False),
    ],
)
def test_a_value_that_may_be_cut_short_is_left_out_and_flagged(imported, log, flagged):
    (run,) = imported(log)
    assert ("cut_line" in run["flags"], "cut_line" in imported.notes) == (flagged, flagged)
    assert ("last_loss" in run["method"]["reported"]) != flagged


def test_importing_again_stores_once(imported, harness):
    log = megatron([1000] * 9)
    (first,) = imported(log)
    assert first["missing"]["tokens_per_s"] == "set train.seq_len" and "train.seq_len=" in imported.notes
    assert imported(gzip.compress(log.encode())) == imported(log) == [first]
    (second,) = imported(log, "train.seq_len=100")
    assert "replaced" in imported.notes and second["metrics"]["tokens_per_s"] == 1600
    assert json.loads(harness("list", "--json").out) == [second]
    for command in (["list"], ["compare", "latest", "latest"], ["export", "--format", "md"]):
        assert second["id"] in harness(*command).out
    assert "1,600" in harness("show", "latest").out


@given(st.lists(st.floats(1, 1.02), min_size=1, max_size=40), st.randoms(use_true_random=False))
def test_repeated_lines_change_nothing(times_s, chance):
    series = Series(MEGATRON, None)
    for index, time_s in enumerate([60, *times_s]):
        series.add(Step(index + 1, time_s))
        for earlier in chance.choices(range(index + 1), k=chance.randrange(3)):
            series.add(Step(earlier + 1, [60, *times_s][earlier]))
    series.flush()
    assert series.window.pace.value == pytest.approx(fmean(times_s)) and not series.contradicting


def test_a_long_series_keeps_an_exact_mean_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(steps, "MAX_KEPT", 1000)
    chance, series = random.Random(0), Series(MEGATRON, 0)
    times_s = [chance.uniform(1, 1.2) for _ in range(9001)]
    for number, time_s in enumerate(times_s, start=1):
        series.add(Step(number, time_s))
    series.flush()
    assert series.window.pace.value == pytest.approx(fmean(times_s), rel=1e-12)
    assert len(series.window.sample) <= 1000 and series.losses is None


def test_vllm_is_mapped_by_formula(imported, harness):
    run = {"completed": 9, "num_prompts": 10, "duration": 3, "total_input_tokens": 900, "total_output_tokens": 450}
    run |= {"mean_tpot_ms": 20, "median_itl_ms": 40, "mean_ttft_ms": 0, "output_len": "100", "request_rate": "inf"}
    (found,) = imported(json.dumps(run), "gpus=2")
    metrics = found["metrics"]
    assert (metrics["output_tokens_per_s_per_gpu"], metrics["total_tokens_per_s"]) == (75, 450)
    assert (metrics["tpot_ms"]["mean"], metrics["chunk_gap_ms"]["p50"], metrics["ttft_ms"]) == (20, 40, None)
    assert found["flags"] == ["failed_requests", "short_output"]
    appended = imported(f"{json.dumps(run)}\n{json.dumps(run | {'completed': 0, 'total_output_tokens': 0})}", "gpus=2")
    assert [each["status"] for each in appended] == ["ok", "failed"]
    assert len(json.loads(harness("list", "--json").out)) == 2


def test_aiperf_is_mapped_by_formula(imported):
    means = {"request_count": 10, "request_throughput": 2, "total_osl": 500, "benchmark_duration": 4.9}
    run = {name: {"avg": value} for name, value in means.items()} | {"aiperf_version": "0.13.0"}
    run["inter_token_latency"] = {"unit": "sec", "avg": 0.02}
    run["input_config"] = {"phases": [{"name": "warmup", "concurrency": 1}, {"name": "profiling", "concurrency": 4}]}
    (found,) = imported(json.dumps(run, indent=2))
    assert (found["metrics"]["output_tokens_per_s"], found["metrics"]["tpot_ms"]["mean"]) == (100, 20)
    assert found["config"]["infer"] == {"concurrency": 4}
    assert imported(json.dumps(run), "framework=sglang")[0]["system"]["framework_version"] is None


def test_googles_events_in_and_out(imported, harness):
    (run,) = imported(events(*reversed(ONE_FAULT)))
    assert [run["metrics"][name] for name in ("goodput", "google_goodput", "wall_s", "restarts")] == [0.5, 0.5, 200, 1]
    assert run["flags"] == ["inferred_step_time"]
    (again,) = imported(harness("export", "latest", "--format", "google").out, "step_time_s=20")
    assert again["method"]["milestones"] == run["method"]["milestones"]
    assert (again["metrics"]["goodput"], again["metrics"]["google_goodput"]) == (None, 2)
    _, looping = imported(events(*ONE_FAULT) + events((0, "job_started"), (9, "job_started"), job="other"))
    assert {"goodput", "restarts"} <= set(looping["missing"])


def test_our_json_comes_back_whole(imported, harness):
    assert imported(json.dumps([OWN])) == [OWN]
    assert imported(json.dumps(OWN | {"flags": []})) == [OWN] and "kept" in imported.notes
    assert "no goodput events" in harness("export", "--format", "google", status=2).err


@pytest.mark.parametrize("respelled", [False, True])
def test_our_csv_comes_back(imported, harness, tmp_path, respelled):
    original = OWN | {"config": OWN["config"] | {"label": "=1+1"}}
    imported(json.dumps(original))
    text = harness("export").out
    assert ",'=1+1," in text
    if respelled:
        saved = io.StringIO()
        for row in csv.reader(io.StringIO(text)):
            cells = (re.sub(r"^(\d+)\.(?=[\de-]+$)", r"\1,", cell).replace("True", "TRUE") for cell in row)
            csv.writer(saved, delimiter=";").writerow(cells)
        text = "\ufeffMy runs\n\n" + saved.getvalue()
    (run,) = imported(text, f"store={tmp_path / 'other'}")
    assert (run["id"], run["flags"], run["basis"]) == (OWN["id"], OWN["flags"], "imported")
    known = {name: value for name, value in OWN["metrics"].items() if value is not None and name != "losses"}
    assert {name: value for name, value in run["metrics"].items() if value is not None} == known
    assert run["config"]["label"] == "=1+1" and run["config"]["train"] == up_to_date(OWN["config"])["train"]
    assert imported(text) == [original]


def test_lists_come_back_from_our_csv(imported, harness, tmp_path):
    method = {"extensions_sent": ["ignore_eos", "min_tokens"], "declared": ["gpus"], "not_restored": ["a; b", "c"]}
    imported(json.dumps(OWN | {"method": method, "metrics": {"matmul_tflops_by_rank": [1.5]}}))
    (run,) = imported(harness("export").out, f"store={tmp_path / 'other'}")
    assert run["method"].items() >= method.items() and run["metrics"]["matmul_tflops_by_rank"] == [1.5]


def test_a_plain_table(imported):
    table = "Our runs\nModel;GPU;GPUs;Precision;Seq len;Tokens/s/GPU;MFU\nLlama 3.1 8B;H100;8;FP8;8192;9.000,5;47,1%\n"
    ours, other = imported(table + "Secret;TPU;4;;;1.500;\nTotal;;12;;;10.500,5;\n")
    assert ours["metrics"]["mfu"] == pytest.approx(9000.5 * LLAMA_FLOPS / 1979e12)
    assert (ours["config"]["precision"], ours["method"]["reported"]["mfu"]) == ({"name": "fp8"}, pytest.approx(0.471))
    assert (other["metrics"]["tokens_per_s"], other["metrics"]["mfu"]) == (6000, None)


REFUSALS = {
    "is empty": ("",),
    "no format": ("hello\n",),
    "JSON in no format": ('{"a": 1}',),
    "not valid JSON": ('{"a": ',),
    "line 2: past the limit": ("a\n" + "x" * (2 << 20),),
    "32 levels": ("[" * 40 + "]" * 40,),
    "nested past": ("[" * 100_000,),
    "cut short": (gzip.compress(megatron([1] * 9).encode())[:-9],),
    "contradicts": (megatron([1]), "train.global_batch=3"),
    "whole number": (megatron([1]), "gpus=0"),
    "Did you mean train.seq_len": (megatron([1]), "seq_len=8"),
    "model.name=TEXT": (megatron([1]), "model=secret"),
    "would do nothing": (megatron([1]), "step_time_s=1"),
    "needs a step": (events((0, "checkpoint_saved")),),
    "cannot name a folder": (json.dumps(OWN | {"id": "a/b"}),),
    "keep their settings": (json.dumps(OWN), "gpus=2"),
    "Name the column output_tokens_per_s": ("gpus,tokens_per_s,ttft_ms_p50\n1,5000,80\n",),
    "row 2 under the header: tokens_per_s is 0": ("gpus,tokens_per_s\n1,5\n1,0\n",),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause_and_stores_nothing(imported, store, cause):
    assert cause in imported(*REFUSALS[cause], status=2)
    assert not store.exists()
