"""The rows of a dataset or a trace, each with the place that an error names."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from harness.config.errors import InputError
from harness.config.text_files import read_text

T = TypeVar("T")
MAX_FILE_MIB = 1024
MAX_ROWS = 1_000_000
MAX_LENGTH = 10_000_000  # tokens of one prompt or answer
_SPACE = re.compile(r"\s*")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')


class Row(NamedTuple):
    source: str  # the setting and its file
    line: int
    value: Any

    def refused(self, why: str) -> InputError:
        return InputError(f"{self.source}, line {self.line}: {why}.")

    def length(self, fields: dict[str, Any], *names: str) -> int | None:
        """A count of tokens, under the first of these names that is there."""
        name = next((name for name in names if fields.get(name) is not None), None)
        if name is None:
            return None
        value = fields[name]
        if type(value) not in (int, float) or not 1 <= value <= MAX_LENGTH or value % 1:
            raise self.refused(f"{name} must be a whole number from 1 to {MAX_LENGTH:,}")
        return int(value)


def read_rows(setting: str, path: Path) -> Iterator[Row]:
    """JSON Lines, one JSON list, or else lines of text. A name that ends in .txt is always text."""
    try:
        text = read_text(path, MAX_FILE_MIB)
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None
    source = f"{setting}: {path}"
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        raise InputError(f"{source} is a table. Save it as JSON Lines.")
    is_json = suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".txt" and bool(_JSON_START.match(text)))
    rows = _json_rows(source, text) if is_json else _lines(source, text)
    for count, row in enumerate(rows):
        if count == MAX_ROWS:
            raise row.refused(f"the file is past the limit of {MAX_ROWS:,} rows")
        yield row


def until_changed(read: Callable[[Path], T]) -> Callable[[str], T]:
    """Reads a file once for all the points of a sweep."""
    cached = functools.lru_cache(maxsize=2)(lambda path, _: read(path))

    def current(name: str) -> T:
        path = Path(name)
        try:
            status = path.stat()
        except OSError:
            return read(path)  # which says why
        return cached(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    return current


def digest(items: Iterable[Any]) -> str:
    """Of what was read, so a file's place, encoding and compression do not count."""
    found = hashlib.sha256()
    for item in items:
        found.update(json.dumps(item).encode())
    return found.hexdigest()


def _lines(source: str, text: str) -> Iterator[Row]:
    for number, match in enumerate(re.finditer(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)", text), start=1):
        if line := match[1].lstrip("\ufeff").strip():  # files joined with cat keep their marks
            yield Row(source, number, line)


def _json_rows(source: str, text: str) -> Iterator[Row]:
    """Decodes value by value, which tells each one's line however the file is laid out."""
    text = text.replace("\n\ufeff", "\n")
    decode, at, line, counted = json.JSONDecoder().raw_decode, _after_space(text, 0), 1, 0
    if in_list := text.startswith("[", at):
        at = _after_space(text, at + 1)
    while at < len(text) and not (in_list and text[at] == "]"):
        line, counted = line + text.count("\n", counted, at), at
        row = Row(source, line, None)
        try:
            value, at = decode(text, at)
        except RecursionError:
            raise row.refused("this row is nested too deeply") from None
        except ValueError as error:
            raise row.refused(f"this row is not valid JSON ({str(error)[:120]})") from None
        yield row._replace(value=value)
        at = _after_space(text, at)
        if in_list and text.startswith(",", at):
            at = _after_space(text, at + 1)
    if in_list and text[at:].strip() != "]":
        raise Row(source, line, None).refused("the list is cut short here, or more follows its end")


def _after_space(text: str, at: int) -> int:
    return match.end() if (match := _SPACE.match(text, at)) else at
