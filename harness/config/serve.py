"""Resolves `infer.serve`: which model the server is given, in what format, and on which GPUs.

The harness starts this server, so the result's model, precision and hardware are checked, and are nobody's word.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.config.catalog import Catalog, Values
from harness.config.errors import InputError
from harness.config.gguf import gguf_precision
from harness.config.hf_export import hf_config_of
from harness.config.hf_quantization import stored_precision
from harness.config.hub import ModelFiles
from harness.config.serve_template import ServeTemplate, check_added, read_template
from harness.config.spec import HardwareSpec, InferSpec, ModelSpec, from_dict
from harness.config.target import resolve_target
from harness.config.text_files import read_json_object

_SETTABLE = {"model": ("name", "source", "revision", "weights"), "precision": ("name",)}
# Below these, servers keep the weights in the format and multiply in 16 bits.
_LEAST_CAPABILITY = {"fp8cs": 8.9, "fp8row": 8.9, "fp8block": 8.9, "fp8mx": 10.0, "nvfp4": 10.0}


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What starting the server takes beyond the job's config. A submitted job carries it to its node."""

    template: ServeTemplate
    hardware: HardwareSpec
    precision_arguments: tuple[str, ...] = ()
    model_config: Mapping[str, Any] | None = None  # the config.json of a model that has no source
    max_positions: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def on_gpu(self) -> bool:
        return self.hardware.name != "cpu"


@dataclass(frozen=True)
class _Model:
    section: Values  # as it is stored
    precision: str  # of its weights
    convertible: bool
    config: Mapping[str, Any] = field(default_factory=dict)


def resolve_launch(
    values: Values, infer: InferSpec, catalog: Catalog, typed: Collection[str], here: bool
) -> tuple[Launch, dict[str, Any]]:
    """Also gives the sections that the result stores."""
    _refuse_idle(infer, typed)
    template = read_template(str(infer.serve), catalog)
    check_added(infer.serve_args, template)
    env = {name: str(v).lower() if type(v) is bool else str(v) for name, v in values["env"].items() if v is not None}
    hardware, gpus = _target(values | {"env": env}, catalog, here)
    if gpus > 1 and not (template.uses("gpus") or template.uses("devices")):
        raise InputError(f"gpus={gpus} would do nothing: serve/{infer.serve}.yaml passes no {{gpus}} to the server.")
    model = (_gguf_model if template.model_format == "gguf" else _hf_model)(values, catalog, infer)
    if model.section["weights"] == "random" and not template.uses("load_format"):
        raise InputError(f"infer.serve={infer.serve} cannot make random weights. Set model.source to a checkpoint.")
    if model.section.get("revision") and not template.with_revision:
        raise InputError(f"serve/{infer.serve}.yaml needs with_revision, to serve the commit that the result names.")
    precision, arguments = _precision(_chosen_name(values, "precision", catalog), model, template, infer)
    if hardware.name != "cpu" and (hardware.compute_capability or 0) < (least := _LEAST_CAPABILITY.get(precision, 0)):
        raise InputError(
            f"precision={precision} needs compute capability {least}, which {hardware.name} lacks: "
            "a server would multiply in 16 bits. Try precision=bf16."
        )
    positions = model.config.get("max_position_embeddings")
    launch = Launch(
        template=template,
        hardware=hardware,
        precision_arguments=arguments,
        model_config=None if "source" in model.section else model.config,
        max_positions=positions if type(positions) is int else None,
        env=env,
    )
    names = {"device_names": list(hardware.device_names)} if hardware.device_names else {}
    stored = {"model": model.section, "precision": {"name": precision}, "hardware": {"name": hardware.name, **names}}
    return launch, stored | {"gpus": gpus}


def _refuse_idle(infer: InferSpec, typed: Collection[str]) -> None:
    if infer.endpoint:
        raise InputError("infer.serve starts a server, and infer.endpoint names one that runs. Set one to null.")
    if infer.local_gpus:
        raise InputError("infer.local_gpus would do nothing: set gpus, and CUDA_VISIBLE_DEVICES to choose them.")
    for key in sorted(typed):
        group, _, name = key.partition(".")
        if name and group in _SETTABLE and name not in _SETTABLE[group]:
            raise InputError(f"{key} would do nothing: the server of infer.serve runs the model.")


def _chosen_name(values: Values, group: str, catalog: Catalog) -> str | None:
    """A file's own name, where it would inherit that of the file it extends."""
    name, choice = values[group]["name"], values["chosen"].get(group)
    return catalog.option(group, choice)["name"] if choice and name in (None, *catalog.options(group)) else name


