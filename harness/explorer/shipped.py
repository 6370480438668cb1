"""The Specs of the jobs that conf/ ships.

Hydra takes a twentieth of a second or more for each, and the page plans every recipe. So this merges the shipped files
itself, in Hydra's order, and resolves them as any job is. A test holds each recipe equal to Hydra's composition.
"""

import functools
import posixpath
from typing import Any

import yaml

from harness.config.catalog import Catalog, Values
from harness.config.paths import CONF_DIR
from harness.config.resolve import resolve
from harness.config.spec import ModelSpec, Spec, from_dict


class _RememberingCatalog(Catalog):
    def __init__(self) -> None:
        super().__init__()
        self.options = functools.cache(super().options)  # type: ignore[method-assign]
        self.option = functools.cache(super().option)  # type: ignore[method-assign]


catalog = functools.cache(_RememberingCatalog)


@functools.cache
def plain_spec(**groups: str) -> Spec:
    """The job that these choices alone give, such as `hardware="h100"`. It raises InputError as `plan` would."""
    return _resolved(groups, {})


@functools.cache
def catalogue_model(name: str) -> ModelSpec:
    return from_dict(ModelSpec, catalog().option("model", name))


@functools.cache
def recipes() -> dict[str, Spec]:
    return {name: _resolved(*_recipe(name), recipe=name) for name in catalog().options("recipe")}


@functools.cache
def use_cases() -> dict[str, tuple[int, int]]:
    """Each one's input and output length."""
    stated = {name: _file(f"usecase/{name}")["infer"] for name in catalog().options("usecase")}
    return {name: (infer["input_len"], infer["output_len"]) for name, infer in stated.items()}


def _resolved(groups: dict[str, str], settings: Values, recipe: str | None = None) -> Spec:
    values = _unset()
    for group, name in groups.items():
        values = _merged(values, {group: catalog().option(group, name), "chosen": {group: name}})
    return resolve(_merged(values, settings) | {"recipe": recipe}, catalog(), here=False)


def _recipe(name: str) -> tuple[dict[str, str], Values]:
    """The groups that it chooses and the values that it sets, over those of the files that it extends."""
    groups: dict[str, str] = {}
    settings: Values = {}
    own = dict(_file(f"recipe/{name}"))
    for entry in own.pop("defaults", ()):
        if isinstance(entry, dict):
            groups |= {key.removeprefix("override /"): choice for key, choice in entry.items()}
        elif entry != "_self_":
            inherited, values = _recipe(posixpath.join(posixpath.dirname(name), entry))
            groups, settings = groups | inherited, _merged(settings, values)
    return groups, _merged(settings, own)


@functools.cache
def _unset() -> Values:
    return catalog().compose([])


@functools.cache
def _file(name: str) -> Values:
    return yaml.safe_load((CONF_DIR / f"{name}.yaml").read_text(encoding="utf-8"))


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}
