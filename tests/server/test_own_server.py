"""`infer.serve`, with a fake program under each server's name."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

import harness
from harness.cli.main import main
from harness.config.compose import compose_jobs
from harness.results.store import Store
from harness.results.work import why_not_repeats
from harness.session.server import run_server_job, servers_kept, sized_for
from tests.support.programs import HARNESS, ROOT, harness_json, is_alive, nvml_header_folder, require_program, run

SMALL = ("model=tiny", "infer.input_len=16", "infer.output_len=4", "infer.requests=4", "infer.warmup=0")
H100 = "NVIDIA H100 80GB HBM3"


class Fakes:
    def __init__(self, folder):
        self.notes = folder / "notes"

    def started(self):
        text = self.notes.read_text() if self.notes.exists() else ""
        return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]

    def alive(self):
        return [pid for each in self.started() for pid in each["pids"] if is_alive(pid)]


@pytest.fixture
def fakes(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name in ("vllm", "sglang", "trtllm-serve", "llama-server"):
        (folder / name).write_text(f'#!/bin/sh\ncd {ROOT} && exec {sys.executable} -m tests.support.fake_server "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("FAKE_NOTES", str(folder / "notes"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    before = signal.getsignal(signal.SIGTERM)
    yield Fakes(folder)
    signal.signal(signal.SIGTERM, before)


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def after(words, flag):
    return words[words.index(flag) + 1]


def test_one_command_sweeps_servers_and_precisions(fakes, store):
    results = harness.sweep("infer.serve=vllm,sglang,trtllm", "precision=bf16,fp8cs", *SMALL, "infer.concurrency=2")
    assert [result.status for result in results] == ["ok"] * 5 + ["failed"]
    assert "as they are stored, which is bf16" in results[-1].error
    vllm, vllm_fp8, sglang, sglang_fp8, trtllm = (each["words"] for each in fakes.started())
    assert "--quantization" not in vllm + sglang and after(vllm, "--host") == "127.0.0.1"
    assert (after(vllm_fp8, "--quantization"), after(sglang_fp8, "--quantization")) == ("fp8_per_tensor", "fp8")
    assert [after(vllm, f"--{name}") for name in ("load-format", "max-model-len", "max-num-seqs")] == [
        "dummy",
        "256",
        "2",
    ]
    assert yaml.safe_load(fakes.started()[-1]["files"]["options.yaml"])["load_format"] == "dummy"
    assert not fakes.alive() and not Path(vllm[1]).parent.exists()
    first = results[0]
    assert (first.system["framework"], first.system["framework_version"]) == ("vLLM", "1.2.3")
    assert first.method["server"]["command"] == ["vllm", *vllm] and first.metrics["server_startup_s"] > 0
    assert results[4].method["server"]["command"] == ["trtllm-serve", *trtllm]
    assert first.flags.count("cpu") == 1 and "emulated" not in first.flags and "emulated" in results[1].flags
    assert "a request for 4" in (store / first.id / "server.log").read_text()


def test_a_rerun_is_the_same_job_and_a_strangers_needs_trust(fakes, store, tmp_path, capsys):
    added = 'infer.serve_args=[--seed,7,\'{"a": "{port} $HOME"}\']'
    first = harness.run("infer.serve=vllm", *SMALL, added, "env.FAKE_SETTING=1")
    assert main(["rerun", "latest"]) == 0
    shown = capsys.readouterr().out
    assert "vLLM 1.2.3" in shown and "vllm serve" in shown and "/metrics gave status 404" in " ".join(shown.split())
    assert why_not_repeats(first, Store(store).find("latest")) is None and first.setting("infer.endpoint") is None
    assert fakes.started()[1]["words"][-3:] == ["--seed", "7", '{"a": "{port} $HOME"}']
    assert fakes.started()[1]["env"]["FAKE_SETTING"] == "1"
    (theirs := tmp_path / "theirs.json").write_text(json.dumps(first.to_dict() | {"id": "theirs"}))
    for typed in ([], ["infer.serve=vllm"]):
        assert main(["rerun", str(theirs), "env.FAKE_SETTING=null", *typed]) == 2
        assert "infer.serve_args=" in capsys.readouterr().err and len(fakes.started()) == 2


@pytest.mark.parametrize(
    ("mode", "status", "said"),
    [
        ("crash", "failed", ["status 3 before it was ready", "the worker's own cause", "engine failed"]),
        ("never ready", "failed", ["not ready within infer.serve_timeout_s=2"]),
        ("die", "oom", ["killed by SIGKILL during the run", "loading the model", "CUDA out of memory"]),
    ],
)
def test_a_fault_fails_the_run_with_the_logs_last_lines(mode, status, said, fakes, monkeypatch):
    monkeypatch.setenv("FAKE_MODE", mode)
    result = harness.run("infer.serve=vllm", *SMALL, *["infer.serve_timeout_s=2"] * (mode == "never ready"))
    assert result.status == status and all(words in result.error for words in said), result.error
    assert not result.metrics["output_tokens_per_s"] and not fakes.alive()


def test_a_users_template_extends_a_shipped_one_and_a_missing_program_fails(fakes, tmp_path):
    (tmp_path / "serve").mkdir()
    text = 'defaults: [vllm]\r\ncommand: [no-such-server, "{model}", --port, "{port}", "{load_format}"]\r\n'
    (tmp_path / "serve/mine.yaml").write_text(text, encoding="utf-8-sig")
    result = harness.run("infer.serve=mine", *SMALL, config_dir=tmp_path)
    assert result.status == "failed" and "no-such-server was not found. Install vLLM" in result.error
    assert result.missing["server_startup_s"] == "the server was never ready"


@pytest.mark.parametrize(
    ("mode", "number"),
    [
        ("never ready", signal.SIGINT),
        ("slow", signal.SIGTERM),
        ("never ready", signal.SIGKILL),
        ("stubborn", signal.SIGKILL),
    ],
)
def test_no_process_outlives_a_stopped_run(mode, number, fakes, store, monkeypatch):
    monkeypatch.setenv("FAKE_MODE", mode)
    with subprocess.Popen([*HARNESS, "run", "infer.serve=sglang", *SMALL], cwd=ROOT, process_group=0) as process:
        try:
            until(fakes.started if mode == "never ready" else fakes.notes.with_suffix(".measuring").exists)
            assert len(fakes.alive()) == 4
        finally:
            os.killpg(process.pid, number)
    if number == signal.SIGKILL:
        until(lambda: not fakes.alive() and not Path(after(fakes.started()[0]["words"], "--model-path")).exists())
    else:
        result = Store(store).find("latest")
        assert not fakes.alive() and result.status == "interrupted" and number.name in result.error


def test_kept_servers_are_shared_only_by_equal_commands(fakes, store):
    def run_at(*words):
        (job,) = compose_jobs(["infer.serve=vllm", *SMALL, *words], here=True)
        return run_server_job(sized_for(job.server, 4), Store(store), lambda line: None)

    with servers_kept():
        first, second = run_at("infer.concurrency=1"), run_at("infer.concurrency=4", "infer.output_len=5")
        assert len(fakes.started()) == 1 and after(fakes.started()[0]["words"], "--max-num-seqs") == "4"
        third = run_at("infer.serve_context=64")
        assert fakes.alive() == fakes.started()[1]["pids"]
    assert not fakes.alive() and [each.method["server"]["reused"] for each in (first, second, third)] == [
        False,
        True,
        False,
    ]
    log = (store / second.id / "server.log").read_text()
    assert second.method["server"]["started_by"] == first.id and "for 5" in log and "for 4" not in log


@pytest.mark.slow
def test_the_visible_gpu_is_the_one_that_is_watched(fakes, gpus, driver_folder, tmp_path, monkeypatch):
    gpus(H100, H100, H100)
    source, library = ROOT / "tests/support/nvml_listing_stand_in.c", tmp_path / "libnvidia-ml.so.1"
    run([require_program("gcc"), "-shared", "-fPIC", f"-I{nvml_header_folder()}", source, "-o", library])
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{driver_folder}")
    monkeypatch.setenv("FAKE_WAIT_S", "0.27")
    result = harness_json("run", "infer.serve=vllm", *SMALL, "env.CUDA_VISIBLE_DEVICES=2")
    assert [rank["uuid"][-1] for rank in result["system"]["ranks"]] == ["2"] and result["metrics"]["energy_j"] > 0
    assert result["config"]["hardware"]["name"] == "h100" and "cpu" not in result["flags"]
    assert harness_json("rerun", "latest", "--cfg", "job") == result["config"]
    monkeypatch.setenv("FAKE_WAIT_S", "0")
    assert len(harness_json("run", "infer.serve=vllm", *SMALL, "gpus=2")["system"]["ranks"]) == 2
    assert [each["env"]["CUDA_VISIBLE_DEVICES"] for each in fakes.started()] == ["2", "0,1"]
    assert after(fakes.started()[1]["words"], "--tensor-parallel-size") == "2"


def test_a_submitted_job_is_one_task_on_one_node(capsys):
    job = ["infer.serve=vllm", "model=llama31_70b", "hardware=h100", "gpus=4", "--dry-run"]
    assert main(["submit", "slurm", *job]) == 0
    script = capsys.readouterr().out
    for line in ("--nodes=1", "--ntasks-per-node=1", "--gpus-per-node=4", "--cpus-per-task=32", "--time=60"):
        assert f"#SBATCH {line}\n" in script
    assert main(["submit", "k8s", *job]) == 0
    pod = capsys.readouterr().out
    assert "nvidia.com/gpu: 4" in pod and "torch.distributed.run" not in pod + script
    assert main(["submit", "slurm", *job[:-1], "gpus=16", "--dry-run"]) == 2
    assert "starts its server on one" in capsys.readouterr().err


def queued(words, store, monkeypatch, capsys):
    """Makes the run folder as a pod's script would."""
    assert main(["submit", "k8s", "-m", "infer.serve=vllm", *SMALL, "device=cpu", *words, "--dry-run", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)[0]
    pod = document["manifests"][0]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
    variables = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
    (folder := store / document["id"]).mkdir(parents=True)
    (folder / "job.json").write_text(variables["HARNESS_JOB"])
    monkeypatch.setenv("HARNESS_RUN_FOLDER", str(folder))
    return folder, document


def test_a_submitted_search_runs_on_one_server(fakes, store, monkeypatch, capsys):
    limits = ["infer.ttft_limit_ms=60000", "infer.tpot_limit_ms=60000"]
    folder, _ = queued(["infer.search=true", "infer.search_max=2", *limits], store, monkeypatch, capsys)
    assert main(["submitted"]) == 0
    assert len(Store(store).list().results) > 1 and len(fakes.started()) == 1 and not fakes.alive()
    assert Store(store).find(folder.name).method["search"]["answer"]


@pytest.mark.parametrize("runs", [True, False])
def test_a_submitted_job_leaves_its_result_in_its_folder(runs, fakes, store, monkeypatch, capsys):
    folder, document = queued(["repeats=2"], store, monkeypatch, capsys)
    assert main(["submitted"] if runs else ["submitted", "--ended"]) == 0
    (result,) = Store(store).list().results
    assert (result.id, result.config, result.status) == (folder.name, document["config"], "ok" if runs else "failed")
    assert (folder / "server.log").exists() == runs and not fakes.alive()
