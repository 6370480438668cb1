"""The file that `--out` names."""

import argparse
import os.path
from collections.abc import Collection
from pathlib import Path

from harness.config.errors import InputError
from harness.results.store import write_whole

_SUFFIXES = (".csv", ".md", ".html", ".jsonl", ".xlsx")
_FORMAT_SUFFIXES = (
    ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".md", ".html", ".htm", ".xml", ".yaml", ".yml", ".toml", ".tex",
    ".parquet", ".pq", ".feather", ".arrow", ".avro", ".orc", ".h5", ".hdf5", ".pkl", ".pickle", ".npy", ".npz",
    ".db", ".sqlite", ".sqlite3", ".duckdb", ".xls", ".xlsx", ".ods", ".numbers", ".doc", ".docx", ".pptx",
    ".pdf", ".png", ".jpg", ".jpeg", ".svg", ".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz",
)  # fmt: skip


def out_path(arguments: argparse.Namespace) -> Path | None:
    """None stands for standard output."""
    for word in arguments.words:
        if word.lower().endswith(_SUFFIXES) and "=" not in word and not os.path.exists(word):  # noqa: PTH110 (any text)
            raise InputError(f"{word} is not a run. To write to it, put --out before it.")
    return None if arguments.out in (None, Path("-")) else arguments.out.expanduser()


def refuse_other_format(path: Path | None, written: Collection[str], way_out: str) -> None:
    """A name that promises a format must not get another. Any other ending, such as .txt or a date, is free."""
    if path and (suffix := path.suffix.lower()) in _FORMAT_SUFFIXES and suffix not in written:
        raise InputError(f"--out {path.name}: this command does not write {suffix}. {way_out}")


def write_out(path: Path, text: str) -> None:
    try:
        write_whole(path, text)
    except OSError as error:
        raise InputError(f"--out: cannot write {path}: {error.strerror}.") from None
