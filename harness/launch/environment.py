"""The environment of each rank that this process must start."""

import os
import re
import sys
from pathlib import Path

import harness
from harness.config.cluster import Cluster
from harness.config.errors import InputError
from harness.config.machine import Launcher, probe
from harness.config.megatron import derived_environment
from harness.config.spec import Spec

RUN_FOLDER = "HARNESS_RUN_FOLDER"  # not an argument, because torchrun rewrites the `$` in those
RENDEZVOUS_FILE = "HARNESS_RENDEZVOUS_FILE"
FIRST_PORT, PORTS = 20000, 10000  # below the range that Linux hands out by itself
CPU_DEFAULTS = {
    "GOMP_SPINCOUNT": "10000",  # by default threads spin so long that a busy host is 20 times slower
    # glibc would hand freed tensors back to the kernel in some steps, and fault their pages in again in the next.
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),  # where its own would end up, which the line above freezes at 128 KiB
}


def checkout() -> Path | None:
    """The folder that holds this copy of the package, unless it is an installed one."""
    root = Path(harness.__file__).resolve().parents[1]
    return None if root.name in ("site-packages", "dist-packages") else root


def rank_environments(spec: Spec, launcher: Launcher | None, scratch: Path) -> dict[int, dict[str, str]]:
    """Under a launcher that is this process's own rank; otherwise it is all of them."""
    if launcher:
        asked = _inherited(spec) | dict(spec.env)
        return {launcher.rank: _as_under_torchrun(spec, launcher, asked) if launcher.name == "srun" else asked}
    shared = node_environment(spec, spec.gpus, scratch)
    shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(spec.gpus))
    return {rank: shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) for rank in range(spec.gpus)}


def node_environment(spec: Spec, local_ranks: int, scratch: Path) -> dict[str, str]:
    """What the ranks that this process starts have in common."""
    defaults = {"OMP_NUM_THREADS": _threads(spec, local_ranks)} if local_ranks > 1 else {}
    if local_ranks == spec.gpus:  # they meet through a file, so no port can clash with another job's
        defaults["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        return defaults | _inherited(spec) | dict(spec.env) | {RENDEZVOUS_FILE: str(scratch / "rendezvous")}
    return defaults | _inherited(spec) | dict(spec.env)


def cluster_variables(spec: Spec, cluster: Cluster) -> dict[str, str]:
    """`cluster.env` as text, for a submitted job."""
    variables = {name: str(value).lower() if type(value) is bool else str(value) for name, value in cluster.env.items()}
    for name, value in (derived_environment(spec) | dict(spec.env)).items():
        if variables.get(name, value) != value:
            raise InputError(
                f"cluster.env.{name} would be replaced by the job's own {value!r}. Set env.{name} instead."
            )
    return variables


def _inherited(spec: Spec) -> dict[str, str]:
    inherited = dict(os.environ)
    # The rank must import this very copy of the package, even when it is found only through the working directory.
    if root := checkout():
        inherited["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), inherited.get("PYTHONPATH")]))
    if spec.precision.dtype == "float32":
        inherited["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = "0"  # NVIDIA's containers set it, and fp32 would run as TF32
    inherited |= derived_environment(spec)
    return CPU_DEFAULTS | inherited if spec.device == "cpu" else inherited


def _threads(spec: Spec, local_ranks: int) -> str:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return str(max(cores // local_ranks, 1) if spec.device == "cpu" else 1)


def _as_under_torchrun(spec: Spec, task: Launcher, env: dict[str, str]) -> dict[str, str]:
    """An srun task's environment, with the variables that torchrun would have set."""
    step = int(env.get("SLURM_JOB_ID", 0)) * 10 + int(env.get("SLURM_STEP_ID", 0))
    defaults = {"MASTER_PORT": str(FIRST_PORT + step % PORTS), "OMP_NUM_THREADS": _threads(spec, task.local_world_size)}
    if task.local_world_size == task.world_size:
        defaults |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    elif "MASTER_ADDR" not in env:
        defaults["MASTER_ADDR"] = first_host(env.get("SLURM_STEP_NODELIST", ""))
    alone = spec.device == "cuda" and task.owns_gpu(len(probe(spec.env).gpus))
    place = {
        "RANK": task.rank,
        "WORLD_SIZE": task.world_size,
        "LOCAL_RANK": 0 if alone else task.local_rank,  # ranks take it as the index of their GPU
        "LOCAL_WORLD_SIZE": task.local_world_size,
    }
    return defaults | env | {name: str(number) for name, number in place.items()}


def first_host(hosts: str) -> str:
    """Of a Slurm host list, such as `rack[1-2]n[03,07-09],spare`. A container has no scontrol to ask."""
    if not hosts:
        raise InputError("SLURM_STEP_NODELIST is not set. Export MASTER_ADDR, the address of the first node.")
    return re.sub(r"\[(\d+)[^]]*]", r"\1", hosts).partition(",")[0]
