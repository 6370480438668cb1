"""Claims on what joins the GPUs of different pods: NVLink through a ComputeDomain, and RDMA devices.

The objects are those of the A4X Max charts in AI-Hypercomputer/gpu-recipes.
"""

from harness.config.cluster import Allocation, Cluster, rack_nodes
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.launch.kubernetes.text import Manifest

_CLIQUE_LABEL = "nvidia.com/gpu.clique"


def add_claims(
    pod: Manifest, spec: Spec, cluster: Cluster, allocation: Allocation, metadata: Manifest
) -> list[Manifest]:
    """Gives the objects that the pod's claims name. `metadata` is the job's, and its labels are the pods' too."""
    if cluster.rdma_devices and not cluster.rdma_device_class:
        raise InputError("cluster.rdma_devices needs cluster.rdma_device_class.")
    if cluster.compute_domain and spec.device != "cuda":
        raise InputError("cluster.compute_domain=true joins GPUs, and this job has none. Drop it.")
    (container,), objects, templates = pod["containers"], [], {}
    spans_nodes = spec.device == "cuda" and allocation.nodes > 1
    if (spans_nodes and rack_nodes(spec) > 1) if cluster.compute_domain is None else cluster.compute_domain:
        templates["nvlink"] = f"{metadata['name']}-nvlink"
        objects.append(_compute_domain(metadata, allocation.nodes, templates["nvlink"]))
        # Only a wish, because a job may be larger than a rack, and nodes may lack the label.
        same_rack = {"labelSelector": {"matchLabels": metadata["labels"]}, "topologyKey": _CLIQUE_LABEL}
        wishes = [{"weight": 100, "podAffinityTerm": same_rack}]
        pod["affinity"] = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}}
    if spans_nodes and cluster.rdma_device_class:
        templates["rdma"] = f"{metadata['name']}-rdma"
        objects.append(_rdma_template(metadata | {"name": templates["rdma"]}, cluster))
        container.setdefault("securityContext", {})["capabilities"] = {"add": ["IPC_LOCK"]}  # RDMA pins memory
    if templates:
        pod["resourceClaims"] = [{"name": name, "resourceClaimTemplateName": made} for name, made in templates.items()]
        container["resources"]["claims"] = [{"name": name} for name in templates]
    return objects


def _compute_domain(metadata: Manifest, nodes: int, template: str) -> Manifest:
    """NVIDIA's driver makes the template that it names."""
    domain = {"numNodes": nodes, "channel": {"resourceClaimTemplate": {"name": template}}}
    return {"apiVersion": "resource.nvidia.com/v1beta1", "kind": "ComputeDomain", "metadata": metadata, "spec": domain}


def _rdma_template(metadata: Manifest, cluster: Cluster) -> Manifest:
    wanted: Manifest = {"deviceClassName": cluster.rdma_device_class, "allocationMode": "All"}
    if cluster.rdma_devices:
        wanted |= {"allocationMode": "ExactCount", "count": cluster.rdma_devices}
    claim = {"spec": {"devices": {"requests": [{"name": "rdma", "exactly": wanted}]}}}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": metadata, "spec": claim}
