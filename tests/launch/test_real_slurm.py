import os
import signal
from pathlib import Path

import pytest

from harness.results.store import Store, read_result
from tests.support.programs import HARNESS
from tests.support.slurm import private_slurm, wait_until

pytestmark = pytest.mark.slow
TWO_NODES = ["submit", "slurm", "device=cpu", "gpus=2", "cluster.gpus_per_node=1"]
SHORT = ["train.steps=3", "train.seq_len=16"]
ENDLESS = ["train.steps=1000000", "train.warmup=1", "train.seq_len=16"]


@pytest.fixture(scope="module")
def slurm():
    with private_slurm() as started:
        yield started


def stored(slurm, job):
    """Read from the disk, so that it is the job and not `list` that must have left it."""
    slurm.drain()
    folder = Path(job["folder"])
    print((folder / "slurm.log").read_text())
    assert [path.parent for path in folder.parent.glob("*/result.json")] == [folder]
    result = read_result(folder / "result.json")
    assert (result.id, result.system["slurm_job_id"]) == (job["id"], job["job_id"])
    return result


def training(slurm):
    job = slurm.harness(*TWO_NODES, *ENDLESS)
    log = Path(job["folder"], "run.log")
    wait_until(lambda: log.exists() and "step 3/" in log.read_text(), "the job trains")
    return job


def test_one_task_a_gpu_runs_what_was_submitted_and_text_stays_text(slurm, tmp_path):
    text = f"a 'b' \"c\" $(touch {tmp_path}/ran) `id` $$ %j #\nnext"
    hostile = [f"store={tmp_path}/{text.replace('/', '_')}", f"label={text}", f"cluster.env.NCCL_NOTE={text}"]
    job = slurm.harness(*TWO_NODES, *SHORT, *hostile)
    result = stored(slurm, job)
    assert (result.status, result.config, len(result.system["ranks"])) == ("ok", job["config"], 2)
    assert result.config["label"] == result.system["environment"]["NCCL_NOTE"] == text
    assert not (tmp_path / "ran").exists()


def test_torchrun_on_each_node_runs_the_benchmark(slurm):
    result = stored(slurm, slurm.harness(*TWO_NODES, "--bench", "cluster=torchrun"))
    assert result.status == "ok" and [rank["host"] for rank in result.system["ranks"]] == ["n1", "n2"]
    assert result.metrics["between_nodes_gb_per_s"] > 0 and result.metrics["within_node_gb_per_s"] is None


def test_plain_srun_makes_one_job_of_its_tasks(slurm):
    slurm.run("srun", "--ntasks=2", "--nodes=1", *HARNESS, "run", *SHORT)
    (result,) = Store().list().results
    assert (result.status, result.config["gpus"]) == ("ok", 2)


def test_a_killed_rank_on_the_other_node_is_named(slurm):
    job = training(slurm)
    os.kill(slurm.rank_process(1), signal.SIGKILL)
    result = stored(slurm, job)
    assert result.status == "failed" and "rank 1 was killed by signal 9" in result.error


def test_scancel_keeps_what_was_measured(slurm):
    job = training(slurm)
    slurm.run("scancel", job["job_id"])
    result = stored(slurm, job)
    assert result.status == "interrupted" and "was cancelled" in result.error and len(result.metrics["losses"]) >= 3


@pytest.mark.parametrize(
    ("overrides", "why"),
    [
        (["device=cpu", "cluster.container=image.sqsh"], "--container-image"),
        (["device=cpu", "cluster.python=/no/python"], "/no/python: No such file"),
        (["hardware=gb300", "gpus=2", "cluster.gpus_per_node=1"], "hardware=gb300 needs a GPU"),
    ],
)
def test_a_job_that_cannot_start_says_why(slurm, overrides, why):
    result = stored(slurm, slurm.harness("submit", "slurm", *overrides))
    assert result.status == "failed" and why in result.error


def test_a_segment_that_the_user_chose_is_never_dropped(slurm):
    if "--segment" in slurm.run("sbatch", "--help").stdout:
        pytest.skip("this Slurm has --segment")
    job = ["hardware=gb300", "gpus=2", "cluster.gpus_per_node=1", "cluster.segment=2"]
    assert "cluster.request_segment=false" in slurm.run(*HARNESS, "submit", "slurm", *job, status=2).stderr


def test_jobs_cancelled_in_the_queue_get_results_when_the_store_is_read(slurm, store):
    comment = 'a "b" \\ $(c) #d'
    options = f"cluster.options=['--hold','--comment={comment}']"
    first, second = slurm.harness(*TWO_NODES, "-m", "seed=1,2", options)
    assert slurm.run("squeue", "--noheader", "--format=%k").stdout == f"{comment}\n" * 2
    slurm.run("scancel", second["job_id"])
    (result,) = wait_until(lambda: slurm.harness("list"), "Slurm answers in time")
    assert (result["id"], result["status"], result["config"]["seed"]) == (second["id"], "interrupted", 2)
    slurm.run("scancel", first["job_id"])

    before = set(store.iterdir())
    assert "invalid partition" in slurm.run(*HARNESS, *TWO_NODES, "cluster.partition=none", status=2).stderr
    assert set(store.iterdir()) == before


def test_a_goodput_job_outlives_a_kill_and_a_requeue_as_one_result(slurm):
    steps = ["train.steps=400", "train.seq_len=16", "checkpoint.every=50", "faults=[kill@3/rank1]"]
    job = slurm.harness(*TWO_NODES, *steps)
    log = Path(job["folder"], "slurm.log")
    wait_until(lambda: any(b'"saved"' in path.read_bytes() for path in log.parent.glob("events/*")), "it has saved")
    slurm.run("scontrol", "requeue", job["job_id"])
    wait_until(lambda: slurm.run("squeue", "--noheader", "--format=%T").stdout == "PENDING\n", "it is queued again")
    slurm.run("scontrol", "update", f"JobId={job['job_id']}", "StartTime=now")
    result = stored(slurm, job)
    assert (result.status, result.metrics["restarts"], len(result.metrics["losses"])) == ("ok", 2, 400)
    assert result.metrics["steps_lost"] <= 3 and result.metrics["badput_s"]["queue"] > 0
