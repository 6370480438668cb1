"""A program that was written against a release keeps working. scripts/record_interface.py records each."""

import contextlib
import importlib
import json
from pathlib import Path

import griffe
import pytest

from harness.config.schema import declared_types
from harness.moved import MOVED
from scripts.record_interface import flags, package, presets, signature

RELEASES = {path.parent.name: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*/interface.json")}
released = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)


def takes_every_call(old, new):
    old, new = old.split(), new.split()
    for place, parameter in enumerate(old):
        forms = {parameter, parameter.rstrip("=") + "="}
        if parameter.startswith(":"):
            kept = any(form in new or form[1:] in new for form in forms)
        else:
            kept = parameter in new if parameter.startswith("*") else bool(forms & set(new[place : place + 1]))
        if not kept:
            return False
    known = {parameter.strip(":=") for parameter in old}
    return all(parameter.endswith("=") or parameter.strip(":=") in known for parameter in new)


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("a b= :c", True), ("a= b= c= :d=", True), ("a b= d= :c", True),
        ("a b :c", False), ("b= a :c", False), ("a :b= :c", False), ("a b=", False), ("a b= :c :d", False),
    ],
)  # fmt: skip
def test_the_check_of_signatures_tells_a_break_from_an_addition(new, kept):
    assert takes_every_call("a b= :c", new) == kept


def found(harness, path):
    old = max((module for module in MOVED if f"{path}.".startswith(f"{module}.")), key=len, default=None)
    for candidate in [path, *(home + path.removeprefix(old) for home in MOVED.get(old, ()))]:
        with contextlib.suppress(KeyError):
            return harness[candidate.removeprefix("harness.")]
    raise KeyError(path)


@released
def test_every_public_name_is_still_there_and_takes_the_same_calls(release):
    harness, broken = package(), {}
    for path, old in release["names"].items():
        try:
            member = found(harness, path)
            new = signature(member.final_target if member.is_alias else member)
        except (KeyError, griffe.AliasResolutionError):
            broken[path] = "gone"
            continue
        if old is not None and (new is None or not takes_every_call(old, new)):
            broken[path] = f"({old}) became ({new})"
    assert not broken, json.dumps(broken, indent=1)


@released
def test_every_command_flag_setting_and_preset_is_still_there(release):
    now = flags()
    assert not [(command, flag) for command, old in release["flags"].items() for flag in {*old} - {*now[command]}]
    assert not set(release["settings"]) - set(declared_types())
    assert not set(release["presets"]) - set(presets())


@released
def test_a_moved_module_imports_under_its_old_name(release):
    for old in MOVED:
        names = [name for path in release["names"] if (name := path.removeprefix(f"{old}.")).isidentifier()]
        module = importlib.import_module(old)
        assert not [name for name in names if not hasattr(module, name) and f"{old}.{name}" not in MOVED], old
