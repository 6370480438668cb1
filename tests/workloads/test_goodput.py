import json
import signal
import subprocess
import sys
import threading
from unittest.mock import Mock, call

import pytest

from harness.cli.main import main
from harness.launch.heartbeat import Heartbeat
from harness.results.events import EventWriter
from harness.session import watch
from harness.workloads.goodput import BEATS_FOLDER, FIRED_FOLDER, REPORT_FILE, faults, loop
from tests.support.programs import HARNESS, ROOT, descendants, harness_json, is_alive, run
from tests.support.slurm import wait_until
from tests.support.specs import refusal, spec
from tests.support.training import train

JOB = ["train.seq_len=16", "train.warmup=1", "checkpoint.every=3"]


def unfaulted(steps):
    return pytest.approx(train(spec("train.seq_len=16"), steps)[:, 0].tolist(), rel=1e-5)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("faults=[kil@3]", "Did you mean kill?"),
        ("faults=[kill]", "Write kill@12"),
        ("faults=[kill@21]", "would never fire"),
        ("faults=[kill@0s]", "above 0"),
        ("faults=[hang@2/rank1]", "past the 1"),
        ("workload=pretrain checkpoint.every=2", "is for workload=goodput"),
    ],
)
def test_refusals(override, message):
    assert message in refusal(*override.split())


@pytest.mark.parametrize(("durable_step", "saves"), [(8, 1), (12, 0)])
def test_a_last_checkpoint_that_is_only_local_is_made_durable(durable_step, saves):
    checkpoints, job = Mock(durable_step=durable_step), spec("workload=goodput train.steps=12")
    assert loop._train(job, 12, Mock(), Mock(), checkpoints, Mock(), Mock(), Mock()) == 12
    assert checkpoints.save.call_count == checkpoints.wait.call_count == saves


