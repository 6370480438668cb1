"""Why a request failed, and what the server said about it."""

import json
from enum import StrEnum
from typing import Any


class Cause(StrEnum):
    REFUSED = "refused"
    UNREACHABLE = "unreachable"  # DNS, routing or TLS
    REDIRECT = "redirect"
    HTTP_4XX = "http_4xx"
    HTTP_429 = "http_429"
    HTTP_5XX = "http_5xx"
    STALL = "stall"
    CUT_STREAM = "cut_stream"
    STREAM_ERROR = "stream_error"  # an error event, after status 200
    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    NO_TEXT = "no_text"
    CLIENT = "client"  # this machine ran out of files or ports
    EARLIER_TURN = "earlier_turn"  # failed, so this one was never sent
    NOT_SENT = "not_sent"  # it was due, and still waited for a place when the duration ended


class Failure(Exception):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(f"{cause}: {message}")
        self.cause, self.message = cause, message


def status_failure(status: int, body: bytes) -> Failure:
    if status < 400:
        cause = Cause.REDIRECT if status >= 300 else Cause.MALFORMED
        return Failure(cause, f"HTTP {status}" + (", and redirects are not followed" if status >= 300 else ""))
    cause = Cause.HTTP_5XX if status >= 500 else Cause.HTTP_429 if status == 429 else Cause.HTTP_4XX
    return Failure(cause, f"HTTP {status}: {message_in(body)}")


def message_in(body: bytes) -> str:
    """The sentence in an error body, which each server nests in its own way."""
    text = body.decode(errors="replace")
    try:
        found: Any = json.loads(text)
    except (ValueError, RecursionError):
        return text
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return found if isinstance(found, str) else text
