"""The objects of one job: a JobSet, or an indexed Job and the Service that names its pods; then what they claim."""

import re
from pathlib import PurePosixPath
from typing import Any

from harness.config.cluster import Allocation, Cluster, allocate, check_cluster
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.config.validate import MAX_COUNT
from harness.launch import nsys
from harness.launch.kubernetes.fabric import add_claims
from harness.launch.kubernetes.pod import CONTAINER, pairs, pod_template, stated
from harness.launch.kubernetes.text import Manifest
from harness.launch.time_limit import time_limit_min

RUN_LABEL, QUEUE_LABEL = "gpu-harness/run", "kueue.x-k8s.io/queue-name"
MAX_NAME = 40  # JobSet adds `-node-0-INDEX-xxxxx` for a pod, and a host name has 63 characters
_GROUP = "node"
_FINAL_EXITS = [1, 2]  # the run failed for good; its input is bad


def object_name(job_name: str, run_id: str, point: str = "") -> str:
    """It ends as the run's id does, so `harness show` finds the run by that part.

    `point` is the end of the job's name that tells it from the rest of its sweep, and is the last to be cut.
    """
    start, point = (re.sub(r"[^a-z0-9]+", "-", text.lower()) for text in (job_name.removesuffix(point), point))
    end = f"{point}-{run_id.rpartition('-')[2]}"[-(MAX_NAME - len("harness-")) :].lstrip("-")
    return f"{start[: MAX_NAME - len(end) - 1].rstrip('-')}-{end}"


def manifests(spec: Spec, cluster: Cluster, job: dict[str, Any], folder: PurePosixPath) -> list[Manifest]:
    """The first owns the others. `folder` is the run's, as the pods see it."""
    check_cluster(cluster, "k8s")
    nsys.check_folder(spec, folder)
    if cluster.cpu_bind not in ("numa", "none"):
        raise InputError(f"cluster.cpu_bind={cluster.cpu_bind} is for srun. Kubernetes takes numa or none.")
    allocation, name = allocate(spec, cluster), object_name(job["name"], folder.name, job.get("point", ""))
    first_pod = f"{name}-{_GROUP}-0-0.{name}" if cluster.kind == "jobset" else f"{name}-0.{name}"
    template = pod_template(spec, cluster, allocation, job, folder, first_pod)
    labels = pairs("labels", cluster.labels) | {RUN_LABEL: name}
    template["metadata"]["labels"] = labels
    metadata = stated({"name": name, "namespace": cluster.namespace, "labels": labels})
    queued = metadata | {"labels": labels | stated({QUEUE_LABEL: cluster.queue})}
    waiting = {"suspend": True} if cluster.queue else {}  # until Kueue admits it
    claimed = add_claims(template["spec"], spec, cluster, allocation, metadata)
    indexed = _indexed_job(spec, time_limit_min(spec, cluster), allocation, template)
    if cluster.kind == "jobset":
        jobset = waiting | _jobset(spec, indexed)
        return [
            {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": queued, "spec": jobset},
            *claimed,
        ]

    template["spec"]["subdomain"] = name
    if spec.recovers:  # a Job counts failed pods, and one restart can cost all of them
        indexed["backoffLimit"] = min(spec.recovery.max_restarts * allocation.nodes, MAX_COUNT)
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {RUN_LABEL: name}}
    return [
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": queued, "spec": waiting | indexed},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        *claimed,
    ]


def _indexed_job(spec: Spec, limit_min: int, allocation: Allocation, template: Manifest) -> Manifest:
    rules = [
        # First, so that an evicted pod is replaced whatever status it left with.
        {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": {"containerName": CONTAINER, "operator": "In", "values": _FINAL_EXITS}},
    ]
    return {
        "completionMode": "Indexed",
        "completions": allocation.nodes,
        "parallelism": allocation.nodes,
        "backoffLimit": 0,
        "activeDeadlineSeconds": limit_min * 60,
        **({"podFailurePolicy": {"rules": rules}} if spec.recovers else {}),
        "template": template,
    }


def _jobset(spec: Spec, indexed: Manifest) -> Manifest:
    final = {"name": "final", "action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy", "DeadlineExceeded"]}
    restarting = {
        "maxRestarts": spec.recovery.max_restarts,
        "restartStrategy": "BlockingRecreate",  # old and new pods must never write to the run's folder together
        "rules": [final],
    }
    return {
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        "failurePolicy": restarting if spec.recovers else {"maxRestarts": 0},
        "replicatedJobs": [{"name": _GROUP, "replicas": 1, "template": {"spec": indexed}}],
    }
