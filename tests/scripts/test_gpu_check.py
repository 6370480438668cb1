import json
import os
import subprocess
import sys
import tarfile
import time

import pytest

from tests.support.programs import ROOT, descendants, is_alive, run

CHECK = [sys.executable, "scripts/gpu_check.py"]


def statuses(out):
    return {name: case["status"] for name, case in json.loads((out / "report.json").read_text())["cases"].items()}


def test_without_a_gpu_it_refuses(tmp_path):
    assert "--cpu" in run([*CHECK, "--out", tmp_path], status=2).stderr


def test_a_failing_case_hides_no_other_and_time_running_out_is_no_failure(tmp_path):
    run([*CHECK, "--cpu", "--out", tmp_path, "--minutes", "0.09"])
    assert "passed" not in statuses(tmp_path).values() and statuses(tmp_path)["default"] == "pending"

    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/torch.py").write_text("import os; os.abort()")
    broken = ["env", f"PYTHONPATH={tmp_path / 'broken'}", *CHECK, "--cpu", "--out", tmp_path]
    assert "2 failed" in run([*broken, "--only", "oracle", "moe"], status=1).stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cpu --rehearse", "not allowed with"),
        ("--cpu --gpus 2", "--gpus is for --rehearse"),
        ("--cpu --cores 0", "at least 1"),
        ("--cpu --megatron-lm docs", "no checkout of NVIDIA/Megatron-LM"),
        ("--rehearse h1000", "h100"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, words):
    assert words in run([*CHECK, "--out", tmp_path, *options.split()], status=2).stderr


def test_sigkill_leaves_a_report_to_go_on_from_and_no_process(tmp_path):
    # In this torch the second case never ends, and has a child in a session of its own, as torchrun's ranks are.
    (tmp_path / "torch.py").write_text(
        "import os, subprocess, sys, time\n"
        "if 'oracle' in sys.argv: os.abort()\n"
        "subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "open(os.path.dirname(__file__) + '/started', 'w').close()\n"
        "time.sleep(600)"
    )
    out = tmp_path / "out"
    command = [*CHECK, "--cpu", "--out", out, "--only", "oracle", "products"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=ROOT, env=environment) as check:
        while not (tmp_path / "started").exists():
            assert check.poll() is None
            time.sleep(0.05)
        left = descendants(check.pid)
        check.kill()
    assert len(left) == 2
    while any(map(is_alive, left)):
        time.sleep(0.05)
    assert (statuses(out)["oracle"], statuses(out)["products"]) == ("failed", "pending")

    run([*CHECK, "--cpu", "--out", out, "--only", "goodput"])
    assert (statuses(out)["oracle"], statuses(out)["goodput"]) == ("failed", "skipped")
    with tarfile.open(out / "results.tar.gz") as archive:
        assert "oracle/case.log" in archive.getnames()


@pytest.fixture
def node(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend("scripts")
    from gpu_cases.framework import Node

    return lambda **options: Node(tmp_path, None, 0, 0.0, **options)


def test_a_shared_case_reports_no_time_and_its_runs_are_flagged(node):
    from gpu_cases import runs
    from gpu_cases.framework import CheckFailed, run_here
    from gpu_cases.tasks import flag_as_shared

    shared = node(shared=True)
    figures = run_here(lambda node: {"tiny": runs.timed_case("train.steps=8")(node)}, shared)["figures"]["tiny"]
    assert {name for name, value in figures.items() if value} == {"peak_memory_bytes", "flags"}
    flag_as_shared(shared.folder)
    (stored,) = shared.folder.glob("store/*/result.json")
    with pytest.raises(CheckFailed, match=r"not alone.*beside other cases"):
        node().read(stored.read_text())


def test_a_rehearsal_judges_the_host_and_no_kernel(node):
    from gpu_cases.framework import expect, run_here

    def check(node):
        node.judge("the losses", False, "they differ")
        return {"job": {"tokens_per_s": 5.0, "loss_gap": 0.0, "peak_memory_bytes": 7}, "gb_per_s": 3.0}

    assert run_here(check, node())["detail"] == "CheckFailed: they differ"
    assert run_here(check, node(null_gpu="h100")) == {
        "status": "rehearsed",
        "figures": {"job": {"peak_memory_bytes": 7}},
        "not_judged": ["the losses"],
    }
    assert run_here(lambda _: expect(False, "no graph"), node(null_gpu="h100"))["status"] == "failed"


@pytest.mark.slow
def test_the_cpu_rehearsal_passes_in_two_slices(tmp_path):
    run([*CHECK, "--cpu", "--out", tmp_path, "--only", "default"])
    assert "default" not in run([*CHECK, "--cpu", "--out", tmp_path]).stdout
    assert set(statuses(tmp_path).values()) == {"passed", "skipped"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.json", "results.tar.gz"]
    with tarfile.open(tmp_path / "results.tar.gz") as archive:
        assert {"default", "moe"} <= {
            name.split("/")[0] for name in archive.getnames() if name.endswith("/result.json")
        }
