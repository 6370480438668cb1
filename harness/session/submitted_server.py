"""A job with `infer.serve` on its way to a cluster's node, where neither the config files nor the overrides are."""

from collections.abc import Collection, Mapping
from typing import Any

from harness.config.catalog import Catalog
from harness.config.cluster import Cluster, allocate
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.serve import Launch
from harness.config.server import ServerSpec
from harness.config.spec import Spec, from_dict, plain_values

_CHECKED = ("model", "precision", "hardware", "gpus")


def server_fields(server: ServerSpec, overrides: Collection[str]) -> dict[str, Any]:
    """Of the job's document. A search asks which settings were typed."""
    return {"config": server.to_dict(), "launch": plain_values(server.launch), "typed": list(map(key_of, overrides))}


def server_of(config: Mapping[str, Any], launch: Mapping[str, Any]) -> ServerSpec:
    declared = {name: config[name] for name in _CHECKED}
    values = {**config, "declared": declared, "tokenizer": config["data"]["tokenizer"]}
    values |= {"data_path": config["data"].get("path"), "text_key": config["data"].get("text_key")}
    return from_dict(ServerSpec, values | {"launch": from_dict(Launch, launch)})


def node_spec(server: ServerSpec, cluster: Cluster | None = None) -> Spec:
    """Says to a scheduler what the job needs: its GPUs, files and variables. Nothing builds its model."""
    assert server.launch
    config, model = server.to_dict(), server.declared["model"]
    spec = from_dict(
        Spec,
        config
        | {
            "backend": {"name": "torch"},
            "model": Catalog().option("model", "tiny") | model,
            "hardware": plain_values(server.launch.hardware),
            "device": "cuda" if server.launch.on_gpu else "cpu",
        },
    )
    if cluster and (allocation := allocate(spec, cluster)).nodes > 1:
        raise InputError(
            f"gpus={spec.gpus} needs {allocation.nodes} nodes, and infer.serve starts its server on one. "
            f"Try gpus={allocation.ranks_per_node}."
        )
    if cluster and cluster.launcher != Cluster.launcher:
        raise InputError("cluster.launcher would do nothing: a job with infer.serve is one task. Set it to srun.")
    return spec
