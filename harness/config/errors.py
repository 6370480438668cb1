"""The error for input that cannot be run, and help with misspellings."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The user's input is wrong. The command prints the message alone and exits with 2."""


def suggestion(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence that offers the nearest choice. When none is near it is `otherwise`, or lists the choices."""
    options = sorted(choices)
    if near := difflib.get_close_matches(word.lower(), options, n=1):
        return f"Did you mean {near[0]}?"
    if otherwise:
        return otherwise
    options = [option for option in options if word.lower() in option] or options
    listed = ", ".join(options[:24])
    return f"Choose from: {listed}{', ...' if len(options) > 24 else ''}."


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
