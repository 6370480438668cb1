"""Hides the secrets in results that leave the store. An earlier release, or someone else's, may have stored some."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from harness.config.secrets import HIDDEN, Secrets
from harness.results.record import Result

_VARIABLES = ("env", "environment")


def without_secrets(results: Sequence[Result]) -> tuple[list[Result], list[str]]:
    """With the ids of those that held one."""
    secrets = Secrets()

    @functools.cache  # runs repeat most of their text
    def hidden_text(text: str, variable: str) -> str:
        return HIDDEN if variable and secrets.are_in(text, variable) else secrets.hidden(text)

    def hidden(section: dict[str, Any], variables: bool = False) -> dict[str, Any]:
        return {
            name: hidden_text(value, name * variables) if type(value) is str else value
            for name, value in section.items()
        }

    def hidden_in(part: dict[str, Any], sections: Sequence[str]) -> dict[str, Any]:
        inner = {name: hidden(part[name], name in _VARIABLES) for name in sections if type(part.get(name)) is dict}
        return hidden(part) | inner

    shared, holders = [], []
    for result in results:
        config = hidden_in(result.config, ("env", "infer", "data", "megatron"))
        system, error = hidden_in(result.system, _VARIABLES), result.error and hidden_text(result.error, "")
        if (config, system, error) != (result.config, result.system, result.error):
            result = dataclasses.replace(result, config=config, system=system, error=error)
            holders.append(result.id)
        shared.append(result)
    return shared, holders