def _target(values: Values, catalog: Catalog, here: bool) -> tuple[HardwareSpec, int]:
    hardware = values["hardware"] | {"name": _chosen_name(values, "hardware", catalog) or "auto"}
    if values["chosen"].get("hardware") in (None, "auto") and values["hardware"]["name"] in catalog.options("hardware"):
        stated = {key: value for key, value in values["hardware"].items() if value is not None}
        hardware = catalog.option("hardware", stated["name"]) | stated  # a stored job has little more than the name
    elif values["hardware"]["name"] == "unknown":
        hardware = values["hardware"]
    if (gpus := values["gpus"] or 1) > 1 and "cpu" in (values["device"], hardware["name"]):
        raise InputError(f"gpus={gpus} splits the model over GPUs, and this job is for the CPU. Drop it.")
    target = resolve_target(values | {"hardware": hardware, "gpus": gpus}, catalog, here)
    if gpus > 1 and target["device"] == "cpu":
        raise InputError(f"gpus={gpus} splits the model over GPUs, and this machine shows none. Drop it.")
    return from_dict(HardwareSpec, target["hardware"]), gpus


def _source(values: Values, catalog: Catalog) -> tuple[str | None, str | None]:
    """The model's name and source. A checkpoint is never filed under the name of a model that it may not be."""
    name, source = _chosen_name(values, "model", catalog), values["model"]["source"]
    if source and name != "hf" and name in catalog.options("model") and not catalog.option("model", name)["source"]:
        raise InputError(f"model.source does not go with model={name}. Write model=hf.")
    return name or ("hf" if source else None), source


def _gguf_model(values: Values, catalog: Catalog, infer: InferSpec) -> _Model:
    name, source = _source(values, catalog)
    if not source or not (path := Path(source).expanduser().absolute()).is_file():
        raise InputError(
            f"infer.serve={infer.serve} has no random weights, and needs a GGUF file on this machine: "
            "write model=hf model.source=FILE.gguf." + (f" {source} is not a file." if source else "")
        )
    if values["model"]["revision"]:
        raise InputError("model.revision would do nothing: model.source is a file.")
    section = {"name": name, "source": str(path), "weights": values["model"]["weights"] or "pretrained"}
    return _Model(section, gguf_precision(path), convertible=False)


def _hf_model(values: Values, catalog: Catalog, infer: InferSpec) -> _Model:
    (name, source), weights = _source(values, catalog), values["model"]["weights"]
    if not source:
        if name == "hf" or name not in catalog.options("model") or values["model"]["revision"]:
            raise InputError(
                f"infer.serve={infer.serve} needs a model, such as model=llama31_8b, "
                "or model=hf model.source=DIR_OR_HUB_ID."
            )
        if weights == "pretrained":
            raise InputError(f"model={name} is a shape with no weights. Write model=hf model.source=DIR_OR_HUB_ID.")
        config = hf_config_of(from_dict(ModelSpec, catalog.option("model", name)))
        return _Model({"name": name, "weights": "random"}, "bf16", True, config)
    if source.endswith(".gguf"):
        raise InputError(f"infer.serve={infer.serve} takes a Hugging Face checkpoint. For GGUF, use llama_cpp.")
    files = ModelFiles("model.source", source, values["model"]["revision"])
    config = read_json_object(path := files.require("config.json"), max_mib=1)
    section = {"name": name, "source": str(files.folder or source)}
    section |= {} if files.folder else {"revision": path.parent.name}  # the Hub's cache names a snapshot by its commit
    section["weights"] = weights or ("pretrained" if files.has_weights() else "random")
    precision, quantized = stored_precision(files, config)
    # With a scaling, servers allow more positions than this field says.
    stretched = re.search(
        "yarn|longrope|linear|dynamic", str([config.get("rope_scaling"), config.get("rope_parameters")])
    )
    return _Model(section, precision, not quantized, {} if stretched else config)


def _precision(
    asked: str | None, model: _Model, template: ServeTemplate, infer: InferSpec
) -> tuple[str, tuple[str, ...]]:
    if model.convertible and template.precisions:
        if (asked := asked or "bf16") in template.precisions:
            return asked, tuple(template.precisions[asked])
        can = f"turns these weights into {', '.join(template.precisions)}"
    elif asked in (None, model.precision):
        return model.precision, ()
    else:
        can = f"runs these weights as they are stored, which is {model.precision}"
    raise InputError(f"precision={asked}: infer.serve={infer.serve} {can}. Drop precision, or name weights in {asked}.")
