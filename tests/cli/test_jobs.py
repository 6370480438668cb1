"""`jobs`, `logs` and `cancel` on stores made here. tests/launch has them on a real Slurm and a real API server."""

import json
import shutil
import sys

import pytest

from harness.api import following
from harness.api.jobs import checked_jobs
from harness.api.queue import tracked_jobs, unfinished_jobs
from harness.api.submitting import SubmitOptions, submit_jobs
from harness.cli.main import main
from harness.config.errors import InputError
from harness.launch import slurm
from harness.launch.job_state import SchedulerError
from harness.measure.report import Step
from harness.results.store import RunFolder, Store
from harness.session.progress import ForecastingLines, Reached, last_reached
from harness.session.storing import begin_result
from harness.session.submission import job_document, submit
from tests.support.specs import spec

LABEL = "[/red]\x1b[2J"
RECIPE = "recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_bf16"
LINE = "step 7/20  loss 5.0000  0.100 s  1,280 tokens/s  so far 1,200 tokens/s, 65 s left\n"


@pytest.fixture
def call(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("time.sleep", lambda _: None)

    def call(*words, status=0):
        assert main(words) == status
        return capsys.readouterr()

    return call


@pytest.fixture
def answers(store, monkeypatch):
    """Queues runs a and b as jobs 11 and 12. Each query takes the next answer, and None is an outage."""
    document, queue, ids = job_document(spec("device=cpu train.steps=20")), [], iter(["11", "12"])
    monkeypatch.setattr(slurm, "submit", lambda *_: next(ids))
    for name, label in (("20260101-a", LABEL), ("20260101-b", "other")):
        submit(Store(), name, document | {"config": document["config"] | {"label": label}}, "")
    (store / "20260101-a/slurm.log").write_text(LINE + "NCCL INFO\n" * 1000)

    def answer(command, _):
        if command[0] == "sacct" or (text := queue.pop(0)) is None:
            raise SchedulerError("it is down")
        return text

    monkeypatch.setattr(slurm, "_ask", answer)
    yield queue
    assert not queue


def finish(store, name, job_id):
    result = begin_result(spec("device=cpu train.steps=20"), name)
    result.system, result.metrics = {"slurm_job_id": job_id}, {"losses": [1.0] * 20, "tokens_per_s": 900.0}
    RunFolder(store / name).publish(result)


def test_one_query_gives_each_jobs_state_and_progress(call, answers):
    answers += ["11|RUNNING|None\n12|PENDING|Resources"] * 3
    first, second = json.loads(call("jobs", "--json").out)
    figures = ("state", "reason", "step", "tokens_per_s", "time_left_s")
    assert [first[key] for key in figures] == ["running", None, 7, 1200, 65] and first["label"] == LABEL
    assert [second[key] for key in figures] == ["pending", "Resources", None, None, None]
    table = call("jobs", "11").out
    assert table.splitlines()[1].split()[2:6] == ["running", "7/20", "1,200", "0:01:05"] and "[/red] [2J" in table
    listed = call("list").err
    assert "Slurm job 11 is running" in listed and "Slurm job 12 is pending" in listed and "killed" not in listed


def test_waiting_outlasts_an_outage_and_heeds_only_the_chosen_jobs(call, answers):
    answers += ["11|RUNNING|None\n12|PENDING|Resources", None, None, "12|RUNNING|None", ""]
    out, err = call("jobs", "--wait", "label=other", "--json")
    (job,) = json.loads(out)
    assert (job["job_id"], job["state"], job["over"], job["status"]) == ("12", "gone", True, "failed")
    assert [line.split()[-1] for line in err.splitlines()] == ["pending", "down", "running", "gone"]


def test_waiting_gives_up_on_a_scheduler_that_stays_down(answers, monkeypatch):
    answers.append(None)
    monkeypatch.setattr(following, "PATIENCE_MIN", 0)
    with pytest.raises(SchedulerError, match="may still run"):
        list(following.until_over(Store(), tracked_jobs(Store())))
    assert not Store().list().results


def test_a_terminal_gets_a_display_in_which_text_stays_text(call, answers, monkeypatch):
    answers += ["11|RUNNING|None\n12|PENDING|[/red]", "11|FAILED|None\n12|CANCELLED|None"]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    out, err = call("jobs", "--wait")
    assert all(part in err for part in ("1 running, 1 pending", "7/20", "[/red]")) and "cancelled" in out


def test_slurm_is_not_asked_about_jobs_that_have_ended(call, answers, store):
    finish(store, "20260101-a", "11")
    answers.append(None)
    tracked = unfinished_jobs(Store())
    assert [(job.job_id, job.over, job.run.setting("label")) for job in tracked.jobs] == [("12", None, "other")]
    assert "it is down" in tracked.problems[0]
    finish(store, "20260101-b", "12")
    assert not unfinished_jobs(Store()).jobs
    shutil.rmtree(store / ".submitted")
    jobs = json.loads(call("jobs", "--wait", "--json").out)
    assert [(job["state"], job["step"], job["tokens_per_s"]) for job in jobs] == [("completed", 20, 900)] * 2
    assert "over already" in call("cancel", "12").err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["cancel", "11", "2026"], "no submitted job '2026'"),
        (["cancel", ""], "no submitted job ''"),
        (["cancel", "0101-"], "matches 2 jobs"),
        (["cancel", "label=none"], "no submitted job in"),
        (["jobs", "stat=running"], "Did you mean state?"),
        (["logs", "13"], "no run or job '13'"),
    ],
)
def test_a_word_that_names_no_one_job_is_refused(call, answers, words, said):
    answers.append("11|RUNNING|None\n12|PENDING|Resources")
    assert said in call(*words, status=2).err


