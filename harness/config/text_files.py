"""Opening text as people save it: UTF-8, UTF-16 or UTF-32 with a byte-order mark, or Excel's Windows-1252."""

import contextlib
import gzip
import json
import math
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from harness.config.errors import InputError

_WIDE = ("utf_32", "utf_16")
_ENCODINGS = [*_WIDE, "utf_8", "cp1252"]  # in order of preference


def text_of(data: bytes) -> str:
    """Raises UnicodeError for what is not text."""
    # Tables and logs are not prose, so how much a reading looks like a language must not count.
    readings = from_bytes(
        data, steps=1, chunk_size=64, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    reading = min(readings, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if reading is None or "\0" in str(reading):
        raise UnicodeError("not text in a known encoding")
    return str(reading)


def encoding_of(start: bytes) -> str:
    """The encoding of a stream. Its start may end inside a character, so only the byte-order mark can tell."""
    marked, _ = identify_sig_or_bom(start)
    return marked.replace("_", "-") if marked in _WIDE else "utf-8-sig"


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[BufferedIOBase]:
    """The file's content, unpacked if it is gzipped, whatever its name."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a gzip file that is damaged or cut short.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def read_text(path: Path, max_mib: int) -> str:
    """A whole file, plain or gzipped."""
    with open_bytes(path) as file:
        raw = file.read((max_mib << 20) + 1)
    if len(raw) > max_mib << 20:
        raise InputError(f"{path} is larger than the limit of {max_mib} MiB.")
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
    try:
        return text_of(raw)
    except UnicodeError:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None


def read_json_object(path: Path, max_mib: int) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path, max_mib))
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold one JSON object.")
    return document
