import json
import os
import shlex
import sys

import pytest

from harness.cli.main import main
from harness.results.store import Store
from tests.support.programs import ROOT, run

H100 = ["hardware=h100", "model=tiny"]


@pytest.fixture
def submit(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(*words, status=0):
        assert main(["submit", "slurm", "--json", *words]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if out else err

    return call


def directives(job):
    return {line.removeprefix("#SBATCH ") for line in job["script"].splitlines() if line.startswith("#SBATCH ")}


def test_the_hardware_and_not_the_login_node_sets_the_defaults(submit, gpus, store):
    gpus("NVIDIA A100-SXM4-80GB", capability=80)
    assert "name the GPU" in submit("--dry-run", status=2)
    job = submit("--dry-run", "hardware=gb300")
    assert (job["config"]["device"], job["config"]["gpus"], job["config"]["precision"]["name"]) == ("cuda", 4, "bf16")
    assert {"--nodes=1", "--gpus-per-node=4", "--ntasks-per-node=4", "--exclusive"} <= directives(job)
    assert "cluster" not in job["config"] and not store.exists()


def test_a_recipe_on_racks_from_the_users_own_cluster_file(submit, tmp_path):
    (tmp_path / "cluster").mkdir()
    (tmp_path / "cluster/ours.yaml").write_text("defaults: [nvl72]\naccount: lab\noptions: [--time=2:00:00]")
    recipe = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"
    found = directives(submit("--dry-run", recipe, "cluster=ours", "--config-dir", str(tmp_path)))
    assert {"--nodes=64", "--segment=16", "--account=lab", "--time=2:00:00"} <= found and "--time=30" not in found


def test_part_of_a_node_is_not_exclusive_and_gets_cpus(submit):
    found = directives(submit("--dry-run", *H100, "gpus=2", "cluster=torchrun"))
    assert {"--ntasks-per-node=1", "--cpus-per-task=16"} <= found and "--exclusive" not in found


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["model=llama31_8b", "gpus=1"], "119.7 GiB a rank"),
        (["gpus=12"], "Try gpus=8 or gpus=16"),
        (["gpus=48", "cluster.segment=4"], "Try cluster.segment=3"),
        (["hardware=l40s", "gpus=2"], "Set cluster.gpus_per_node"),
        (["cluster.account=a\ntouch x"], "line break"),
        (["cluster.env.HF_TOKEN=x"], "Export secrets"),
        (["cluster.env.A=1", "env.A=2"], "would be replaced"),
        (["cluster.container=x", "store=/a,b"], "cannot be mounted"),
        (["cluster.launcher=mpirun"], "unknown value"),
        (["--bench"], "runs no model"),
    ],
)
def test_refusals(submit, overrides, said):
    assert said in submit("--dry-run", *H100, *overrides, status=2)


def test_a_container_is_given_the_checkpoint_folders_that_no_mount_covers(submit):
    folders = ["checkpoint.dir=/shared/my saves", "checkpoint.local_dir=/fast/saves", "checkpoint.resume=/old/run"]
    job = submit("--dry-run", *H100, "workload=goodput", *folders, "cluster.container=x", "cluster.mounts=['/a:/fast']")
    assert ",/shared/my saves:/shared/my saves,/old/run:/old/run,/a:/fast" in job["script"]
    assert "srun mkdir -p '/shared/my saves' &&" in job["script"]


def test_a_sweep_is_one_job_a_point_and_repeat_less_those_refused(submit):
    jobs = submit("--dry-run", "-m", *H100, "gpus=8,12,16", "repeats=2", status=2)
    assert [job["config"]["gpus"] for job in jobs] == [8, 8, 16, 16]
    assert len({job["script"] for job in jobs}) == 4


def test_without_sbatch_only_submitting_fails_and_torch_is_never_loaded(store):
    calls = [["submit", "slurm", *H100, *more] for more in (["--dry-run"], [])]
    script = f"import sys; from harness.cli.main import main; print([main(c) for c in {calls}], 'torch' in sys.modules)"
    done = run([sys.executable, "-c", script], env=os.environ | {"PATH": "/nowhere"})
    assert done.stdout.endswith("[0, 2] False\n") and "sbatch is not on PATH" in done.stderr and not store.exists()


@pytest.mark.parametrize("runtime", ["pyxis", "apptainer"])
def test_values_reach_srun_as_text_and_its_failure_is_stored(submit, tmp_path, runtime):
    text = f"a 'b' $(touch {tmp_path}/ran) \"c\"\nd"
    settings = [f"cluster.runtime={runtime}", f"cluster.container={text}", f"cluster.env.NOTE={text}"]
    job = submit("--dry-run", *H100, *settings, "cluster.mounts=['/my data:/data']")
    record = f"printf '%s\\0' \"$@\" >{shlex.quote(str(tmp_path))}/words"
    stand_ins = (
        f"srun() {{ {record}; echo 'error: no such image'; return 9; }}; scontrol() {{ echo n1; }}; sinfo() {{ :; }}"
    )
    run(["bash", "-c", f"{stand_ins}\n{job['script']}"], status=9, env=os.environ | {"SLURM_JOB_ID": "7"})

    words = (tmp_path / "words").read_text().split("\0")
    assert {f"NOTE={text}", "MASTER_ADDR=n1", f"--container-image={text}" if runtime == "pyxis" else text} <= set(words)
    assert any(word.endswith(f"{ROOT}:{ROOT},{Store().root}:{Store().root},/my data:/data") for word in words)
    (result,) = Store().list().results
    assert result.status == "failed" and "status 9" in result.error and "no such image" in result.error
    assert not (tmp_path / "ran").exists()
