import json
import os
import shlex
import sys

import pytest

from harness.cli.main import main
from harness.estimate.throughput import project
from harness.results.store import Store
from tests.support.programs import ROOT, run
from tests.support.specs import spec

H100 = ["hardware=h100", "model=tiny"]
LARGE = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"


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
    found = directives(submit("--dry-run", LARGE, "cluster=ours", "--config-dir", str(tmp_path)))
    assert {"--nodes=64", "--segment=16", "--account=lab", "--time=2:00:00"} <= found
    assert sum(line.startswith("--time=") for line in found) == 1


def test_part_of_a_node_is_not_exclusive_and_gets_cpus(submit):
    found = directives(submit("--dry-run", *H100, "gpus=2", "cluster=torchrun"))
    assert {"--ntasks-per-node=1", "--cpus-per-task=16"} <= found and "--exclusive" not in found


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["model=llama31_8b", "gpus=1"], "119.7 GiB a rank"),
        (["gpus=12"], "Try gpus=8 or gpus=16"),
        (["gpus=48", "cluster.segment=4"], "Try cluster.segment=3"),
        (["cluster=nvl72", "cluster.request_segment=false"], "Set it to null"),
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
    assert ("--container-writable" in words) == (runtime == "pyxis")
    assert any(word.endswith(f"{ROOT}:{ROOT},{Store().root}:{Store().root},/my data:/data") for word in words)
    (result,) = Store().list().results
    assert result.status == "failed" and "status 9" in result.error and "no such image" in result.error
    assert not (tmp_path / "ran").exists()


def asked(job, option):
    return next((int(line.partition("=")[2]) for line in directives(job) if line.startswith(f"{option}=")), None)


@pytest.mark.parametrize(
    ("overrides", "segment"),
    [
        (LARGE, 16),
        ("recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_bf16", 2),
        ("hardware=gb200 model=tiny gpus=1152", 18),
        (f"{LARGE} gpus=1152", 16),  # 18 nodes would hold two expert groups and a quarter
        (f"{LARGE} cluster.segment=8", 8),
        (f"{LARGE} cluster.request_segment=false", None),
        ("hardware=gb300 model=tiny gpus=4", None),
        ("hardware=h100 model=tiny gpus=16", None),
    ],
)
def test_a_job_on_racks_asks_for_the_largest_segment_of_whole_expert_groups(submit, overrides, segment):
    assert asked(submit("--dry-run", *overrides.split()), "--segment") == segment


def test_the_time_limit_follows_the_projected_steps(submit):
    slowest = "recipe=qwen3_235b_a22b_pretrain_256gpu_h100_bf16"
    needed_min = 50 * project(spec(slowest)).step_time_s / 60
    assert needed_min > 60 and 20 + 1.5 * needed_min <= asked(submit("--dry-run", slowest), "--time") < 2.5 * needed_min
    assert asked(submit("--dry-run", slowest, "train.steps=500"), "--time") > 15 * needed_min
    assert asked(submit("--dry-run", slowest, "cluster.time_limit_min=7"), "--time") == 7
    for short in (H100, ["device=cpu"], ["--bench", "hardware=h100"], [*H100, "workload=inference", "gpus=1"]):
        assert asked(submit("--dry-run", *short), "--time") == 30
    assert asked(submit("--dry-run", *H100, "workload=goodput", "faults=[kill@2,kill@4]"), "--time") == 65


@pytest.mark.parametrize(
    ("refusal", "way_out"),
    [
        ("sbatch: unrecognized option '--segment=2'", "cluster.request_segment=false"),
        ("sbatch: error: Requested time limit is invalid (missing or exceeds some limit)", "cluster.time_limit_min"),
    ],
)
def test_a_default_that_slurm_refuses_has_a_way_out(submit, tmp_path, monkeypatch, refusal, way_out):
    (tmp_path / "sbatch").write_text(f"#!/bin/sh\necho {shlex.quote(refusal)} >&2; exit 1")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert way_out in submit("hardware=gb300", "model=tiny", "gpus=8", status=2)


def test_an_installed_package_and_nothing_beside_it_reaches_a_stock_image(submit, tmp_path, monkeypatch):
    site, store = tmp_path / "my 'env' $x/site-packages", tmp_path / "a $store"
    for name in ("harness", "torch"):
        (site / name).mkdir(parents=True)
        (site / name / "__init__.py").touch()
    seen = "import os, sys; print(__file__, os.environ['PYTHONPATH'], *sys.argv[1:], sep='|')"
    (site / "harness/__main__.py").write_text(seen)
    monkeypatch.setattr("harness.__file__", str(site / "harness/__init__.py"))
    monkeypatch.chdir(tmp_path)
    job = submit("--dry-run", *H100, "cluster.container=x", f"cluster.python={sys.executable}", f"store={store}")
    image = f'while [ "$1" != env ]; do shift; done; PYTHONPATH=/image "$@" >{shlex.quote(str(tmp_path))}/seen'
    script = f"srun() {{ {image}; exit; }}; scontrol() {{ :; }}; sinfo() {{ :; }}\n{job['script']}"
    run(["bash", "-c", script], env=os.environ | {"SLURM_JOB_ID": "7"})

    (carried,) = store.glob("*-7/package")
    assert (tmp_path / "seen").read_text() == f"{carried}/harness/__main__.py|{carried}:/image|submitted\n"
    assert [path.name for path in carried.iterdir()] == ["harness"]
