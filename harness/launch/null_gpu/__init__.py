"""The null GPU: a CUDA driver on which no kernel runs, so that the real libraries' host code runs without a GPU.

driver/ holds its C sources. A process is on it when it starts with the environment made here.
"""

import os
from typing import NamedTuple

from harness.config.errors import InputError
from harness.config.spec import HardwareSpec
from harness.estimate.capacity import usable_gpu_bytes
from harness.launch.null_gpu.build import DRIVER, RUNTIME, cache_folder, cuda_libraries, cute_runtimes, driver_folder

SET_ASIDE = "NULL_GPU_SET_ASIDE_BYTES"
# A real driver that is loaded all the same finds no GPU of this name, and so offers none.
_NO_REAL_GPU = "GPU-00000000-0000-0000-0000-000000000000"


class _Chip(NamedTuple):
    multiprocessors: int  # they only size grids and small workspaces, so one count stands for a whole generation
    shared_kib: int  # of one multiprocessor, from the CUDA programming guide's table of compute capabilities


_CHIPS = {
    8.0: _Chip(108, 164),
    8.6: _Chip(142, 100),
    9.0: _Chip(132, 228),
    10.0: _Chip(148, 228),
    12.0: _Chip(188, 100),
}


def null_gpu_environment(hardware: HardwareSpec, gpus: int = 1, set_aside_bytes: int = 0) -> dict[str, str]:
    """The variables to add to a process's own. `set_aside_bytes` of each GPU's memory count as taken."""
    capability, memory_bytes = hardware.compute_capability, usable_gpu_bytes(hardware)
    if capability is None or memory_bytes is None or capability < min(_CHIPS):
        raise InputError(
            f"a rehearsal needs hardware.memory_gb, and a hardware.compute_capability of {min(_CHIPS)} or more, "
            f"which {hardware.name} lacks."
        )
    chip, folder = _CHIPS[max(known for known in _CHIPS if known <= capability)], driver_folder()
    searched = dict.fromkeys([folder, *(library.parent for library in cuda_libraries().values())])
    return {
        "LD_PRELOAD": f"{folder / DRIVER} {folder / RUNTIME} {os.environ.get('LD_PRELOAD', '')}".strip(),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, [*searched, os.environ.get("LD_LIBRARY_PATH")]))),
        "TRITON_LIBCUDA_PATH": str(folder),
        "CUTE_DSL_LIBS": os.pathsep.join(map(str, [folder / DRIVER, *cute_runtimes()])),  # the first one wins
        "CUDA_VISIBLE_DEVICES": _NO_REAL_GPU,
        # These caches keep autotuning's choices, which mean nothing here and must never reach a real run.
        "TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "inductor"),
        "TRITON_CACHE_DIR": str(cache_folder() / "triton"),
        "CUTE_DSL_CACHE_DIR": str(cache_folder() / "cute"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a pool of workers can hang at exit
        "UB_SKIPMC": "1",  # it has no multicast for tensor-parallel overlap
        "NULL_GPU_NAME": hardware.device_names[0] if hardware.device_names else hardware.name,
        "NULL_GPU_COUNT": str(gpus),
        "NULL_GPU_CAPABILITY": str(round(10 * capability)),
        "NULL_GPU_MULTIPROCESSORS": str(chip.multiprocessors),
        "NULL_GPU_SHARED_BYTES": str(chip.shared_kib * 1024),
        "NULL_GPU_MEMORY_BYTES": str(memory_bytes),
        SET_ASIDE: str(min(set_aside_bytes, memory_bytes)),
    }
