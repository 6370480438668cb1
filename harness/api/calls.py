"""What the API's functions share: the kinds of their arguments."""

import os
from collections.abc import Callable, Sequence

from harness.config.errors import InputError

Log = Callable[[str], object]  # takes each line of progress and each warning, as `print` does
PathName = str | os.PathLike[str]


def silent(line: str) -> None:
    """Drops the line."""


def path_text(name: str, path: PathName) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} takes a path, not {type(path).__name__}.")
    return os.fsdecode(path)


def folder_text(name: str, path: PathName | None) -> str | None:
    return None if path is None else path_text(name, path)


def check_overrides(overrides: Sequence[object]) -> None:
    for override in overrides:
        if not isinstance(override, str):
            raise InputError(
                f'an override is text, such as "model=tiny", not {type(override).__name__}. '
                "Pass each as an argument of its own, or a list as *overrides."
            )
