"""The `cluster` section: where and how a job is submitted. Like `store`, it is no part of the Spec."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.config.errors import InputError
from harness.config.megatron import hybridep_domain_ranks
from harness.config.secrets import refuse_secrets
from harness.config.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Cluster:
    account: str | None = None
    partition: str | None = None
    time_limit_min: int | None = None  # default: from the projected steps
    gpus_per_node: int | None = None  # default: the hardware's
    request_gpus: bool = True  # false where nodes come whole and Slurm does not count their GPUs
    exclusive: bool | None = None  # default: when the job takes every GPU of its nodes
    cpus_per_gpu: int | None = None
    launcher: Literal["srun", "torchrun"] = "srun"
    cpu_bind: str = "numa"  # or `none`, or any value of srun's --cpu-bind
    segment: int | None = None  # nodes that must share an NVL72 rack; default: as many as can
    request_segment: bool = True  # false where Slurm has no block topology
    container: str | None = None
    runtime: Literal["pyxis", "apptainer"] = "pyxis"
    mounts: tuple[str, ...] = ()
    python: str | None = None  # default: this interpreter, or `python` in a container
    options: tuple[str, ...] = ()  # more sbatch options, such as --qos=high
    env: Mapping[str, Any] = field(default_factory=dict)

    k8s_preset: str | None = None  # for a recipe: the `cluster=` to take on Kubernetes when none is named
    kind: Literal["jobset", "job"] = "jobset"
    context: str | None = None  # this and the next default to kubectl's
    namespace: str | None = None
    queue: str | None = None  # a Kueue LocalQueue
    service_account: str | None = None
    volume_claim: str = "harness"  # for results and checkpoints
    volume_path: str = "/mnt/harness"
    claims: tuple[str, ...] = ()  # more of them, as CLAIM:/PATH
    local_volume: str | None = None  # a folder on each node for checkpoint.local_dir; default: an emptyDir
    shared_memory_gib: int | None = None
    memory_gib: int | None = None
    gpu_resource: str = "nvidia.com/gpu"
    node_selector: tuple[str, ...] = ()  # this and the next two as KEY=VALUE
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    tolerations: tuple[str, ...] = ()  # KEY[=VALUE][:EFFECT]
    secrets: tuple[str, ...] = ()  # Secrets whose keys become variables
    pull_secrets: tuple[str, ...] = ()
    host_network: bool = False
    tcpxo_plugin: str | None = None  # the two images of GPUDirect-TCPXO
    tcpxo_daemon: str | None = None
    compute_domain: bool | None = None  # NVLink between pods; default: when the job spans nodes of a rack
    rdma_device_class: str | None = None  # a DeviceClass, of which each pod claims devices
    rdma_devices: int | None = None  # default: all of its node's


_ONLY_FOR = {
    "slurm": (
        "account", "partition", "request_gpus", "exclusive", "launcher", "segment", "runtime", "mounts", "options",
        "request_segment",
    ),
    "k8s": (
        "kind", "context", "namespace", "queue", "service_account", "volume_claim", "volume_path", "claims",
        "local_volume", "shared_memory_gib", "memory_gib", "gpu_resource", "node_selector", "labels", "annotations",
        "tolerations", "secrets", "pull_secrets", "host_network", "tcpxo_plugin", "tcpxo_daemon", "k8s_preset",
        "compute_domain", "rdma_device_class", "rdma_devices",
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Allocation:
    nodes: int
    ranks_per_node: int
    exclusive: bool
    segment: int | None


def aim_at_cluster(values: dict[str, Any]) -> dict[str, Any]:
    """Settle the device and the GPU count from what was asked, so that nothing is learnt from the login node."""
    hardware = values["hardware"]
    if "cpu" in (values["device"], hardware["name"]):
        return values
    if hardware["name"] in (None, "auto"):
        raise InputError(
            "name the GPU of the compute nodes, such as hardware=h100, or a recipe. For a CPU job write device=cpu."
        )
    device = "cuda" if values["device"] in (None, "auto") else values["device"]
    whole_node = values["cluster"]["gpus_per_node"] or hardware["gpus_per_node"]
    return values | {"device": device, "gpus": whole_node if values["gpus"] is None else values["gpus"]}


def allocate(spec: Spec, cluster: Cluster) -> Allocation:
    on_gpu = spec.device == "cuda"
    capacity = cluster.gpus_per_node or (spec.hardware.gpus_per_node if on_gpu else spec.gpus)
    if capacity is None and spec.gpus > 1:
        raise InputError(f"hardware={spec.hardware.name} comes in nodes of many sizes. Set cluster.gpus_per_node.")
    per_node = min(capacity or 1, spec.gpus)
    nodes, left = divmod(spec.gpus, per_node)
    if left:
        raise InputError(
            f"gpus={spec.gpus} does not fill nodes of {per_node}. "
            f"Try gpus={nodes * per_node} or gpus={(nodes + 1) * per_node}, or set cluster.gpus_per_node."
        )
    segment = min(cluster.segment, nodes) if cluster.segment else _default_segment(spec, nodes, per_node)
    if segment and nodes % segment:
        fitting = max(size for size in range(1, segment) if nodes % size == 0)
        raise InputError(f"cluster.segment={segment} must divide the {nodes} nodes. Try cluster.segment={fitting}.")
    exclusive = (on_gpu and per_node == capacity) if cluster.exclusive is None else cluster.exclusive
    return Allocation(nodes, per_node, exclusive, segment if cluster.request_segment else None)


def rack_nodes(spec: Spec) -> int:
    """How many nodes NVLink joins."""
    domain, per_node = spec.hardware.nvlink_domain, spec.hardware.gpus_per_node
    return max(domain // per_node, 1) if spec.device == "cuda" and domain and per_node else 1


def _default_segment(spec: Spec, nodes: int, per_node: int) -> int | None:
    """Megatron-Bridge's choice, the largest that divides the job, unless that would cut an expert group in two."""
    if min(nodes, rack_nodes(spec)) == 1:
        return None
    sizes = [size for size in range(1, rack_nodes(spec) + 1) if nodes % size == 0]
    together = hybridep_domain_ranks(spec) or spec.parallel.ep * spec.parallel.etp
    return max([size for size in sizes if size * per_node % together == 0] or sizes)


def check_scheduler(cluster: Cluster, scheduler: str, typed: Collection[str]) -> None:
    """Refuse what only the other scheduler reads. `typed` holds the keys that the command line gave a value."""
    other, default = "k8s" if scheduler == "slurm" else "slurm", Cluster()
    for name in _ONLY_FOR[other]:
        said = f"cluster.{name} is for `harness submit {other}`, and would do nothing on {scheduler}."
        if f"cluster.{name}" in typed:
            raise InputError(said)
        if name != "k8s_preset" and getattr(cluster, name) != getattr(default, name):
            raise InputError(f"{said} A config file sets it: name another cluster=.")


def check_cluster(cluster: Cluster, scheduler: str = "slurm") -> None:
    refuse_secrets({"cluster": vars(cluster)}, on_kubernetes=scheduler == "k8s")
    for name in cluster.env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(f"cluster.env.{name}: that is not the name of a variable.")
    for option in cluster.options:
        if not re.fullmatch(r"--[a-z][a-z-]*(=.*)?", option, re.DOTALL):
            raise InputError(f"cluster.options: write {option!r} as --NAME or --NAME=VALUE.")
    if cluster.segment and not cluster.request_segment:
        raise InputError("cluster.segment would do nothing with cluster.request_segment=false. Set it to null.")
    if cluster.mounts and not cluster.container:
        raise InputError("cluster.mounts needs cluster.container.")
