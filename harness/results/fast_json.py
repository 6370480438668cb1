"""JSON for whole stores. orjson halves the time of a large listing; what it refuses goes to the standard library.

It is a compiled package, so an offline GPU node may lack it.
"""

import contextlib
import json
import re
from typing import Any

try:
    import orjson
except ImportError:
    orjson = None  # type: ignore[assignment]


def loads(raw: bytes) -> Any:
    if orjson is not None:
        with contextlib.suppress(orjson.JSONDecodeError):
            return orjson.loads(raw)
    return json.loads(raw, parse_constant=_refuse_constant)


def dumps(document: Any) -> str:
    """Always ASCII, so that it is valid whatever the terminal's encoding."""
    if orjson is not None:
        with contextlib.suppress(orjson.JSONEncodeError):
            text = orjson.dumps(document).decode()
            return text if text.isascii() else re.sub(r"[^\x00-\x7f]+", lambda run: json.dumps(run[0])[1:-1], text)
    return json.dumps(document, allow_nan=False)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
