"""The file that is imported, read within stated limits."""

import functools
import hashlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.config.errors import InputError
from harness.config.text_files import encoding_of, open_bytes, read_text

MAX_LINE_CHARS = 1 << 20
MAX_JSON_MIB = 256
MAX_NESTING = 32
MAX_JSON_OBJECTS = 2_000_000  # with lists; an export of 10,000 runs has about 300,000
MAX_JSON_VALUES = 20_000_000
_MAX_NAMED = 20
_HEAD_BYTES = 1 << 16
_ESCAPES = ("\x1b[", "^[[", "#033[")  # also as `cat -v` and syslog spell it
_COLOURS = [re.compile(re.escape(escape) + "[0-9;?]*[A-Za-z]") for escape in _ESCAPES]
_BETWEEN_DOCUMENTS = re.compile(r"\s*")


class Source:
    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file. Name one log or result file.")
        self.path = path
        self._notes: dict[str, dict[str, None]] = {}
        with open_bytes(path) as file:
            start = file.read(_HEAD_BYTES)
        self._encoding = encoding_of(start[:4])
        self.head = start.decode(self._encoding, "replace")

    def note(self, what: str, which: str) -> None:
        """Something that the user must hear of, and that belongs to no result."""
        self._notes.setdefault(what, {})[which] = None

    def notes(self) -> Iterator[str]:
        for what, named in self._notes.items():
            more = f" and {len(named) - _MAX_NAMED:,} more" if len(named) > _MAX_NAMED else ""
            yield f"{self.path.name}: {what}: {', '.join(list(named)[:_MAX_NAMED])}{more}."

    @functools.cached_property
    def sha256(self) -> str:
        """Of the unpacked content, so a file and its gzipped copy are one."""
        digest = hashlib.sha256()
        with open_bytes(self.path) as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()

    def lines(self, markers: Sequence[str] = ()) -> Iterator[str]:
        """One at a time, without colour codes. A progress bar's carriage return ends a line too.

        With markers, text that is far from all of them is passed over, many times faster.
        """
        before, follows_marker = "", False
        for block in self._blocks():
            marked = not markers or any(marker in block for marker in markers)
            if marked or follows_marker:
                yield from io.StringIO(
                    functools.reduce(lambda text, code: code.sub("", text), _COLOURS, before + block)
                )
            before, follows_marker = "" if marked or follows_marker else block, marked

    def holds(self, markers: Sequence[str]) -> bool:
        return any(marker in block for block in self._blocks() for marker in markers)

    def _blocks(self) -> Iterator[str]:
        """Of whole lines."""
        with open_bytes(self.path) as file:
            text = io.TextIOWrapper(file, self._encoding, "replace")  # type: ignore[type-var]
            passed = 0
            while block := text.read(MAX_LINE_CHARS):
                rest, passed = text.readline(MAX_LINE_CHARS + 2), passed + block.count("\n")
                if len(block) - block.rfind("\n") - 1 + len(rest) > MAX_LINE_CHARS + 1:
                    raise InputError(
                        f"{self.path}, line {passed + 1}: past the limit of {MAX_LINE_CHARS:,} characters."
                    )
                passed += 1
                yield (block + rest).replace("\xa0", " ")  # as in text pasted from a web page

    def documents(self) -> list[Any]:
        """One JSON document, the items of a list, or one document after another."""
        self._check_json_size()
        text, decoder = read_text(self.path, MAX_JSON_MIB), json.JSONDecoder()
        found: list[Any] = []
        too_deep = InputError(f"{self.path} is nested past the limit of {MAX_NESTING} levels.")
        end = 0
        while (start := _BETWEEN_DOCUMENTS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            try:
                document, end = decoder.raw_decode(text, start)
            except RecursionError:
                raise too_deep from None
            except ValueError as error:
                raise InputError(f"{self.path} is not valid JSON: {error}.") from None
            if not isinstance(document, dict | list):
                raise InputError(
                    f"{self.path} is not valid JSON: a bare value follows the document at character {start}."
                )
            if _too_deep(document):
                raise too_deep
            found += document if isinstance(document, list) else [document]
        return found

    def _check_json_size(self) -> None:
        """Before it is parsed, since two characters can become an object of 64 bytes."""
        brackets = values = size = 0
        with open_bytes(self.path) as file:
            while size <= MAX_JSON_MIB << 20 and (block := file.read(1 << 20)):
                brackets += len(block) - len(block.translate(None, b"{}[]"))
                values, size = values + block.count(b","), size + len(block)
                if brackets > 2 * MAX_JSON_OBJECTS or values > MAX_JSON_VALUES:
                    raise InputError(
                        f"{self.path} is past the limit of {MAX_JSON_OBJECTS:,} objects and lists, or "
                        f"{MAX_JSON_VALUES:,} values, in JSON. Split it, or save it without each request's details."
                    )


def _too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_NESTING):
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return False
    return True