class Clock:
    """Time passes only as the supervisor sleeps."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 60, "the supervisor never ends the agent"


def watched(folder, log, monkeypatch):
    """Watches an agent that never ends by itself. Gives the seconds that the supervisor waited before killing it."""
    monkeypatch.setattr(watch, "time", clock := Clock())
    agent = subprocess.Popen(["sleep", "infinity"], process_group=0)
    watch.Watch(spec("workload=goodput"), 1, 0, folder, folder, log, lambda _: None).until_the_end(lambda: agent)
    assert agent.returncode == -signal.SIGKILL
    return clock.now


def test_a_supervisor_outlives_a_full_disk(tmp_path, monkeypatch):
    (tmp_path / BEATS_FOLDER).mkdir()
    Heartbeat(tmp_path / BEATS_FOLDER, "0", 0).promise(0)  # no child of the agent has this id, so the rank is dead
    log = Mock(send=Mock(side_effect=OSError("No space left on device")))
    assert watched(tmp_path, log, monkeypatch) == pytest.approx(0.05)  # one poll
    assert log.send.call_args_list == [call("detected", how="exit", ranks=[0]), call("gave_up")]


def test_a_job_that_has_reported_is_not_left_to_hang_as_it_exits(tmp_path, monkeypatch):
    monkeypatch.setattr(watch.Watch, "_check_ranks", lambda *_: ["a rank"])
    (tmp_path / BEATS_FOLDER).mkdir()
    (tmp_path / REPORT_FILE).touch()
    (log := EventWriter(tmp_path, "node0")).send("finished")
    assert watched(tmp_path, log, monkeypatch) == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("rank", ["0", "1"])
def test_under_a_launcher_every_rank_says_what_to_do(monkeypatch, capsys, rank):
    for name, value in {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert main(["run", "workload=goodput"]) == 2 and "starts torchrun itself" in capsys.readouterr().err


def test_a_kill_costs_one_restart_and_changes_no_loss(store):
    result = harness_json(
        "run", *JOB, "train.steps=12", "faults=[kill@8,slow@10,kill@9h]", "checkpoint.asynchronous=false"
    )
    metrics = result["metrics"]
    assert (metrics["restarts"], metrics["steps_lost"], metrics["losses"]) == (1, 1, unfaulted(12))
    assert metrics["productive_s"] + sum(metrics["badput_s"].values()) == pytest.approx(metrics["wall_s"])
    assert [(fault["fault"], fault["step"]) for fault in metrics["faults"]] == [("kill", 8), ("slow", 10)]
    assert "kill@9h never happened" in result["findings"]["fault_not_fired"]
    assert "timeline" in run([*HARNESS, "show", "latest"]).stdout


@pytest.mark.slow
def test_two_ranks_outlive_a_hang_a_preemption_and_a_kill_in_a_save():
    planned = "faults=[kill_in_save@5/rank1,hang@8/rank1,preempt@11/rank0]"
    result = harness_json("run", *JOB, "gpus=2", "train.steps=13", planned, "heartbeat.timeout_s=8")
    metrics, milestones = result["metrics"], result["method"]["milestones"]
    assert (metrics["restarts"], metrics["losses"]) == (3, unfaulted(13))
    loaded = [step for _, kind, step in milestones if kind == "checkpoint_loaded"]
    assert loaded[:2] == [0, 3] and loaded[3] in (11, 12)  # the step in flight at the preemption was saved
    assert metrics["badput_s"]["detection"] >= 7


@pytest.mark.slow
def test_a_crash_loop_ends_at_the_limit_with_its_accounts():
    result = harness_json(
        "run", *JOB, "train.steps=99999", "faults=[kill@random:0.5s]", "recovery.max_restarts=1", status=1
    )
    assert "gave up at recovery.max_restarts=1: the fault kill@random:0.5s struck rank 0" in result["error"]
    assert result["metrics"]["restarts"] == 1 and result["metrics"]["tokens_per_s"] is None
    assert 0 <= result["metrics"]["goodput"] < 1


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_job_leaves_no_process_and_another_resumes_it(store, how):
    command = [*HARNESS, "run", *JOB, "train.steps=99999", "--json"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        assert job.stderr.readline().startswith("step")
        processes = descendants(job.pid)
        job.send_signal(how)
        printed = job.communicate()[0]
    wait_until(lambda: not any(map(is_alive, processes)), "the agent and the rank are gone")
    if how == signal.SIGTERM:
        stopped = json.loads(printed)
        done = len(stopped["metrics"]["losses"])
        assert stopped["status"] == "interrupted" and stopped["metrics"]["steps_lost"] == 0
        resumed = harness_json("run", *JOB, f"train.steps={done + 2}", f"checkpoint.resume={store / stopped['id']}")
        assert stopped["metrics"]["losses"] + resumed["metrics"]["losses"][done:] == unfaulted(done + 2)


@pytest.mark.slow
def test_the_soak_script():
    assert "2 kills" in run([sys.executable, "scripts/soak_goodput.py", "--kills", "2", "gpus=1"]).stdout


def test_a_slow_fault_does_not_keep_to_the_pace_of_a_cold_step(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "time", Mock(sleep=(slept := []).append))
    (tmp_path / FIRED_FOLDER).mkdir()
    striking = faults.Faults(spec("faults=[slow@2] slow.steps=3"), 0, tmp_path, Mock())
    for step, last_step_s in enumerate([None, 60, 1, 1, 1], start=1):
        striking.before_step(step, last_step_s)
    assert slept[1:] == [2, 2]


def test_a_fault_leaves_no_marker_while_another_is_ending_the_rank(tmp_path, monkeypatch):
    (markers := tmp_path / FIRED_FOLDER).mkdir()
    striking = faults.Faults(spec("faults=[kill_in_save@1,hang@2]"), 0, tmp_path, Mock())
    saver, seen = threading.Thread(target=striking.during_save, args=[1]), []

    def struck(number):
        if number == signal.SIGSTOP:
            saver.start()
            saver.join(0.2)
        seen.append((number, sorted(marker.name for marker in markers.iterdir())))

    monkeypatch.setattr(signal, "raise_signal", struck)
    striking.before_step(1, None)
    striking.before_step(2, None)
    saver.join()
    assert seen == [(signal.SIGSTOP, ["1-0"]), (signal.SIGKILL, ["0-0", "1-0"])]
