"""The driver, as torch's CUDA build sees it."""

import os
import sys

from harness.estimate.capacity import GIB
from harness.launch.null_gpu.build import driver_folder
from tests.support.on_null_gpu import environment, in_own_process
from tests.support.programs import HARNESS, run


def test_it_is_the_hardware_files_gpu_counts_launches_and_refuses_what_cuda_would():
    seen = in_own_process("driver_behaviour", "h100")
    assert seen["gpu"] == ["NVIDIA H100 80GB HBM3", 9, 0, int(79.2 * GIB)]
    assert (seen["sent"], seen["computed"], seen["launches"]) == ([3, 4], [0, 0], 2)
    assert "CUDA out of memory" in seen["too_much"] and seen["used"] == 0
    assert seen["nvml"] == "Missing"
    assert seen["joined"] is None
    assert "not permitted when stream is capturing" in seen["read_in_capture"]
    assert "unjoined work" in seen["unjoined"]


def test_without_a_compiler_it_says_what_to_install(tmp_path, store):
    env = os.environ | {"CC": "no-such-cc", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert "Install gcc" in run([*HARNESS, "rehearse"], status=2, env=env).stderr
    assert not store.exists()


def test_a_process_that_is_on_it_already_finds_the_same_driver():
    program = "from harness.launch.null_gpu.build import driver_folder; print(driver_folder())"
    assert run([sys.executable, "-c", program], env=environment("h100")).stdout.strip() == str(driver_folder())
