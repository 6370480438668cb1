"""Watches OmegaConf resolve `${...}`, which it does with no limit and no cache."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from omegaconf import Container

from harness.config.errors import InputError
from harness.config.secrets import refuse_secret_interpolation

MAX_RESOLVED, MAX_CHARACTERS = 1_000, 1_000_000
_VARIABLE = re.compile(r"oc\.env:\s*['\"]?(\w+)")


@contextlib.contextmanager
def watched_interpolation() -> Iterator[None]:
    """Ten lines that each name the one before ten times would otherwise take hours."""
    resolve = Container._resolve_interpolation_from_parse_tree
    resolved, characters, refusal = 0, 0, None

    def counting(self: Container, *arguments: Any, **options: Any) -> Any:
        nonlocal resolved, characters, refusal
        try:
            text = str(options["value"]._value())
            for variable in _VARIABLE.findall(text):
                refuse_secret_interpolation(variable)
            resolved += 1 + text.count("${") // 2
            if resolved > MAX_RESOLVED or characters > MAX_CHARACTERS:
                raise InputError(
                    f"the interpolations expand past the limit of {MAX_RESOLVED:,} references or "
                    f"{MAX_CHARACTERS:,} characters. Write the values out."
                )
        except InputError as error:
            refusal = error
            raise
        node = resolve(self, *arguments, **options)
        characters += len(str(node)) * (100 if isinstance(node, Container) else 1)  # a node is far slower to copy
        return node

    Container._resolve_interpolation_from_parse_tree = counting  # type: ignore[method-assign]
    try:
        yield
    finally:
        Container._resolve_interpolation_from_parse_tree = resolve  # type: ignore[method-assign]
        if refusal:  # OmegaConf wraps it, or swallows it where an interpolation has a default
            raise refusal from None
