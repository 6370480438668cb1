"""The host and software that a run used. It loads no torch, so even a run that died at once can record them."""

import contextlib
import os
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from harness.config.secrets import Secrets
from harness.measure.revision import describe_revision

_LIBRARIES = ("torch", "triton", "transformer-engine", "megatron-core", "nvidia-ml-py", "hydra-core")
_TUNING_PREFIXES = ("NCCL_", "CUDA_", "CUBLAS", "CUDNN_", "TORCH_", "TORCHINDUCTOR_", "PYTORCH_", "NVTE_", "OMP_")


def cpu_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def library_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def tuning_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Variables that can change speed, whoever set them."""
    secrets, names = Secrets(), sorted(name for name in environment if name.startswith(_TUNING_PREFIXES))
    return {name: environment[name] for name in names if not secrets.are_in(environment[name], name)}


def describe_host() -> dict[str, Any]:
    return {
        "ranks": [],
        "driver": None,
        "cuda": None,
        "nccl": None,
        "cudnn": None,
        "libraries": {name: library_version(name) for name in _LIBRARIES},
        "container": _container(),
        "python": platform.python_version(),
        "os": f"{platform.system()} {platform.release()}",
        "cpu": cpu_name(),
        "host": platform.node(),
        "slurm_job_id": os.environ.get("SLURM_JOB_ID"),
        **describe_revision(),
    }


def _container() -> str | None:
    env = os.environ
    if version := env.get("NVIDIA_PYTORCH_VERSION"):
        return f"{env.get('NVIDIA_PRODUCT_NAME', 'NVIDIA')} (PyTorch image {version})"
    return env.get("APPTAINER_CONTAINER") or env.get("SINGULARITY_CONTAINER")
