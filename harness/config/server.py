"""A job against a server. It has no Spec, because nothing here decides or can see how the server runs its model."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness.config.budget import with_limits
from harness.config.catalog import Catalog, Values
from harness.config.errors import InputError
from harness.config.inference import resolve_traffic
from harness.config.server_traffic import MAX_PROMPT_TOKENS as MAX_PROMPT_TOKENS
from harness.config.server_traffic import MIN_INPUT_LEN as MIN_INPUT_LEN
from harness.config.server_traffic import check_secrets_are_named, with_server_traffic
from harness.config.spec import IN_PROCESS_ONLY, BudgetSpec, DataSpec, InferSpec, Spec, from_dict, plain_values, without
from harness.config.traffic import absolute_path
from harness.config.validate import check_values

_DECLARABLE = {"model": ("name", "source", "revision"), "precision": ("name",), "hardware": ("name",)}
_AS_GIVEN = ("usecase", "seed", "repeats", "label", "provider", "suite", "suite_job")


@dataclass(frozen=True, kw_only=True)
class ServerSpec:
    infer: InferSpec
    budget: BudgetSpec = field(default_factory=BudgetSpec)
    declared: Mapping[str, Any] = field(default_factory=dict)  # model, precision, hardware and gpus, where stated
    tokenizer: str | None = None
    data_path: str | None = None
    text_key: str = DataSpec.text_key
    usecase: str | None = None
    seed: int = Spec.seed
    repeats: int = 1
    label: str | None = None
    provider: str | None = None
    suite: str | None = None
    suite_job: str | None = None

    @property
    def gpus(self) -> int | None:
        return self.declared.get("gpus")

    def to_dict(self) -> dict[str, Any]:
        text = {"path": self.data_path, "text_key": self.text_key} if self.data_path else {}
        return {
            "workload": {"name": "inference"},
            **self.declared,
            "infer": without(plain_values(self.infer), IN_PROCESS_ONLY),
            "data": {"tokenizer": self.tokenizer, **text},
            "budget": plain_values(self.budget),
            **{name: getattr(self, name) for name in _AS_GIVEN},
        }


def check_no_secret(section: Values, here: bool) -> None:
    """Of the `infer` section. These stop a whole sweep and quote nothing: a refused point is printed and stored."""
    check_secrets_are_named(section, here)
    if (endpoint := section["endpoint"]) is not None and re.search(r"[@?#]", endpoint):
        raise InputError(
            "infer.endpoint is stored with the result, so it may hold no user, password or query. "
            "Put the key in the variable that infer.api_key_env names."
        )
    if (variable := section["api_key_env"]) not in (None, InferSpec.api_key_env):
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise InputError("infer.api_key_env takes the name of an environment variable, not the key.")
        if here and not os.environ.get(variable):
            raise InputError("the variable that infer.api_key_env names is not set. Export the key in it.")


def resolve_server(values: Values, catalog: Catalog, typed: Collection[str]) -> ServerSpec:
    check_values(values)
    infer = resolve_traffic(values["infer"] | {"endpoint": _base_url(values["infer"]["endpoint"])})
    infer = with_server_traffic(infer, values["data"], bool(values["data"]["tokenizer"] or values["model"]["source"]))
    if "data.text_key" in typed and not values["data"]["path"]:
        raise InputError("data.text_key would do nothing: it needs data.path.")
    if infer.local_gpus and values["gpus"] not in (None, len(infer.local_gpus)):
        raise InputError(
            f"gpus={values['gpus']}, but infer.local_gpus lists {len(infer.local_gpus)}. "
            "Energy per token needs all of the server's GPUs: list them all, or none."
        )
    return ServerSpec(
        infer=infer,
        budget=from_dict(BudgetSpec, with_limits(values["budget"], serves=True)),
        declared=_declared(values, catalog, typed),
        tokenizer=_absolute(values["data"]["tokenizer"]),
        data_path=values["data"]["path"] and absolute_path(values["data"]["path"]),
        text_key=values["data"]["text_key"] or DataSpec.text_key,
        **{name: values[name] for name in _AS_GIVEN if values[name] is not None},
    )


def _base_url(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint)
        valid = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not endpoint.isprintable() or " " in endpoint:
        raise InputError("infer.endpoint must be a base URL, such as http://localhost:8000/v1.")
    if parts.path.rstrip("/").endswith("/completions"):
        raise InputError("infer.endpoint must end at /v1. infer.api=completions or chat chooses the rest.")
    return endpoint.rstrip("/") + ("" if parts.path.strip("/") else "/v1")


def _declared(values: Values, catalog: Catalog, typed: Collection[str]) -> dict[str, Any]:
    for key in sorted(typed):
        group, _, name = key.partition(".")
        if name and group in _DECLARABLE and name not in _DECLARABLE[group]:
            raise InputError(f"{key} would do nothing: the server at infer.endpoint runs the model.")
    declared: dict[str, Any] = {}
    for group, names in _DECLARABLE.items():
        stated = {name: values[group][name] for name in names if values[group][name] not in (None, "auto")}
        if (choice := values["chosen"].get(group)) not in (None, "auto") and f"{group}.name" not in typed:
            stated["name"] = catalog.option(group, choice)["name"]
        if "source" in stated:
            stated = {"name": "hf"} | stated | {"source": _absolute(stated["source"])}
        elif "revision" in stated or stated.get("name") == "hf":
            raise InputError("model=hf and model.revision need model.source, a folder or a Hugging Face id.")
        if stated:
            declared[group] = stated
    return declared | ({"gpus": values["gpus"]} if values["gpus"] else {})


def _absolute(source: str | None) -> str | None:
    """A local path that a rerun finds from any folder; a Hub id as it is."""
    return str(path.absolute()) if source and (path := Path(source).expanduser()).exists() else source
