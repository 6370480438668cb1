import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from harness.config.compose import compose_spec
from harness.launch import ranks
from harness.results.store import Store
from harness.session.job import run_job
from tests.support.programs import HARNESS, ROOT, descendants, harness_json, is_alive, run, torchrun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read /proc")
ENDLESS = ["run", "train.steps=1000000", "train.warmup=1", "train.seq_len=16", "--json"]


@contextlib.contextmanager
def measuring(command, store):
    """A job that is past its warm-up, and the processes below it. None may outlive the block."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT) as job:
        try:
            while not any("step 5/" in log.read_text() for log in store.glob("*/run.log")):
                assert job.poll() is None
                time.sleep(0.05)
            below = descendants(job.pid)
            yield job, below
            job.wait(120)
            deadline = time.monotonic() + 60
            while any(map(is_alive, below)):
                assert time.monotonic() < deadline, "a rank was left behind"
                time.sleep(0.05)
        finally:
            job.kill()


@pytest.mark.parametrize(
    ("command", "number"),
    [
        ([*HARNESS, *ENDLESS, "-m", "seed=1,2"], signal.SIGINT),
        ([*HARNESS, *ENDLESS, "gpus=2"], signal.SIGTERM),
        pytest.param(torchrun(2, "-m", "harness", *ENDLESS), signal.SIGTERM, marks=pytest.mark.slow),
    ],
)
def test_a_signal_stores_what_was_measured(store, command, number):
    with measuring(command, store) as (job, _):
        job.send_signal(number)
    (result,) = Store().list().results
    assert (job.returncode, result.status) == (1, "interrupted") and number.name in result.error
    assert result.metrics["steps_measured"] == len(result.metrics["losses"]) - 1 >= 4
    assert result.metrics["tokens_per_s"] > 0 and result.metrics["peak_memory_bytes"] > 0


def test_sigkill_leaves_no_rank_and_does_not_break_list(store):
    with measuring([*HARNESS, *ENDLESS], store) as (job, below):
        job.kill()
    listed = run([*HARNESS, "list", "--json"])
    assert below and json.loads(listed.stdout) == [] and "still running, or was killed" in listed.stderr


@pytest.mark.slow
def test_a_killed_rank_is_named_and_the_other_is_stopped(store):
    with measuring([*HARNESS, *ENDLESS, "gpus=2"], store) as (job, below):
        os.kill(max(below), signal.SIGKILL)
    (result,) = Store().list().results
    assert (job.returncode, result.status, result.metrics["tokens_per_s"]) == (1, "failed", None)
    assert "killed by signal 9" in result.error and len(result.metrics["losses"]) >= 5


def test_a_hung_rank_is_killed_after_the_grace_and_its_steps_are_kept(monkeypatch):
    class Hang:
        def step(self, step):
            if step.step == 4:
                os.kill(max(set(descendants(os.getpid())) - before), signal.SIGSTOP)
                signal.raise_signal(signal.SIGTERM)

    before = set(descendants(os.getpid()))
    monkeypatch.setattr(ranks, "STOP_GRACE_S", 0.2)
    result = run_job(compose_spec(ENDLESS[1:-1]), Store(), Hang())
    assert (result.status, result.metrics["peak_memory_bytes"]) == ("interrupted", None)
    assert "partial" in result.flags and result.metrics["tokens_per_s"] > 0
    assert set(descendants(os.getpid())) <= before


@pytest.mark.slow
def test_out_of_memory_is_stored_with_advice():
    sizes = ["model.hidden=8", "model.ffn=1000000", "model.layers=1", "train.seq_len=4096", "train.micro_batch=64"]
    result = harness_json("run", *sizes, status=1)
    assert result["status"] == "oom" and "train.micro_batch=1 (now 64)" in result["error"]


@pytest.mark.slow
def test_under_torchrun_another_ranks_failure_reaches_the_result(tmp_path):
    hook = """
import os
if os.environ.get("RANK") == "1" and "HARNESS_EVENT_FD" in os.environ:
    import torch
    torch.optim.AdamW.step = lambda self: torch.empty(2**50)
"""
    (tmp_path / "sitecustomize.py").write_text(hook)
    run(torchrun(2, "-m", "harness", "run"), status=1, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    (result,) = Store().list().results
    assert result.status == "oom" and result.error.startswith("rank 1 ran out of memory")


def test_a_signal_after_the_ranks_have_ended_waits_for_the_result():
    script = """
import signal
import harness
from harness.session import job
save = job.save_result
job.save_result = lambda *given: (signal.raise_signal(signal.SIGTERM), save(*given))
harness.run("model=tiny", "train.steps=4", "train.warmup=1", "train.seq_len=16")
"""
    run([sys.executable, "-c", script], status=-signal.SIGTERM)
    assert [result.status for result in Store().list().results] == ["ok"]


def test_a_full_disk_fails_the_run_but_its_figures_are_printed():
    import resource

    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))  # room for the job, and none for its result

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = harness_json("run", "train.steps=3", "train.seq_len=16", status=1, preexec_fn=no_room, env=environment)
    assert result["status"] == "failed" and "Could not store" in result["error"]
    assert result["metrics"]["tokens_per_s"] > 0 and harness_json("list") == []


def test_a_gpu_that_torch_cannot_use_fails_the_run(gpus):
    gpus("NVIDIA H100 80GB HBM3")
    result = harness_json("run", "model=tiny", status=1)
    assert result["status"] == "failed" and "the job needs a GPU" in result["error"]