def test_the_log_of_a_local_run_is_followed_to_its_end(call, store, monkeypatch):
    log = Store().create("20260101-here").path / "run.log"
    log.write_bytes(b"caf\xc3")

    def end(_):
        log.write_bytes("café\n".encode())
        finish(store, "20260101-here", None)

    monkeypatch.setattr("time.sleep", end)
    assert call("logs", "here", "--follow").out == "café\n"
    assert json.loads(call("logs", "latest", "--json").out) == {"id": "20260101-here", "job_id": None, "log": "café\n"}


def test_the_rate_so_far_is_that_of_the_steps_after_warm_up(monkeypatch):
    monkeypatch.setattr("harness.session.progress._SECONDS_BETWEEN_LINES", -1)
    job, lines = spec("device=cpu train.steps=1003 train.warmup=1"), []
    watcher = ForecastingLines(job, lines.append)
    for number, time_s in enumerate([60.0, 1.0, 3.0], start=1):
        watcher.step(Step(number, time_s, 5.0, 1.0))
    assert last_reached(lines[0]) == Reached(1)
    assert last_reached("\n".join(lines)) == Reached(3, job.tokens_per_step / 2, 2000)


def test_the_rate_of_requests_counts_whole_waves(monkeypatch):
    lines = []
    watcher = ForecastingLines(
        spec("device=cpu infer.concurrency=2 infer.requests=8 infer.output_len=50"), lines.append
    )
    for count, now in enumerate([100.0, 100.0, 104.0, 104.0, 108.0], start=1):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        watcher.answered(count)
    assert last_reached("\n".join(lines)) == Reached(5, 25, 6)


def names(scheduler, *words):
    jobs = checked_jobs(words, here=False, sweep=True, submitting=True)
    sent = submit_jobs(jobs, SubmitOptions(scheduler, dry_run=True), str, str)[0]
    if scheduler == "k8s":
        return [job["manifests"][0]["metadata"]["name"][:-9] for job in sent]
    return [job["script"].partition("--job-name=")[2].split()[0] for job in sent]


def test_a_name_is_true_of_its_job_and_tells_it_from_its_sweep():
    assert names("slurm", RECIPE) == ["harness-qwen3_30b_a3b_pretrain_8gpu_gb300_bf16"]
    assert names("slurm", RECIPE, "gpus=64", "precision=mxfp8") == ["harness-qwen3_30b_a3b-64gpu-gb300-fp8mx"]
    assert names("k8s", RECIPE, "gpus=8,64") == ["harness-qwen3-30b-a3b-gb30-8gpu", "harness-qwen3-30b-a3b-gb3-64gpu"]
    endings = [name.partition("fp32-")[2] for name in names("slurm", "device=cpu", "train.seq_len=8,16", "repeats=2")]
    assert endings == ["seq_len_8-r1", "seq_len_8-r2", "seq_len_16-r1", "seq_len_16-r2"]


def test_a_dependency_joins_the_users_own_and_is_for_slurm_alone():
    jobs = checked_jobs(["device=cpu", "cluster.options=['--dependency=singleton']"], here=False, submitting=True)
    (job,), _ = submit_jobs(jobs, SubmitOptions("slurm", dry_run=True, after=("4", "5")), str, str)
    assert "--dependency=afterany:4:5,singleton\n" in job["script"]
    for scheduler, after in (("k8s", "4"), ("slurm", "4\n#SBATCH")):
        with pytest.raises(InputError, match="Slurm"):
            SubmitOptions(scheduler, after=(after,))
