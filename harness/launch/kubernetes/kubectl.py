"""Talks to Kubernetes through kubectl, which knows the user's clusters and how to log in to them."""

import json
import shutil
import subprocess
from collections.abc import Collection, Sequence

from harness.config.cluster import Cluster
from harness.config.errors import InputError
from harness.launch.kubernetes.text import Manifest, to_yaml

TIMEOUT_S = 120
_WITHOUT_API = {
    "JobSet": "Install kubernetes-sigs/jobset, or set cluster.kind=job.",
    "ComputeDomain": "Install NVIDIA's DRA driver for GPUs, or set cluster.compute_domain=false if the pods get "
    "NVLink between nodes in another way.",
    "ResourceClaimTemplate": "It needs Kubernetes 1.34. To go without, set cluster.rdma_device_class=null "
    "cluster.rdma_devices=null.",
}


def require_kubectl() -> None:
    if not shutil.which("kubectl"):
        raise InputError("kubectl is not on PATH. Install it, or print the manifests with --dry-run.")


def check_claims(cluster: Cluster, mounted: Collection[str], shared: Collection[str]) -> None:
    """Kubernetes accepts a job whose claim cannot be mounted, and leaves its pods pending."""
    for name in sorted(mounted):
        done = _kubectl(cluster, ["get", "persistentvolumeclaim", "--ignore-not-found", "--output=json", "--", name])
        if done.returncode:  # the user may create jobs without the right to read claims
            return
        if not done.stdout.strip():
            raise InputError(
                f"there is no PersistentVolumeClaim {name!r} in {cluster.namespace or 'the current namespace'}. "
                "Create it, or set cluster.volume_claim, cluster.claims or cluster.namespace."
            )
        if name in shared and "ReadWriteMany" not in json.loads(done.stdout)["spec"]["accessModes"]:
            raise InputError(f"every node writes to the claim {name!r}, so it must be ReadWriteMany.")


def create(cluster: Cluster, manifests: Sequence[Manifest]) -> str:
    """The namespace that they went to. The first owns the rest, so deleting it deletes them all."""
    first, *rest = manifests
    made = _create(cluster, first)["metadata"]
    owner = {"apiVersion": first["apiVersion"], "kind": first["kind"], "name": made["name"], "uid": made["uid"]}
    try:
        for manifest in rest:
            _create(cluster, manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [owner]}})
    except InputError as error:
        if _kubectl(cluster, ["delete", "--wait=false", "--filename=-"], to_yaml([first])).returncode:
            raise InputError(f"{error} The {first['kind']} {made['name']} is still there: delete it.") from None
        raise
    return str(made["namespace"])


def command_at(context: str | None, namespace: str | None, words: Sequence[str]) -> list[str]:
    where = {"context": context, "namespace": namespace}
    return ["kubectl", *(f"--{key}={value}" for key, value in where.items() if value), *words]


def _create(cluster: Cluster, manifest: Manifest) -> Manifest:
    done = _kubectl(cluster, ["create", "--validate=strict", "--output=json", "--filename=-"], to_yaml([manifest]))
    if (kind := manifest["kind"]) in _WITHOUT_API and f'no matches for kind "{kind}"' in done.stderr:
        raise InputError(f"this cluster has no {kind} API. {_WITHOUT_API[kind]}")
    if done.returncode:
        said = " ".join(done.stderr.split())[-2000:]
        raise InputError(f"kubectl did not create the {kind}: {said}")
    return dict(json.loads(done.stdout))


def _kubectl(cluster: Cluster, words: list[str], text: str = "") -> subprocess.CompletedProcess[str]:
    command = command_at(cluster.context, cluster.namespace, words)
    try:
        return subprocess.run(command, input=text, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"`kubectl {words[0]}` did not answer within {TIMEOUT_S} s. "
            "Look at `kubectl get jobsets,jobs` before you submit again."
        ) from None
