"""Command-line overrides: checks their keys, lets text be typed without Hydra's quoting, and expands sweeps."""

import itertools
import json
import math
import os.path
import re
from collections.abc import Callable, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from harness.config.errors import InputError, suggestion
from harness.config.hardware_names import hardware_named
from harness.config.schema import declared_types, is_section, is_text, key_named
from harness.config.spec import MAX_RUNS

GROUPS = ("workload", "backend", "model", "precision", "hardware", "recipe", "usecase", "cluster")
OPEN_SECTIONS = ("env.", "megatron.", "cluster.env.", "infer.extra_body.", "infer.headers.")  # not in the schema
_MAPPINGS = ("infer.extra_body", "infer.headers")
_OPTIONAL_GROUPS = ("model", "precision", "cluster")
MAX_SWEEP_POINTS = MAX_RUNS
MAX_PARSED = 32_768  # characters of a value that is not plain text
_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>infer\.headers\.[\w-]+|[\w.]+)(=(?P<value>.*))?", re.DOTALL)
_IN_QUOTES = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_QUOTED = re.compile(rf"{_IN_QUOTES}\s*(?:,.*)?", re.DOTALL)  # as Hydra quotes a value, or the first of a sweep

Options = Callable[[str], list[str]]


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def expand(overrides: Sequence[str], options: Options, sweep: bool, config_dir: str | None = None) -> list[list[str]]:
    """The overrides of each point, in Hydra's order. Without `sweep` there is one point."""
    axes = [_choices(override, options, sweep, config_dir) for override in overrides]
    points = math.prod(len(axis) for axis in axes)
    if not 0 < points <= MAX_SWEEP_POINTS:
        raise InputError(f"a sweep takes 1 to {MAX_SWEEP_POINTS} points, and this one has {points}.")
    expanded = [list(point) for point in itertools.product(*axes)]
    check_run_count(sum(map(_typed_repeats, expanded)))  # composing them all would take a minute
    return expanded


def check_run_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"a sweep's points times their repeats come to {runs} or more, past the limit of {MAX_RUNS}.")


def _typed_repeats(point: Sequence[str]) -> int:
    typed = (re.fullmatch(r"repeats=(\d{1,30})", override) for override in reversed(point))
    return next((int(match[1]) for match in typed if match), 1)


def _choices(override: str, options: Options, sweep: bool, config_dir: str | None) -> list[str]:
    match = _OVERRIDE.fullmatch(override)
    if not match or (match["value"] is None and match["prefix"] != "~"):
        raise InputError(f"{override!r} is not an override. Write KEY=VALUE, such as model=tiny or train.steps=20.")
    key, value = match["key"], match["value"]
    _check_key(key)
    if match["prefix"] == "~":
        if is_section(key) and key not in _OPTIONAL_GROUPS:
            raise InputError(f"{override}: every job has {key}. Set it, or write KEY=null to drop one setting.")
        return [override]
    # Every key is known by now, so Hydra's + would only get in the way, except that the open sections need it.
    target = f"++{key}" if key.startswith((*OPEN_SECTIONS, *_MAPPINGS)) else key
    if key.startswith(_MAPPINGS) and not is_text(key):
        value = _from_json(value)
    if is_text(key) and value != "null" and not _QUOTED.fullmatch(value):
        whole = not sweep or os.path.exists(value)  # noqa: PTH110 (it takes any text without raising)
        return [f"{target}={_quoted(part)}" for part in ([value] if whole else value.split(","))]
    if key == "profile.ranks" and value != "null" and not value.startswith("["):
        value = f"[{value}]"  # so that `all` and `0,8` need no brackets, which a shell would want quoted
    values = _parsed_values(key, value, options, sweep)
    if key in GROUPS:
        values = [_option(key, name, options, config_dir) for name in values]
    return [f"{target}={choice}" for choice in values]


def _check_key(key: str) -> None:
    known = declared_types()
    if key not in known and not key.startswith(OPEN_SECTIONS):
        otherwise = "`harness run --cfg job` prints the settings."
        hint = f"Did you mean {meant}?" if (meant := key_named(key)) else suggestion(key, known, otherwise)
        raise InputError(f"unknown setting {key}. {hint}")


def _parsed_values(key: str, value: str, options: Options, sweep: bool) -> list[str]:
    if len(value) > MAX_PARSED:
        raise InputError(f"{key}: the value is longer than the limit of {MAX_PARSED:,} characters.")
    try:
        parsed = OverridesParser.create().parse_overrides([f"{key}={value}"])[0]
    except (HydraException, RecursionError):
        if key in GROUPS:
            return [value]
        if key == "infer.headers":  # its text may hold a secret
            raise InputError("infer.headers: cannot read the value. Write infer.headers.NAME=VARIABLE.") from None
        raise InputError(f"{key}: cannot read the value {value[:80]!r}.") from None
    if not parsed.is_sweep_override():
        return [value]
    if not sweep:
        raise InputError(
            f"{key}={value} has several values. Add -m to `harness run`, `plan` or `submit` to sweep them. "
            "In Python, call harness.sweep, or harness.plan with sweep=True."
        )
    if isinstance(pattern := parsed.value(), Glob):
        return pattern.filter(options(key))
    if not parsed.is_discrete_sweep():
        raise InputError(f"{key}={value} has no fixed points. List them, or use range().")
    if isinstance(pattern, RangeSweep):  # a shuffled range is written out before its first value is given
        size = ((pattern.stop or 0) - (pattern.start or 0)) / pattern.step if pattern.step else math.inf
        if not size <= MAX_SWEEP_POINTS:
            raise InputError(f"a sweep takes 1 to {MAX_SWEEP_POINTS} points, and {key}={value[:80]} has more.")
    return list(itertools.islice(parsed.sweep_string_iterator(), MAX_SWEEP_POINTS + 1))


def _option(group: str, name: str, options: Options, config_dir: str | None) -> str:
    name = name.strip("'\"")
    known = options(group)
    for candidate in (name, name.removesuffix("_config")):
        if candidate in known:
            return candidate
    if group == "hardware" and (option := hardware_named(name, config_dir)):
        return option
    if group == "model" and "/" in name:
        raise InputError(f"unknown model {name}. For a Hugging Face model write model=hf model.source={name}.")
    raise InputError(f"unknown {group} {name!r}. {suggestion(name, known)}")


def _from_json(text: str) -> str:
    """A request's fields are pasted as JSON, whose quoted keys Hydra cannot read."""

    def written(value: object) -> str:
        if isinstance(value, dict):
            escaped = (re.sub(r"([\\()\[\]{}:=, ])", r"\\\1", name) for name in value)
            return (
                "{"
                + ",".join(f"{name}:{written(item)}" for name, item in zip(escaped, value.values(), strict=True))
                + "}"
            )
        if isinstance(value, list):
            return "[" + ",".join(map(written, value)) + "]"
        return _quoted(value) if isinstance(value, str) else json.dumps(value)

    try:
        return written(json.loads(text)) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text


def _quoted(text: str) -> str:
    """Hydra also reads the whole override as an interpolation, so the quotes inside a `${...}` must stay unescaped."""
    inner = re.search(r"['\"]", text.partition("${")[2])
    return QuotedString(text=text, quote=Quote.double if inner and inner[0] == "'" else Quote.single).with_quotes()
