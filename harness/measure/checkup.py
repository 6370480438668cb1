"""What this machine can run, and why not. torch is asked in a child process, so a broken one is a finding."""

import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config import machine
from harness.config.catalog import Catalog
from harness.config.compose import compose_jobs, compose_spec
from harness.config.errors import InputError
from harness.config.needs import NEEDS, find_libraries, te_load_advice
from harness.config.support import check_installed, installed_version
from harness.config.target import identify
from harness.estimate.memory import GIB
from harness.measure.nvml import open_gpu
from harness.metrics.readings import Missing
from harness.results.store import Store

_TIMEOUT_S = 300
_ASK_TORCH = """
import json, torch
gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in gpus]
print(json.dumps({"version": torch.__version__, "cuda": torch.version.cuda, "uuids": uuids}))
"""
_LOAD_MEGATRON = """
import sys
sys.path.append({package_folder!r})  # the harness may be run from a checkout that is not installed
from harness.backends.megatron import InputError, load_megatron
try:
    print(load_megatron({on_gpu}))
except InputError as error:
    sys.exit(str(error))
"""


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def check_machine(store: Store) -> list[Check]:
    found, catalog = machine.probe({}), Catalog()
    torch_check, uuids = _torch(has_gpu=bool(found.gpus))
    return [
        Check("python", True, platform.python_version()),
        torch_check,
        *_gpus(found, catalog),
        *_nvml(uuids),
        *_precisions(catalog),
        _transformer_engine(found),
        _megatron(on_gpu=bool(found.gpus), torch_works=torch_check.ok),
        *(_needs() if uuids else ()),
        _compiler(on_gpu=bool(found.gpus)),
        _hugging_face(),
        _store(store),
    ]


def _python(script: str) -> tuple[bool, str]:
    """Whether the script worked, and the last line of its output or of its error."""
    try:
        done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return False, f"it did not load within {_TIMEOUT_S} s"
    said = done.stderr if done.returncode else done.stdout
    return not done.returncode, (said.strip().splitlines() or ["it crashed while loading"])[-1]


def _torch(has_gpu: bool) -> tuple[Check, list[str]]:
    worked, said = _python(_ASK_TORCH)
    if not worked:
        return Check("torch", False, said), []
    torch: dict[str, Any] = json.loads(said)
    build = f"{torch['version']}, built for {'CUDA ' + torch['cuda'] if torch['cuda'] else 'the CPU only'}"
    if has_gpu and not torch["uuids"]:
        return Check("torch", False, f"{build}, cannot use the GPUs. Install a CUDA build that this driver takes."), []
    return Check("torch", True, build), torch["uuids"]


def _gpus(found: machine.Machine, catalog: Catalog) -> Iterator[Check]:
    if not found.gpus:
        yield Check("GPU", False, f"{found.why_no_gpu}; runs use the CPU, as smoke tests")
    for gpu, count in Counter(found.gpus).items():
        size = f"{gpu.memory_bytes / GIB:.1f} GiB, compute capability {gpu.compute_capability}"
        yield Check("GPU", True, f"{count} x {gpu.name}, {size}")
        name = identify(gpu, catalog)["name"]
        yield Check("MFU", name != "unknown", f"hardware={name}" + ": no file gives its peaks" * (name == "unknown"))


def _nvml(uuids: list[str]) -> Iterator[Check]:
    if not uuids:
        yield Check("power", False, "there is no usable GPU to read")
    for index, uuid in enumerate(uuids):
        gpu = open_gpu(uuid)
        watts = gpu if isinstance(gpu, Missing) else gpu.averaged_power_w()
        if isinstance(watts, Missing):
            yield Check(f"power, GPU {index}", False, watts.reason)
        else:
            method = "sampled power" if isinstance(gpu.energy_j(), Missing) else "the energy counter"
            yield Check(f"power, GPU {index}", True, f"{watts:.0f} W now; energy comes from {method}")


def _precisions(catalog: Catalog) -> Iterator[Check]:
    names = [name for name in catalog.options("precision") if catalog.option("precision", name)["name"] == name]
    jobs = compose_jobs(["model=tiny", f"precision={','.join(names)}"], here=False, sweep=True)
    for name, job in zip(names, jobs, strict=True):
        where = f"{'emulated ' if job.config['precision']['emulate'] else ''}on {job.config['device']}"
        yield Check(f"precision={name}", job.spec is not None, job.refusal or where)


def _refusal(backend: str) -> str | None:
    try:
        check_installed(compose_spec(["model=tiny", f"backend={backend}"]))
    except InputError as error:
        return str(error)
    return None


def _transformer_engine(found: machine.Machine) -> Check:
    if not found.gpus:
        return Check("backend=te", False, "it needs a GPU, and this machine has none that it can use")
    if refusal := _refusal("te"):
        return Check("backend=te", False, refusal)
    worked, said = _python(
        "import transformer_engine.pytorch as te, transformer_engine; print(transformer_engine.__version__)"
    )
    advice = te_load_advice(said)
    return Check("backend=te", worked, f"{said}. {advice}" if advice else said)


def _megatron(on_gpu: bool, torch_works: bool) -> Check:
    if refusal := _refusal("megatron") or (None if torch_works else "it needs a torch that works"):
        return Check("backend=megatron", False, refusal)
    worked, said = _python(_LOAD_MEGATRON.format(package_folder=str(Path(__file__).parents[2]), on_gpu=on_gpu))
    if not worked:
        return Check("backend=megatron", False, said.removesuffix(" See `harness doctor`."))
    layers = "with Transformer Engine" if said == "True" else "on its own slower layers: no FP8, FP4, CP or FSDP"
    return Check("backend=megatron", True, f"megatron-core {installed_version('megatron-core')}, {layers}")


def _needs() -> Iterator[Check]:
    libraries = find_libraries(NEEDS.values(), os.environ)
    for need in NEEDS.values():
        if (found := libraries.get(need.library)) is None:
            yield Check(need.feature, False, f"{need.title} took too long to load")
        elif refusal := need.unmet(found):
            yield Check(need.feature, False, refusal.replace(need.feature, "it", 1))
        else:
            yield Check(need.feature, True, f"{need.title}: {found.version or 'it loads'}")


def _compiler(on_gpu: bool) -> Check:
    variable, default = ("CC", "gcc") if on_gpu else ("CXX", "g++")
    wanted = os.environ.get(variable, default)
    if not (path := shutil.which(wanted)):
        return Check("train.compile", False, f"{wanted} is not on PATH. Install it, or write train.compile=false.")
    if on_gpu and not importlib.util.find_spec("triton"):
        return Check("train.compile", False, "triton is not installed. Install it, or write train.compile=false.")
    return Check("train.compile", True, path)


def _hugging_face() -> Check:
    absent = [name for name in ("huggingface_hub", "safetensors", "tokenizers") if not importlib.util.find_spec(name)]
    detail = f"needs {', '.join(absent)}: install the hf extra" if absent else "the hf extra is installed"
    return Check("model=hf, data.path", not absent, detail)


def _store(store: Store) -> Check:
    nearest = next(folder for folder in (store.root, *store.root.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Check("store", False, f"{nearest} is not a writable folder")
    return Check("store", True, f"{store.root}, {shutil.disk_usage(nearest).free / GIB:.1f} GiB free")
