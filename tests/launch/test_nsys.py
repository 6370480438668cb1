"""The generated scripts, run by bash and the real torchrun. nsys and the ranks are stand-ins that record their call."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.config.cluster import Cluster
from harness.config.errors import InputError
from harness.launch.kubernetes.manifests import manifests
from harness.launch.nsys import before_srun_task, check_wrapped, report_name, under_nsys
from harness.launch.sbatch import batch_script
from harness.launch.time_limit import time_limit_min
from harness.results.store import Store
from harness.session.submission import job_document
from tests.support.kubernetes import as_started, free_ports
from tests.support.programs import _private_network, run
from tests.support.specs import spec

PLAIN = "hardware=h100 model=tiny gpus=3 profile.steps=2"
NSYS = f"{PLAIN} profile.tool=nsys profile.ranks=[0,2]"
RANK = "${RANK:-$SLURM_PROCID}"
RECORDING_NSYS = f"""\
printf '%s\\n' "$@" >"$HARNESS_RUN_FOLDER/nsys-{RANK}"
shift; while [[ $1 = --* ]]; do shift; done
NSYS_PROFILING_SESSION_ID=1 exec "$@"
"""
RECORDING_PYTHON = f"""\
[ "$2" = harness ] || exec {shlex.quote(sys.executable)} "$@"
echo "$* $NSYS_PROFILING_SESSION_ID" >"$HARNESS_RUN_FOLDER/rank-{RANK}"
"""
# It skips srun's options and the container's, and starts each task.
SLURM = """\
scontrol() { echo 127.0.0.1; }; sinfo() { :; }
srun() {
  until [[ $1 = env || $1 = bash ]]; do shift; done
  for ((task = 0; task < TASKS; task++)); do SLURM_NODEID=0 SLURM_PROCID=$task "$@" || return; done
}
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, text):
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}")
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    write("nsys", RECORDING_NSYS)
    return write


def script_of(overrides, folder, **settings):
    return batch_script(spec(overrides), Cluster(**settings), job_document(spec(overrides)), folder)


def pod_of(overrides, folder, **settings):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_ports(1)[0]}
    cluster = Cluster(volume_path=str(folder.parent), env=meeting, **settings)
    return as_started(manifests(spec(overrides), cluster, job_document(spec(overrides)), folder)[0])


def check_calls(folder, python):
    assert {path.name: path.read_text() for path in folder.glob("rank-*")} == {
        "rank-0": "-m harness submitted 1\n",
        "rank-1": "-m harness submitted \n",
        "rank-2": "-m harness submitted 1\n",
    }
    for rank in (0, 2):
        words = (folder / f"nsys-{rank}").read_text().splitlines()
        output = f"--output={folder}/{report_name(rank)}".replace("%", "%%")
        assert words[0] == "profile" and words[-5:] == [output, python, "-m", "harness", "submitted"]
        assert {"--capture-range=cudaProfilerApi", "--capture-range-end=stop", "--cuda-graph-trace=node"} <= set(words)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"container": "image"},
        {"container": "image", "runtime": "apptainer"},
        pytest.param({"launcher": "torchrun"}, marks=pytest.mark.slow),
    ],
)
def test_slurm_wraps_the_profiled_ranks_alone(program, tmp_path, settings):
    python, folder = program("my $$ python", RECORDING_PYTHON), tmp_path / "100%p 'a' $(b)"
    script = script_of(NSYS, folder, python=python, **settings)
    env = os.environ | {"SLURM_JOB_ID": "7", "TASKS": "1" if "launcher" in settings else "3"}
    run([*_private_network(), "/bin/bash", "-c", SLURM + script, "job", folder], env=env, timeout=120)
    check_calls(folder, python)
    assert "--wait=0" in script


@pytest.mark.slow
def test_a_pod_wraps_the_profiled_ranks_alone(program, tmp_path):
    python, folder = program("my $$ python", RECORDING_PYTHON), tmp_path / "100%p $(b)" / "run-0123abcd"
    command, env = pod_of(NSYS, folder, python=python)
    run([*_private_network(), "/bin/bash", *command[1:]], env=os.environ | env, timeout=120)
    check_calls(folder, python)


@pytest.mark.parametrize("rank", [0, 1])
def test_no_shell_stands_between_a_task_and_its_signal_or_status(program, tmp_path, rank):
    python = program("python", "trap 'exit 75' TERM; echo $$; for _ in {1..200}; do sleep 0.05; done")
    env = os.environ | {"SLURM_PROCID": str(rank), "HARNESS_RUN_FOLDER": str(tmp_path)}
    with subprocess.Popen(
        [*shlex.split(before_srun_task(spec(NSYS))), python], env=env, stdout=subprocess.PIPE
    ) as task:
        assert int(task.stdout.readline()) == task.pid
        task.terminate()
    assert task.returncode == 75


@pytest.mark.slow
def test_an_image_without_nsys_fails_the_job_and_says_so(tmp_path):
    for name in ("bash", "mkdir", "mv"):
        (tmp_path / name).symlink_to(shutil.which(name))
    command, env = pod_of(f"{NSYS} gpus=1 profile.ranks=[0]", tmp_path / "store/run-0123abcd", python=sys.executable)
    prefix = [shutil.which(word) or word for word in _private_network()]
    run([*prefix, "/bin/bash", *command[1:]], 1, env=os.environ | env | {"PATH": str(tmp_path)}, timeout=120)
    (result,) = Store().list().results
    assert result.status == "failed" and "nsys is not on the job's PATH" in result.error


def test_only_a_profiled_rank_needs_nsys():
    inside = {"NSYS_PROFILING_SESSION_ID": "108360"}
    assert under_nsys(inside) and not under_nsys({"NSYS_VERSION": "2026.1"})
    for overrides, rank, environ in ((NSYS, 2, inside), (NSYS, 1, {}), (PLAIN, 0, {})):
        check_wrapped(spec(overrides), rank, environ)
    with pytest.raises(InputError, match="PATH"):
        check_wrapped(spec(NSYS), 2, {})


@pytest.mark.parametrize("name", ['a"b', "a&b", "a\nb"])
@pytest.mark.parametrize("write", [script_of, pod_of])
def test_a_folder_that_nsys_cannot_write_to_is_refused_only_with_nsys(write, name):
    assert "nsys profile" not in str(write(PLAIN, Path("/store", name, "run")))
    with pytest.raises(InputError, match="another store"):
        write(NSYS, Path("/store", name, "run"))


def test_nsys_gets_time_unless_the_limit_is_given():
    assert time_limit_min(spec(NSYS), Cluster()) == time_limit_min(spec(PLAIN), Cluster()) + 10
    assert time_limit_min(spec(NSYS), Cluster(time_limit_min=7)) == 7
