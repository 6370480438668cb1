import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.results.store import Store, read_result
from tests.support.programs import HARNESS, ROOT
from tests.support.slurm import private_slurm, wait_until

pytestmark = pytest.mark.slow
TWO_NODES = ["submit", "slurm", "device=cpu", "gpus=2", "cluster.gpus_per_node=1"]
SHORT = ["train.steps=3", "train.seq_len=16"]
ENDLESS = ["train.steps=1000000", "train.warmup=1", "train.seq_len=16"]


@pytest.fixture(scope="module")
def slurm():
    with private_slurm() as cluster:
        yield cluster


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


def started(slurm, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*slurm.prefix, *HARNESS, *arguments], text=True, cwd=ROOT, **pipes)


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


def test_a_running_job_is_watched_and_cancelling_it_keeps_what_was_measured(slurm):
    job = training(slurm)
    with (
        started(slurm, "logs", job["job_id"], "--follow") as following,
        started(slurm, "jobs", "--wait", "--json") as waiting,
    ):
        try:
            assert waiting.stderr.readline() == "waiting: 1 running\n"
            assert any("so far" in line for line in following.stdout)
            (seen,) = slurm.harness("jobs", "state=running")
            assert (seen["job_id"], seen["over"], seen["status"], seen["steps"]) == (job["job_id"], False, None, 10**6)
            assert seen["step"] > 1 and seen["tokens_per_s"] > 0 and seen["time_left_s"] > 0
            assert slurm.harness("cancel", job["id"])[0]["cancelled"]
        except BaseException:
            slurm.run("scancel", job["job_id"])  # or the two commands would wait for it
            raise
        assert "CANCELLED" in following.communicate()[0]
        (ended,) = json.loads(waiting.communicate()[0])
    assert (following.returncode, waiting.returncode) == (0, 0)
    assert (ended["state"], ended["over"], ended["status"]) == ("cancelled", True, "interrupted")
    result = stored(slurm, job)
    assert result.status == "interrupted" and "was cancelled" in result.error and len(result.metrics["losses"]) >= 3


def test_queued_jobs_are_named_chained_and_cancelled_and_outlast_an_outage(slurm, store, tmp_path):
    held = [*TWO_NODES, "label=[red]x", "cluster.options=['--hold']"]
    first, second = slurm.harness(*held, "-m", "seed=1,2")
    chain = (
        "import sys; from harness.api.jobs import checked_jobs; from harness.api.submitting import *;"
        "jobs = checked_jobs(['device=cpu'], here=False, submitting=True);"
        "submit_jobs(jobs, SubmitOptions('slurm', after=tuple(sys.argv[1:])), str, str)"
    )
    slurm.run(sys.executable, "-c", chain, first["job_id"], second["job_id"], "999999")  # Slurm has purged the last
    queue = slurm.run("squeue", "--noheader", "--sort=i", "--format=%j|%E").stdout.splitlines()
    assert [line.partition("|")[0][-7:] for line in queue[:2]] == ["-seed_1", "-seed_2"]
    assert f"afterany:{first['job_id']}(" in queue[2] and f"afterany:{second['job_id']}(" in queue[2]

    config = Path(slurm.run("printenv", "SLURM_CONF").stdout.strip()).read_text()
    (tmp_path / "down.conf").write_text(f"{config}SlurmctldPort=1\nMessageTimeout=1\n")
    down = slurm.run("env", f"SLURM_CONF={tmp_path}/down.conf", *HARNESS, "jobs", "--json")
    assert [(job["state"], job["over"]) for job in json.loads(down.stdout)] == [("unknown", None)] * 3
    assert "Unable to contact slurm controller" in down.stderr and not list(store.glob("*/result.json"))

    slurm.harness("cancel", second["job_id"])
    jobs = slurm.harness("jobs")
    assert [(job["state"], job["over"], job["status"]) for job in jobs] == [
        ("pending", False, None), ("cancelled", True, "interrupted"), ("pending", False, None),
    ]  # fmt: skip
    assert jobs[0]["reason"].startswith("JobHeld") and jobs[0]["step"] is None

    stranger = slurm.run("sbatch", "--parsable", "--hold", "--wrap=true").stdout.strip()
    (store / ".submitted" / first["id"]).write_text(stranger)  # as when the store was filled on another cluster
    assert "not cancelled" in slurm.run(*HARNESS, "cancel", "state=pending", status=1).stderr
    assert sorted(slurm.run("squeue", "--noheader", "--format=%i").stdout.split()) == sorted(
        [first["job_id"], stranger]
    )
    slurm.run("scancel", first["job_id"], stranger)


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


def test_a_node_without_nsys_fails_the_job_and_says_so(slurm):
    if shutil.which("nsys"):
        pytest.skip("nsys is installed")
    job = ["hardware=h100", "gpus=1", "profile.steps=2", "profile.tool=nsys"]
    result = stored(slurm, slurm.harness("submit", "slurm", *job))
    (seen,) = slurm.harness("jobs")
    assert (seen["state"], seen["status"], seen["error"]) == ("failed", "failed", result.error)
    assert "nsys is not on the job's PATH" in result.error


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
    assert [(seen["state"], seen["over"]) for seen in slurm.harness("jobs")] == [("pending", False)]
    slurm.run("scontrol", "update", f"JobId={job['job_id']}", "StartTime=now")
    result = stored(slurm, job)
    assert (result.status, result.metrics["restarts"], len(result.metrics["losses"])) == ("ok", 2, 400)
    assert result.metrics["steps_lost"] <= 3 and result.metrics["badput_s"]["queue"] > 0


def test_a_suite_is_submitted_watched_partly_cancelled_submitted_again_and_reported(slurm):
    def submit(*more):
        jobs = slurm.harness("submit", "slurm", "suite=smoke", "label=accept", "cluster.gpus_per_node=1", *SHORT, *more)
        return {job["config"]["suite_job"]: job for job in jobs}

    def verdicts(status):
        return {row["name"]: (row["verdict"], row["attempts"]) for row in slurm.harness("report", status=status)}

    sent = submit("cluster.options=[--hold]")
    assert list(sent) == ["system", "dense", "dense_fp8cs", "moe", "serving"]
    assert all(f"afterany:{sent['system']['job_id']}" in job["script"] for job in list(sent.values())[1:])
    assert submit() == {} and verdicts(3) == dict.fromkeys(sent, ("not_run", 1))

    slurm.run(*HARNESS, "cancel", sent["moe"]["id"], sent["serving"]["job_id"])
    slurm.run("scontrol", "release", ",".join(sent[name]["job_id"] for name in ("system", "dense", "dense_fp8cs")))
    watched = slurm.harness("jobs", "--wait", "label=accept")
    assert [job["state"] for job in watched] == ["completed"] * 3 + ["cancelled"] * 2
    ran = dict.fromkeys(sent, ("not_comparable", 1))
    assert verdicts(3) == ran | {"moe": ("not_run", 1), "serving": ("not_run", 1)}

    assert list(submit()) == ["moe", "serving"]
    slurm.run(*HARNESS, "jobs", "--wait", "suite=smoke")
    assert verdicts(0) == ran | {"moe": ("not_comparable", 2), "serving": ("not_comparable", 2)}
    hosts = read_result(Path(sent["dense"]["folder"], "result.json")).system["ranks"]
    assert submit() == {} and len(hosts) == 2
