import gzip
import json
import os
import sys

import pytest

from harness import InputError, Store, import_results
from harness.results.shapes import misfit
from harness.traces import rank_profile, stream
from tests.support.importing import read
from tests.support.programs import run
from tests.support.traces import GEMM, MadeUpTrace, two_steps

H100 = {"deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}], "baseTimeNanoseconds": 1_790_000_000 * 10**9}
WHOLE = two_steps().text()


def only(category, name):
    trace = MadeUpTrace()
    trace.add(category, name, 5, 5, {"correlation": 1})
    return trace.text()


def test_a_folder_is_one_result_that_is_stored_once(tmp_path):
    (folder := tmp_path / "traces").mkdir()
    two_steps(1, **H100).write(folder / "a.pt.trace.json.gz")
    two_steps(0, **H100).write(folder / "b.json")
    (folder / "settings.json").write_text('{"lr": 1}')
    heard = []
    [result] = import_results(folder, "model=llama31_8b", "label=mine", store=tmp_path / "store", log=heard.append)
    assert (result.basis, result.workload, result.flags, misfit(result)) == ("imported", "pretrain", [], None)
    assert [result.setting(key) for key in ("hardware", "gpus", "model", "label")] == ["h100", 2, "llama31_8b", "mine"]
    assert [row["rank"] for row in result.metrics["rank_breakdowns"]] == [0, 1]
    assert result.metrics["profiled_step_s"] == pytest.approx(50e-6) and result.started_at.startswith("2026-09-21")
    assert result.metrics["tokens_per_s"] is result.metrics["step_time_s"] is None and "settings.json" in heard[-1]
    (folder / "b.json").rename(folder / "0.json")
    import_results(folder, store=tmp_path / "store")
    assert [each.id for each in Store(tmp_path / "store").list().results] == [result.id]
    for rank, world_size, message in ((1, 2, "2 traces of rank 1"), (2, 4, "different numbers of ranks")):
        two_steps(rank, world_size=world_size).write(folder / "c.json")
        with pytest.raises(InputError, match=message):
            import_results(folder, store=tmp_path / "store")
    with pytest.raises(InputError, match="is a run's folder"):
        import_results(tmp_path / "store" / result.id, store=tmp_path / "store")


def test_a_trace_without_a_gpu_event_or_a_step_says_so(tmp_path):
    warnings = []
    [result] = read(tmp_path, only("cpu_op", "aten::mm"), warnings=warnings)
    assert result.flags == ["cpu"] and result.method["profile"]["source"] == "operators"
    assert result.metrics["rank_breakdowns"][0]["rank"] is None and "read as one step" in warnings[0]


def test_the_commands_take_an_imported_trace_and_load_no_torch(tmp_path):
    path = two_steps(0, **H100).write(tmp_path / "trace.json.gz")
    script = f"""
import sys
from harness.cli.main import main
assert main(["import", {str(path)!r}, "model=llama31_8b", "precision=bf16", "train.seq_len=8192"]) == 0
for command in ("list", "show latest", "export", "report"):
    assert main(command.split()) == 0, command
assert "torch" not in sys.modules
"""
    done = run([sys.executable, "-c", script], env=os.environ | {"HARNESS_STORE": str(tmp_path / "store")})
    assert done.stdout.count("imported-trace") >= 4


@pytest.mark.parametrize("override", ["gpus=8", "hardware=b200", "hardware=cpu", "train.warmup=1"])
def test_an_override_that_the_trace_contradicts_or_ignores_is_refused(tmp_path, override):
    with pytest.raises(InputError, match=r"contradicts|would do nothing"):
        read(tmp_path, two_steps(0, **H100).text(), override)


BAD = {
    "is empty": "",
    "cut short: it ends inside": WHOLE[:-200],
    "gzip file that is damaged": gzip.compress(WHOLE.encode())[:-20],
    "not valid JSON": WHOLE.replace('"pid"', "pid"),
    "holds no events": '{"traceEvents": []}',
    "such as JAX's": json.dumps({"traceEvents": [{"ph": "X", "name": "jit_step", "ts": 1, "dur": 2}]}),
    "another profiler's list": json.dumps([{"name": "mm", "ph": "X", "ts": 1, "dur": 2}]),
    "a report of Nsight": "NVIDIA Tegra Profiler Report 2025@5@1.\0\0",
    "Nsight Systems exports": "SQLite format 3\0",
    "no traceEvents": '{"distributedInfo": {"rank": 0}}',
    "CUDA launches and no kernel: CUPTI": only("cuda_runtime", "cudaLaunchKernel"),
    "calls NCCL, but has no kernel": only("user_annotation", "nccl:all_reduce"),
    "no kernel and no operator": only("user_annotation", "step"),
    "event 1 is damaged": WHOLE.replace('"ts": 1000', '"ts": null'),
    "damaged times": WHOLE.replace('"ts": 1000', '"ts": 1e300'),
    "limit of 32 levels": '{"traceEvents": [' + "[" * 100_000,
    "limit of 8 MiB": '{"traceEvents": ["' + "x" * (9 << 20),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, BAD[message])


def test_the_size_limit_holds_for_what_a_gzip_file_unpacks_to(tmp_path, monkeypatch):
    path = two_steps().write(tmp_path / "trace.json.gz")
    monkeypatch.setattr(stream, "_MAX_BYTES", 2 * path.stat().st_size)
    with pytest.raises(InputError, match="GiB, unpacked"):
        rank_profile(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_odd_names_wide_ids_and_other_encodings_are_read(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(stream, "_BLOCK_CHARS", 7)  # so that escapes and strings cross the blocks
    trace = two_steps()
    trace.launch('\\"' + "[" * 40 + "\x1b[2J\\", 1063, 1105, 1, **{"Comms Id": 2**64 - 1, "note": "NOTE"})
    [result] = read(tmp_path, trace.text().replace("NOTE", "é").encode(encoding))
    kernels = result.metrics["heaviest_kernels"]
    assert (kernels[0]["name"], kernels[0]["launches"], kernels[-1]["name"]) == (GEMM, 1, '\\"' + "[" * 40 + " [2J\\")
