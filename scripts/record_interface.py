"""Prints what programs may rely on in a checkout: public names and signatures, commands, flags, settings and presets.

Run it on a release, as `PYTHONPATH=CHECKOUT python -P scripts/record_interface.py`, and keep the output in
tests/released/COMMIT/interface.json. The tests then hold every later version to it.
"""

import argparse
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

import harness
from harness.cli.main import COMMANDS
from harness.config.paths import CONF_DIR
from harness.config.schema import declared_types

_MARKS = {"positional-only": "/", "keyword-only": ":", "variadic positional": "*", "variadic keyword": "**"}


def package() -> Any:
    """Read from its source, so that no module needs its libraries."""
    checkout = Path(harness.__file__).parents[1]
    return griffe.load("harness", search_paths=[checkout], try_relative_path=False, allow_inspection=False)


def signature(member: Any) -> str | None:
    """Such as `a b= :c`, where = marks a default and : a keyword-only parameter. None for what is not called."""
    if not (member.is_function or member.is_class):
        return None
    if member.is_class and "NamedTuple" in map(str, member.bases):
        fields = [each for each in member.attributes.values() if "property" not in each.labels]
        return " ".join(each.name + "=" * (each.value is not None) for each in fields)
    if member.is_class and "StrEnum" in map(str, member.bases):
        return ""  # its `__new__` builds the members, and no caller reaches it
    return " ".join(
        _MARKS.get(each.kind.value, "") + each.name + "=" * (each.default is not None) for each in member.parameters
    )


def _public(parent: Any) -> Iterator[Any]:
    for name, member in parent.members.items():
        if not member.is_alias and not name.startswith("_"):
            yield member
            if member.is_module or member.is_class:
                yield from _public(member)


def flags() -> dict[str, list[str]]:
    found = {}
    for command in (*COMMANDS, "submitted"):
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"harness.cli.{command}").add_arguments(parser)
        found[command] = sorted(
            f"{flag} {choice}".strip()
            for action in parser._actions
            for flag in action.option_strings or [""]
            for choice in action.choices or [""]
            if flag or choice
        )
    return found


def presets() -> list[str]:
    return sorted(str(path.relative_to(CONF_DIR).with_suffix("")) for path in CONF_DIR.glob("*/*.yaml"))


if __name__ == "__main__":
    names = {member.path: signature(member) for member in _public(package())}
    record = {"names": dict(sorted(names.items())), "flags": flags(), "settings": sorted(declared_types())}
    print(json.dumps(record | {"presets": presets()}, indent=0))
