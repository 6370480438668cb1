"""Reads `infer.trace`: arrival times and lengths in Mooncake's format."""

import math
from pathlib import Path
from typing import NamedTuple

from harness.config.errors import InputError
from harness.config.traffic_rows import Row, digest, read_rows, until_changed

BLOCK_TOKENS = 512
_MAX_TIMESTAMP_MS = 1e15


class Arrival(NamedTuple):
    at_s: float
    input_len: int
    output_len: int
    blocks: tuple[int, ...]  # numbered from 0 in the order of their first use

    @property
    def shared(self) -> tuple[tuple[int, int], ...]:
        """Each block with its tokens. The last may be short."""
        ends = enumerate(self.blocks)
        return tuple((block, min(BLOCK_TOKENS, self.input_len - place * BLOCK_TOKENS)) for place, block in ends)


class Trace(NamedTuple):
    arrivals: list[Arrival]  # the first is at 0
    sha256: str


@until_changed
def read_trace(path: Path) -> Trace:
    numbers: dict[int, int] = {}
    rows = sorted((_arrival(row, numbers) for row in read_rows("infer.trace", path)), key=lambda row: row[0])
    if not rows:
        raise InputError(f"infer.trace: {path} holds no request.")
    arrivals = [Arrival((at_ms - rows[0][0]) / 1e3, *rest) for at_ms, *rest in rows]  # type: ignore[arg-type]
    return Trace(arrivals, digest(arrivals))


def _arrival(row: Row, numbers: dict[int, int]) -> tuple[float, int, int, tuple[int, ...]]:
    fields = row.value if isinstance(row.value, dict) else {}
    if key := next((key for key in ("text_input", "messages", "session_id") if fields.get(key) is not None), None):
        raise row.refused(f"a trace replays times and lengths, not {key}. For texts or sessions, set infer.dataset")
    input_len, output_len = row.length(fields, "input_length"), row.length(fields, "output_length")
    at_ms, ids = fields.get("timestamp"), fields.get("hash_ids") or []
    if at_ms is None or input_len is None or output_len is None:
        raise row.refused("a row must be a JSON object with timestamp, input_length and output_length")
    if type(at_ms) not in (int, float) or not 0 <= at_ms <= _MAX_TIMESTAMP_MS:
        raise row.refused("timestamp must be a number of milliseconds, 0 or more")
    if not isinstance(ids, list) or any(type(block) is not int for block in ids):
        raise row.refused("hash_ids must list whole numbers")
    # Another count means another block size, and the replay would share the wrong number of tokens.
    if ids and len(ids) != (needed := math.ceil(input_len / BLOCK_TOKENS)):
        raise row.refused(
            f"input_length={input_len} is {needed} block(s) of {BLOCK_TOKENS} tokens, and hash_ids lists {len(ids)}"
        )
    return at_ms, input_len, output_len, tuple(numbers.setdefault(block, len(numbers)) for block in ids)
