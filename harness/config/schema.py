"""The structured config that Hydra checks overrides against, derived from the Spec so the two cannot drift."""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

from harness.config.cluster import Cluster
from harness.config.rehearsal import Rehearsal
from harness.config.spec import Count, Dollars, Spec

OUTSIDE_SPEC: dict[str, Any] = {"store": str, "cluster": Cluster, "rehearse": Rehearsal}


def _override_type(kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _override_type(arguments[0])
    if origin is Literal or kind in (Count, Dollars):
        return str
    if origin is tuple:
        return list[str]
    if origin is Mapping:
        return dict[str, Any]
    return kind


def _schema_of(cls: type, extra: Mapping[str, Any] | None = None) -> type:
    """`cls`, mutable, with every value null until a file or an override sets it."""
    fields: list[Any] = []
    for name, kind in (typing.get_type_hints(cls) | dict(extra or {})).items():
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            nested = _schema_of(kind)
            fields.append((name, nested, dataclasses.field(default_factory=nested)))
        elif typing.get_origin(kind) is Mapping:
            fields.append((name, _override_type(kind), dataclasses.field(default_factory=dict)))
        else:
            fields.append((name, _override_type(kind) | None, None))
    return dataclasses.make_dataclass(cls.__name__, fields)


def hydra_schema() -> type:
    return _schema_of(Spec, extra=OUTSIDE_SPEC)


@functools.cache
def section_schema(group: str) -> type:
    """The schema with one section only."""
    return _schema_of(dataclasses.make_dataclass("Spec", [(group, declared_types()[group])]))


@functools.cache
def declared_types() -> dict[str, Any]:
    """Each dotted key, with the type that the Spec declares for it."""
    found: dict[str, Any] = {}
    for name, kind in (OUTSIDE_SPEC | typing.get_type_hints(Spec)).items():
        found[name] = kind
        if dataclasses.is_dataclass(kind):
            found |= {f"{name}.{key}": nested for key, nested in typing.get_type_hints(kind).items()}
    return found


def key_named(name: str) -> str | None:
    """The setting with this key, or else the first with this last part."""
    known = declared_types()
    return name if name in known else next((key for key in known if key.endswith(f".{name}")), None)


def is_section(key: str) -> bool:
    kind = declared_types().get(key)
    return "." not in key and (dataclasses.is_dataclass(kind) or typing.get_origin(kind) is Mapping)


def is_text(key: str) -> bool:
    """Whether a key holds free text, such as a path or a label."""
    return key.startswith(("env.", "cluster.env.", "infer.headers.")) or (
        declared_types().get(key) in (str, str | None) and key not in ("recipe", "usecase")
    )
