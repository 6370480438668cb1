"""A program that was written against a release keeps working. scripts/record_interface.py records each."""

import json
from pathlib import Path

import griffe
import pytest

from harness.config.schema import declared_types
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


@released
def test_every_public_name_is_still_there_and_takes_the_same_calls(release):
    harness, broken = package(), {}
    for path, old in release["names"].items():
        try:
            member = harness[path.removeprefix("harness.")]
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
