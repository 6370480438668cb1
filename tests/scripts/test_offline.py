"""The package away from its checkout and its usual environment. These download packages."""

import json
import os
import shutil
import site
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT, require_program, run

pytestmark = pytest.mark.slow
OURS_TO_CARRY = ("hydra", "omegaconf", "antlr4", "yaml", "_yaml", "pyyaml", "pynvml", "nvidia_ml_py", "rich", "charset")


def bare_python(tmp_path, without):
    """An environment with this one's packages, less those whose names start with any of `without`."""
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    packages = next((tmp_path / "bare").glob("lib/*/site-packages"))
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if not entry.name.lower().startswith(without) and "gpu_harness" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    return tmp_path / "bare/bin/python"


def test_the_gpu_check_needs_only_torch_and_the_folder_of_wheels(tmp_path):
    run(["scripts/make_wheels", tmp_path / "wheels"])
    assert sum(wheel.stat().st_size for wheel in (tmp_path / "wheels").iterdir()) < 5e6
    assert list((tmp_path / "wheels").glob("ijson-*.whl"))
    python = bare_python(tmp_path, without=(*OURS_TO_CARRY, "transformer_engine", "orjson", "ijson"))
    run([python, "-c", "import hydra"], status=1)
    options = ["--cpu", "--only", "default", "--wheels", tmp_path / "wheels", "--out", tmp_path / "out"]
    assert "1 passed" in run([python, ROOT / "scripts/gpu_check.py", *options], cwd=tmp_path).stdout


def test_installed_from_git_it_runs_anywhere(tmp_path):
    git, source = require_program("git"), tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests", "wheels"))
    for arguments in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        run([git, *arguments.split()], cwd=source)
    python = bare_python(tmp_path, without=())
    run([python, "-m", "pip", "install", "--no-deps", f"git+file://{source}"], cwd=tmp_path)  # pip builds the wheel
    shutil.rmtree(source)
    done = run([python.with_name("harness"), "run", "model=tiny_moe", "train.steps=2", "--json"], cwd=tmp_path)
    assert json.loads(done.stdout)["status"] == "ok"


def test_set_up_keeps_a_torch_that_is_already_there(tmp_path):
    environment = os.environ | {"HARNESS_VENV": str(tmp_path / "venv"), "HARNESS_PYTHON": sys.executable}
    environment.pop("HARNESS_TORCH", None)
    assert json.loads(run(["scripts/harness", "plan", "--json"], env=environment).stdout)["status"] == "ok"
    where = run([tmp_path / "venv/bin/python", "-c", "import torch; print(torch.__file__)"]).stdout
    assert str(tmp_path) not in where
