"""The kind of traffic that an inference run had. A result that says nothing had random prompts with nothing shared."""

import hashlib
import json
from typing import Any

from harness.config.spec import InferSpec
from harness.results.record import Result, flat_config

_FILES = {"infer.dataset": "dataset", "infer.trace": "trace", "data.path": "text"}
_SHAPES = {
    "input_spread": "input spread {}",
    "prefix_len": "{}-token prefix",
    "prefixes": "{} prefixes",
    "turns": "{} turns",
}
_HASH_DIGITS, _MOST_CHARACTERS = 12, 60


def settings_by_content(result: Result) -> dict[str, Any]:
    """The flat config with a hash for each file of traffic, so that a moved file is the same and a changed one not."""
    settings, recorded = flat_config(result.config), _recorded(result)
    hashes = {key: recorded.get(f"{name}_sha256") for key, name in _FILES.items()}
    return settings | {key: str(found)[:_HASH_DIGITS] for key, found in hashes.items() if found}


def traffic_kind(result: Result) -> dict[str, Any]:
    """Never with a setting left out, which would match any value."""
    settings = settings_by_content(result)
    kind = {key: settings.get(key) or "none" for key in _FILES}
    kind |= {f"infer.{name}": settings.get(f"infer.{name}") or getattr(InferSpec, name) for name in _SHAPES}
    kind["infer.extra_body"] = json.dumps(settings.get("infer.extra_body") or {}, sort_keys=True)
    return kind | {"imported traffic": str(_recorded(result).get("imported") or "none")}


def traffic_words(result: Result) -> list[str]:
    """What sets it apart from plain traffic. Two kinds never have the same words."""
    kind = traffic_kind(result)
    words = [f"{name} {kind[key]}" for key, name in _FILES.items() if kind[key] != "none"]
    shapes = ((name, form, kind[f"infer.{name}"]) for name, form in _SHAPES.items())
    words += [form.format(value) for name, form, value in shapes if value != getattr(InferSpec, name)]
    if (body := kind["infer.extra_body"]) != "{}":
        short = f"{body[:_MOST_CHARACTERS]}... {hashlib.sha256(body.encode()).hexdigest()[:_HASH_DIGITS]}"
        words.append(min(body, short, key=len))
    return words + [kind["imported traffic"]] * (kind["imported traffic"] != "none")


def from_a_file(result: Result) -> bool:
    """Whether a dataset or a trace, and not `infer.input_len`, sized its prompts."""
    return bool(result.setting("infer.dataset") or result.setting("infer.trace"))


def _recorded(result: Result) -> dict[str, Any]:
    return traffic if type(traffic := result.method.get("traffic")) is dict else {}
