"""What this process finds around it, learnt without torch: GPUs, memory and the launcher."""

import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.config.errors import InputError

PROBE_TIMEOUT_S = 120
_PER_TASK_BINDING = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND")


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int
    compute_capability: float
    null: bool = False
    uuid: str | None = None


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Gpu, ...]
    why_no_gpu: str = ""


@dataclass(frozen=True)
class Launcher:
    """This process's place in a job that torchrun or srun started."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    name: str = "torchrun"
    may_own_gpu: bool = False  # srun can show each task its own GPU and no other

    def owns_gpu(self, visible: int) -> bool:
        return self.may_own_gpu and visible == 1


def probe(env: Mapping[str, str]) -> Machine:
    """The GPUs that a rank would see with `env` added to its environment."""
    return _probe(tuple(sorted({**os.environ, **env}.items())))


@functools.cache
def _probe(environment: tuple[tuple[str, str], ...]) -> Machine:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("cuda_probe.py"))]
    try:
        done = subprocess.run(command, env=dict(environment), capture_output=True, timeout=PROBE_TIMEOUT_S, check=True)
        found = json.loads(done.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        return Machine((), f"the NVIDIA driver did not answer within {PROBE_TIMEOUT_S} s")
    except subprocess.CalledProcessError as error:
        return Machine((), f"asking the NVIDIA driver crashed with status {error.returncode}")
    return Machine(tuple(Gpu(**gpu) for gpu in found["gpus"]), "" if found["gpus"] else found["problem"])


def has_null_gpu(env: Mapping[str, str]) -> bool:
    return any(gpu.null for gpu in probe(env).gpus)


def host_memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def find_launcher() -> Launcher | None:
    env = os.environ
    tasks = env.get("SLURM_STEP_NUM_TASKS", "1")
    # Pyxis and wrapper scripts copy Slurm's numbers into torchrun's variables, and those are still srun's tasks.
    if tasks != "1" and env.get("WORLD_SIZE", tasks) == tasks and "TORCHELASTIC_RUN_ID" not in env:
        return _srun_task(env)
    if "LOCAL_RANK" in env and "WORLD_SIZE" in env:
        try:
            local_rank = int(env["LOCAL_RANK"])
            local_size = int(env.get("LOCAL_WORLD_SIZE", local_rank + 1))
            return Launcher(int(env["RANK"]), int(env["WORLD_SIZE"]), local_rank, local_size)
        except (KeyError, ValueError):
            raise InputError("RANK, LOCAL_RANK and WORLD_SIZE must all be whole numbers, or all be unset.") from None
    return None


def _srun_task(env: Mapping[str, str]) -> Launcher:
    try:
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])  # such as 8(x3),4
        tasks_by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
        rank, size, local_rank = (int(env[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "LOCALID"))
        local_size = tasks_by_node[int(env["SLURM_NODEID"])]
    except (LookupError, ValueError):
        raise InputError(
            f"srun started {env['SLURM_STEP_NUM_TASKS']} tasks, but SLURM_PROCID, SLURM_LOCALID, SLURM_NODEID or "
            "SLURM_STEP_TASKS_PER_NODE did not reach this one. Let the container keep Slurm's variables."
        ) from None
    one_for_all = env.get("SLURM_GPUS_ON_NODE") == "1" and not any(name in env for name in _PER_TASK_BINDING)
    return Launcher(rank, size, local_rank, local_size, "srun", may_own_gpu=not one_for_all)
