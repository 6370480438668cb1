"""The file that `--out` names."""

import argparse
import os.path
from pathlib import Path

from harness.config.errors import InputError
from harness.results.store import write_whole

_SUFFIXES = (".csv", ".md", ".html", ".jsonl", ".xlsx")


def out_path(arguments: argparse.Namespace) -> Path | None:
    """None stands for standard output."""
    for word in arguments.words:
        if word.lower().endswith(_SUFFIXES) and "=" not in word and not os.path.exists(word):  # noqa: PTH110 (any text)
            raise InputError(f"{word} is not a run. To write to it, put --out before it.")
    return None if arguments.out in (None, Path("-")) else arguments.out.expanduser()


def write_out(path: Path, text: str) -> None:
    try:
        write_whole(path, text)
    except OSError as error:
        raise InputError(f"--out: cannot write {path}: {error.strerror}.") from None
