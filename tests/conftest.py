import os
import subprocess

import pytest
from hypothesis import settings

from tests.support.programs import ROOT, TELEMETRY_OFF, nvml_header_folder, require_program

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side
os.environ |= TELEMETRY_OFF
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the suite is the same on a GPU node; scripts/gpu_check.py uses the GPU


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HARNESS_STORE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    """Stand-ins for libcuda and libnvidia-ml, built from C."""
    folder, compiler = tmp_path_factory.mktemp("driver"), require_program("gcc")
    for source, library in (("cuda_stand_in.c", "libcuda.so.1"), ("nvml_stand_in.c", "libnvidia-ml.so.1")):
        options = ["-shared", "-fPIC", f"-Wl,-soname,{library}", f"-I{nvml_header_folder()}"]
        subprocess.run([compiler, *options, ROOT / "tests/support" / source, "-o", folder / library], check=True)
    return folder


@pytest.fixture
def gpus(driver_folder, monkeypatch):
    """Call it with device names, and the driver probe finds those GPUs."""

    def install(*names, capability=90):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_folder))
        monkeypatch.setenv("STAND_IN_GPUS", ",".join(names))
        monkeypatch.setenv("STAND_IN_CAPABILITY", str(capability))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install
