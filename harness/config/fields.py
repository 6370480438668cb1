"""Checks each value by itself, against the choices or bounds on its field."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any, Literal

from harness.bounds import bounds_of
from harness.config.errors import InputError, suggestion

MAX_TEXT = 4096
_types_of = functools.cache(typing.get_type_hints)


def check_fields(section: Any, values: Mapping[str, Any], prefix: str = "") -> None:
    """`section` is the dataclass that declares the values. A null is not checked."""
    for name, kind in _types_of(section).items():
        key, value = prefix + name, values.get(name)
        if value is None or key == "device":  # `auto` is resolved later
            continue
        if dataclasses.is_dataclass(kind):
            check_fields(kind, value, f"{key}.")
        elif typing.get_origin(kind) is Literal and value not in typing.get_args(kind):
            raise InputError(f"{key}: unknown value {value!r}. {suggestion(str(value), typing.get_args(kind))}")
        elif isinstance(value, str) and not (0 < len(value) <= MAX_TEXT and "\0" not in value):
            raise InputError(f"{key} must be 1 to {MAX_TEXT} characters of text.")
        elif type(value) in (int, float) and (problem := bounds_of(section)[name].problem(value)):
            raise InputError(f"{key}={value} {problem}.")
