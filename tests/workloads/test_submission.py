import json

import pytest

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.launch import slurm
from harness.launch.job_state import SchedulerError
from harness.results.store import Store
from harness.session.storing import begin_result, note_fault
from harness.session.submission import Submission, job_document, settle, settle_store, submit


@pytest.fixture(scope="module")
def spec():
    return compose_spec(["device=cpu", "gpus=2"])


@pytest.fixture
def job(spec, store, monkeypatch):
    monkeypatch.setattr(slurm, "submit", lambda *_: "7")
    submit(Store(), "run", job_document(spec), "")
    return Submission.open(store / "run")


def store_result(job, status, error=None):
    result = begin_result(job.spec, "run")
    result.status, result.error, result.metrics = status, error, {"losses": [1.0]}
    result.system = {"host": "n1"}
    job.folder.publish(result)


def test_the_time_limit_is_added_once_to_what_rank_0_stored(job):
    store_result(job, "interrupted", "stopped by SIGTERM.")
    job.folder.write("slurm.log", "error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***")
    settle(job, "7")
    settle(job, "7", "TIMEOUT")
    result = Store().find("run")
    assert (result.error.count("time limit"), result.metrics) == (1, {"losses": [1.0]})


def test_another_ranks_fault_is_the_reason_when_rank_0_was_killed(job):
    note_fault(job.folder.path, 1, [{"rank": 1, "status": "oom", "message": "CUDA out of memory."}], {1: 1})
    settle(job, "7")
    result = Store().find("run")
    assert result.status == "oom" and result.error.startswith("rank 1 ran out of memory")


def test_a_finished_run_is_never_replaced(job):
    store_result(job, "ok")
    settle(job, "7", "NODE_FAIL")
    job.folder.publish(begin_result(job.spec), replace=False)
    assert (Store().find("run").status, Store().find("run").metrics) == ("ok", {"losses": [1.0]})


@pytest.mark.parametrize(
    ("squeue", "sacct", "said"),
    [
        (None, None, None),
        ("7|RUNNING|None", None, None),
        ("", "7|NODE_FAIL", "A node of the Slurm job failed"),
        ("", None, "no longer queued or running"),
    ],
)
def test_a_reader_stores_a_result_only_for_a_job_that_slurm_says_is_over(job, monkeypatch, squeue, sacct, said):
    def answer(command, _):
        if (text := {"squeue": squeue, "sacct": sacct}[command[0]]) is None:
            raise SchedulerError("down")
        return text

    monkeypatch.setattr(slurm, "_ask", answer)
    settle_store(Store())
    assert [said in result.error for result in Store().list().results] == ([True] if said else [])


def test_a_setting_that_this_version_would_drop_is_refused(job):
    document = job_document(job.spec)
    document["config"]["train"]["from_a_later_version"] = 1
    job.folder.write("job.json", json.dumps(document))
    with pytest.raises(InputError, match="one version"):
        Submission.open(job.folder.path)
