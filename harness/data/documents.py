"""Reads a text or JSON Lines file, plain or gzipped, as pieces of documents."""

import contextlib
import gzip
import io
import itertools
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from harness.config.errors import InputError
from harness.config.text_files import encoding_of

MAX_LINE_CHARACTERS = 1 << 26
_PIECE_CHARACTERS = 1 << 18
_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}


class Piece(NamedTuple):
    text: str
    starts_document: bool


def read_pieces(path: Path, text_key: str) -> Iterator[Piece]:
    """A text file is one document. In JSON Lines each line is one."""
    with open_text(path) as text:
        if _JSON_SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]}:
            yield from _documents(text, path, text_key)
        else:
            yield from _plain_text(text, path)


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            yield io.TextIOWrapper(stream, encoding=encoding_of(stream.peek(4)))
    except UnicodeError:
        raise InputError(f"data.path: {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"data.path: cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _plain_text(text: IO[str], path: Path) -> Iterator[Piece]:
    for number in itertools.count():
        piece = text.read(_PIECE_CHARACTERS) + text.readline(_PIECE_CHARACTERS)
        if not piece:
            return
        if "\0" in piece:
            raise InputError(f"data.path: {path} is binary, or UTF-16 without a byte-order mark. Save it as UTF-8.")
        yield Piece(piece, starts_document=number == 0)


def json_lines(text: IO[str], path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the number of its line."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), start=1):
        place = f"data.path: line {number} of {path}"
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(f"{place} is past the limit of {MAX_LINE_CHARACTERS} characters.")
        if not (line := line.lstrip("\ufeff").strip()):  # files joined with cat keep their marks
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object. JSON Lines holds one whole object on each line.")
        yield number, record


def _documents(text: IO[str], path: Path, text_key: str) -> Iterator[Piece]:
    for number, record in json_lines(text, path):
        document = record.get(text_key)
        if not isinstance(document, str):
            keys = ", ".join(list(record)[:8])[:200]
            place = f"data.path: line {number} of {path}"
            raise InputError(f"{place} has no text under {text_key!r}. Its keys are {keys}; set data.text_key.")
        if document:
            # JSON can spell half of a surrogate pair, which no tokenizer takes.
            yield Piece(document.encode(errors="replace").decode(), starts_document=True)
