"""Brings a config that an earlier release stored up to date. Whatever reads a stored config reads it through here.

A field's default is what the harness did before the field existed, so a field that is absent gets its default.
"""

import dataclasses
import functools
import typing
from typing import Any

from harness.config.spec import IN_PROCESS_ONLY, Spec, for_workload, plain_values, without


def up_to_date(config: dict[str, Any]) -> dict[str, Any]:
    """Of a job that the harness ran, planned or queued. What an import does not state stays unknown."""
    workload = config.get("workload")
    name = workload.get("name") if type(workload) is dict else None
    if type(name) is not str:
        return config
    updated = dict(config)
    whole = "backend" in config  # a system benchmark and a job against a server have only some sections
    for key, default in _defaults(name, whole).items():
        stored = config.get(key)
        if type(stored) is dict and type(default) is dict:
            if not stored.keys() >= default.keys():
                updated[key] = stored | without(default, stored)
        elif whole and key not in config:
            updated[key] = dict(default) if type(default) is dict else default
    return updated


def section_defaults(section: Any) -> dict[str, Any]:
    """Of the fields that have one, as they are stored."""
    found: dict[str, Any] = {}
    for field in dataclasses.fields(section):
        value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if dataclasses.is_dataclass(value):
            found[field.name] = plain_values(value)
        elif value is not dataclasses.MISSING:
            found[field.name] = list(value) if isinstance(value, tuple) else value
    return found


@functools.lru_cache(maxsize=16)
def _defaults(workload: str, whole: bool) -> dict[str, Any]:
    sections = {name: kind for name, kind in typing.get_type_hints(Spec).items() if dataclasses.is_dataclass(kind)}
    values = section_defaults(Spec) | {name: section_defaults(kind) for name, kind in sections.items()}
    if whole:
        return for_workload(values, workload)
    if workload == "inference":  # of its model and hardware, a server's job has only the names
        return {"infer": without(values["infer"], IN_PROCESS_ONLY), "budget": values["budget"]}
    return {"hardware": values["hardware"]}
