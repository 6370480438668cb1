"""The pod that runs on each node of a job."""

import json
import math
import re
import zlib
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from harness.config.cluster import Allocation, Cluster
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.launch.affinity import CPU_BIND
from harness.launch.elastic import NODE_RANK, NODES
from harness.launch.environment import FIRST_PORT, PORTS, RUN_FOLDER, cluster_variables
from harness.launch.kubernetes import tcpxo
from harness.launch.kubernetes.script import JOB, pod_script
from harness.launch.kubernetes.text import Manifest, unexpanded
from harness.launch.kubernetes.volumes import volumes_and_mounts

CONTAINER = "harness"
NO_IMAGE = "YOUR_IMAGE"  # only in what --dry-run prints
RESULT_TIME_S = 20  # after the ranks' grace period, to store the result
_MAX_VARIABLE_BYTES = 131_000  # Linux starts no program with a longer one
_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
_TOLERATION = re.compile(r"(?P<key>[^=:]+)(=(?P<value>[^=:]*))?(:(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?")


def pod_template(
    spec: Spec, cluster: Cluster, allocation: Allocation, job: dict[str, Any], folder: PurePosixPath, first_pod: str
) -> Manifest:
    own, uses_tcpxo = _users_variables(spec, cluster), tcpxo.is_needed(spec, cluster, allocation)
    variables = {
        RUN_FOLDER: str(folder),
        NODES: str(allocation.nodes),
        "MASTER_ADDR": first_pod if allocation.nodes > 1 else "127.0.0.1",
        "MASTER_PORT": str(FIRST_PORT + zlib.crc32(folder.name.encode()) % PORTS),  # pods may share a host's network
        **({CPU_BIND: "numa"} if cluster.cpu_bind == "numa" else {}),
        **own,
        JOB: json.dumps(job),
    }
    if len(variables[JOB]) > _MAX_VARIABLE_BYTES:
        raise InputError(f"the config takes {len(variables[JOB])} bytes, and a pod can be given {_MAX_VARIABLE_BYTES}.")
    script = pod_script(spec, allocation, cluster.python or "python", tcpxo.setup_lines(own) if uses_tcpxo else [])
    volumes, mounts = volumes_and_mounts(spec, cluster, folder.name)
    container = {
        "name": CONTAINER,
        "image": cluster.container or NO_IMAGE,
        "command": ["bash", "-c", unexpanded(script)],
        "env": [
            {"name": NODE_RANK, "valueFrom": {"fieldRef": {"fieldPath": _INDEX}}},
            *({"name": name, "value": unexpanded(value)} for name, value in variables.items()),
        ],
        "envFrom": [{"secretRef": {"name": name}} for name in cluster.secrets],
        "resources": _resources(spec, cluster, allocation),
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": math.ceil(spec.recovery.grace_s) + RESULT_TIME_S,
        "serviceAccountName": cluster.service_account,
        "imagePullSecrets": [{"name": name} for name in cluster.pull_secrets],
        "nodeSelector": pairs("node_selector", cluster.node_selector),
        "tolerations": [_toleration(text) for text in cluster.tolerations],
        **({"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"} if cluster.host_network else {}),
        "containers": [stated(container)],
        "volumes": volumes,
    }
    if uses_tcpxo:
        tcpxo.add_to(pod, cluster)
    annotations = {"kubectl.kubernetes.io/default-container": CONTAINER} | pairs("annotations", cluster.annotations)
    return {"metadata": {"annotations": annotations}, "spec": stated(pod)}


def stated(fields: Manifest) -> Manifest:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def pairs(key: str, entries: Sequence[str]) -> dict[str, str]:
    if bad := [entry for entry in entries if not re.match(r"[^=]+=", entry)]:
        raise InputError(f"cluster.{key}: write {bad[0]!r} as KEY=VALUE.")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def _toleration(text: str) -> Manifest:
    if not (match := _TOLERATION.fullmatch(text)):
        raise InputError(
            f"cluster.tolerations: write {text!r} as KEY or KEY=VALUE, "
            "with :NoSchedule, :PreferNoSchedule or :NoExecute after it for one effect alone."
        )
    return stated(match.groupdict()) | {"operator": "Exists" if match["value"] is None else "Equal"}


def _resources(spec: Spec, cluster: Cluster, allocation: Allocation) -> Manifest:
    gpus = {cluster.gpu_resource: allocation.ranks_per_node} if spec.device == "cuda" else {}
    # CPUs get no limit, which would throttle the threads that launch kernels.
    cpus = cluster.cpus_per_gpu and cluster.cpus_per_gpu * allocation.ranks_per_node
    memory = cluster.memory_gib and f"{cluster.memory_gib}Gi"
    return stated({"requests": stated({**gpus, "cpu": cpus, "memory": memory}), "limits": gpus})


def _users_variables(spec: Spec, cluster: Cluster) -> dict[str, str]:
    for name in (RUN_FOLDER, JOB, NODES, NODE_RANK):
        if name in cluster.env:
            raise InputError(f"cluster.env.{name}: the harness sets that variable itself.")
    return cluster_variables(spec, cluster)
