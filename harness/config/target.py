"""Where a job runs: the device, the kind of GPU and the number of ranks, checked against what is really there."""

from collections.abc import Sequence
from typing import Any

from harness.config import machine
from harness.config.catalog import Catalog, Values
from harness.config.errors import InputError, suggestion
from harness.config.machine import Gpu, Launcher

DEVICES = ("auto", "cuda", "cpu")
CPU_RANK_BYTES = 300 << 20  # an interpreter with torch loaded


def resolve_target(values: Values, catalog: Catalog, here: bool) -> dict[str, Any]:
    """`device`, `hardware` and `gpus`. With `here` the job must be able to start on this machine."""
    device, hardware, ranks = values["device"] or "auto", values["hardware"], values["gpus"]
    if device not in DEVICES:
        raise InputError(f"device: unknown value {device!r}. {suggestion(device, DEVICES)}")
    names_gpu = hardware["name"] not in ("auto", "cpu")
    if device == "cpu" and names_gpu:
        raise InputError(f"device=cpu contradicts hardware={hardware['name']}. Add hardware=cpu for a CPU run.")
    if device == "cuda" and hardware["name"] == "cpu":
        raise InputError("device=cuda contradicts hardware=cpu. Try hardware=auto.")
    launcher = machine.find_launcher() if here else None
    if launcher:
        if ranks not in (None, launcher.world_size):
            raise InputError(f"gpus={ranks}, but the launcher started {launcher.world_size} ranks. Make them equal.")
        ranks = launcher.world_size

    if "cpu" in (device, hardware["name"]):
        return _on_cpu(ranks or 1, launcher, here)
    if names_gpu and not here:
        return {"device": "cuda", "hardware": hardware, "gpus": ranks or 1}

    found = machine.probe(values["env"])
    if not found.gpus:
        asking = {f"hardware={hardware['name']}": names_gpu, "device=cuda": device == "cuda"}
        if not values["smoke"]:
            asking[f"recipe={values['recipe']}"] = bool(values["recipe"])
            asking["backend=te"] = values["backend"]["name"] == "te"
        if asker := next((setting for setting, asks in asking.items() if asks), None):
            way_out = "Run it on a GPU node" if here else "Name the GPU to plan for, such as hardware=h100"
            if values["recipe"] and not values["smoke"]:
                way_out += ", or add smoke=true to try it on a tiny model"
            raise InputError(f"{asker} needs a GPU, but {found.why_no_gpu}. {way_out}.")
        return _on_cpu(ranks or 1, launcher, here)

    ranks = ranks or len(found.gpus)
    gpu = _local_gpu(found.gpus, ranks, launcher) if here else found.gpus[0]
    if not names_gpu:
        hardware = identify(gpu, catalog) | {k: v for k, v in hardware.items() if v is not None and k != "name"}
    elif gpu.name not in (hardware["device_names"] or ()):
        raise InputError(
            f"hardware={hardware['name']}, but the GPU here is {gpu.name}. Try hardware=auto; "
            f"or, if it is the same part, \"hardware.device_names=['{gpu.name}']\"."
        )
    return {"device": "cuda", "hardware": hardware | {"compute_capability": gpu.compute_capability}, "gpus": ranks}


def identify(gpu: Gpu, catalog: Catalog) -> Values:
    """The hardware file that lists this exact name. A near match would borrow another card's peak."""
    for name in catalog.options("hardware"):
        option = catalog.option("hardware", name)
        if gpu.name in (option["device_names"] or ()):
            return option
    return {"name": "unknown", "device_names": [gpu.name], "memory_gb": round(gpu.memory_bytes / 2**30, 1)}


def _on_cpu(ranks: int, launcher: Launcher | None, here: bool) -> dict[str, Any]:
    most = max(machine.host_memory_bytes() // CPU_RANK_BYTES, 1)
    if here and not launcher and ranks > most:
        raise InputError(
            f"gpus={ranks} with no GPU starts {ranks} processes of about {CPU_RANK_BYTES >> 20} MiB each before any "
            f"tensor, and this host has memory for {most}. Try gpus=2, or `harness rehearse` for the full size."
        )
    return {"device": "cpu", "hardware": {"name": "cpu"}, "gpus": ranks}


def _local_gpu(gpus: Sequence[Gpu], ranks: int, launcher: Launcher | None) -> Gpu:
    local_ranks = launcher.local_world_size if launcher else ranks
    if local_ranks > len(gpus) and not (launcher and launcher.owns_gpu(len(gpus))):
        raise InputError(
            f"gpus={ranks} puts {local_ranks} ranks on this node, but it has {len(gpus)} visible GPU(s). "
            f"Use at most {len(gpus)} a node; torchrun spans nodes."
        )
    names = sorted({gpu.name for gpu in gpus[:local_ranks]})
    if len(names) > 1:
        raise InputError(f"the job would mix {' and '.join(names)}. Choose one kind with CUDA_VISIBLE_DEVICES.")
    return gpus[0]
