"""A trace's JSON, one event at a time and within stated limits."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from harness.config.errors import InputError, first_line
from harness.config.text_files import encoding_of, open_bytes
from harness.traces.formats import HOW_TO_RECORD, refuse_other_profilers

MAX_TRACE_GIB = 8
MAX_EVENT_MIB = 8  # also of any string, and of what stands before or after the events
MAX_NESTING = 32
_MAX_BYTES = MAX_TRACE_GIB << 30
_BLOCK_CHARS = 1 << 16
_HEADER = ("deviceProperties", "distributedInfo", "baseTimeNanoseconds")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class _Guarded:
    """The file as UTF-8. The parser has no limits of its own, so each block is checked before it gets there."""

    def __init__(self, path: Path, text: io.TextIOBase) -> None:
        self._path, self._text = path, text
        self._size = self._depth = self._in_string = 0
        self._escape = b""
        self.since_event = 0
        self.ended = False

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        block = self._text.read(size).encode()
        self.ended = not block
        self._size += len(block)
        self.since_event += len(block)
        if self._size > _MAX_BYTES:
            raise _too_large(self._path)
        if self.since_event > MAX_EVENT_MIB << 20:
            raise InputError(
                f"{self._path} has a string, an event or a stretch without events past the limit of "
                f"{MAX_EVENT_MIB} MiB."
            )
        self._check_nesting(block)
        return block

    def _check_nesting(self, block: bytes) -> None:
        if b"\\" in (block := self._escape + block):
            block = block.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if block.endswith(b"\\") else b""
        marks = np.frombuffer(block.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
        if marks.size:
            in_string = (self._in_string + np.cumsum(marks == ord('"'))) & 1
            depths = self._depth + np.cumsum(_DEPTH_CHANGE[marks] * (1 - in_string))
            if depths.max() > MAX_NESTING:
                raise InputError(f"{self._path} is nested past the limit of {MAX_NESTING} levels.")
            self._depth, self._in_string = int(depths[-1]), int(in_string[-1])


def read_header(path: Path) -> dict[str, Any]:
    """The fields that we use, of those that the profiler writes before the events."""
    with _parsing(path) as (ijson, file):
        builder = ijson.ObjectBuilder()
        for prefix, token, value in ijson.parse(file, buf_size=_BLOCK_CHARS):
            if (prefix, token) == ("traceEvents", "start_array"):
                return builder.value
            if not prefix and token not in ("start_map", "map_key"):
                break
            if not prefix or prefix.partition(".")[0] in _HEADER:
                builder.event(token, value)
    raise InputError(f"{path} is JSON, but no trace of PyTorch's profiler: it has no traceEvents. {HOW_TO_RECORD}")


def read_events(path: Path) -> Iterator[Any]:
    """Native numbers take half the time to parse, but cannot hold the unsigned 64-bit ids that some events carry."""
    given = 0
    for native in (True, False):
        with _parsing(path) as (ijson, file):
            try:
                events = ijson.items(file, "traceEvents.item", buf_size=_BLOCK_CHARS, use_float=native)
                for number, event in enumerate(events, start=1):
                    file.since_event = 0
                    if number > given:
                        given = number
                        yield event
                return
            except ijson.JSONError as error:
                if not native or "integer overflow" not in first_line(error):
                    raise


@contextlib.contextmanager
def _parsing(path: Path) -> Iterator[tuple[Any, _Guarded]]:
    try:
        import ijson  # a run that is not profiled works without it
    except ImportError:
        raise InputError("reading a trace needs the package ijson. Install it: pip install ijson") from None
    with open_bytes(path) as raw:
        if path.stat().st_size > _MAX_BYTES:
            raise _too_large(path)
        if not (start := raw.read(1024)):
            raise InputError(f"{path} is empty.")
        refuse_other_profilers(path, start.decode("latin-1"))
        raw.seek(0)
        file = _Guarded(path, io.TextIOWrapper(raw, encoding_of(start[:4]), "replace", newline=""))  # type: ignore[type-var]
        try:
            yield ijson, file
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            if file.ended:
                raise InputError(
                    f"{path} is cut short: it ends inside its JSON. The job may have stopped, or the disk filled, "
                    "while it was written."
                ) from None
            raise InputError(f"{path} is not valid JSON: {first_line(error)[:80].rstrip('.')}.") from None


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} is past the limit of {MAX_TRACE_GIB} GiB, unpacked. Profile fewer steps.")
