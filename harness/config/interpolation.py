"""Watches OmegaConf resolve `${...}`, which it does with no limit and no cache.

This wraps a private method of OmegaConf, which has no public hook that sees a reference being followed. The text alone
cannot tell, since a reference may be built by another. pyproject.toml pins the releases that have the method.
"""

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

from omegaconf import Container

from harness.config.errors import InputError
from harness.config.secrets import refuse_secret_interpolation

MAX_RESOLVED, MAX_CHARACTERS = 1_000, 1_000_000
ONE_AT_A_TIME = threading.RLock()  # Hydra's state and the wrapped method belong to the whole process.
_VARIABLE = re.compile(r"oc\.env:\s*['\"]?(\w+)")


@contextlib.contextmanager
def watched_interpolation() -> Iterator[None]:
    """Ten lines that each name the one before ten times would otherwise take hours."""
    with ONE_AT_A_TIME, _counted():
        yield


@contextlib.contextmanager
def _counted() -> Iterator[None]:
    resolve, thread = Container._resolve_interpolation_from_parse_tree, threading.get_ident()
    resolved, characters, refusal = 0, 0, None

    def counting(self: Container, *arguments: Any, **options: Any) -> Any:
        nonlocal resolved, characters, refusal
        if threading.get_ident() != thread:  # That is a caller's own config.
            return resolve(self, *arguments, **options)
        try:
            text = str(options["value"])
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
