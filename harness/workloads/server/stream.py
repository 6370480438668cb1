"""Reads one answer from server-sent events, as its bytes arrive. This is the client's hot path."""

import re
from array import array
from typing import Any

from harness.metrics.latency import Timing
from harness.results import fast_json
from harness.workloads.server.failures import Cause, Failure, message_in

MAX_EVENT_BYTES = 4 << 20
MAX_BYTES_A_TOKEN = 4096
MAX_OVERRUN, SPARE_TOKENS = 4, 64  # an answer may have this many times the tokens asked for, and these more
MAX_CHARACTERS_A_TOKEN = 64
MAX_LINES_A_TOKEN, SPARE_LINES = 16, 4096  # the spare ones are for keep-alive comments
_MIN_SILENCE_S = 0.005
_BROKEN_FINISHES = ("error", "abort")
_PLAIN_TEXT = re.compile(rb"[ !#-\[\]-~]+").fullmatch  # which JSON spells as it is
_SOLE_EVENT = re.compile(rb"data:[^\r\n]*\n\n").fullmatch


class Answer:
    """Fills in a Timing. `feed` and `close` raise Failure."""

    def __init__(self, timing: Timing, keep_text: bool = False) -> None:
        self.timing = timing
        self.done = False  # [DONE] came
        self.pieces: list[str] = []
        self.answer_pieces: list[str] = []
        self._keep_text = keep_text
        timing.chunks_s = self._chunks_s = array("d")
        self._room = MAX_EVENT_BYTES + MAX_BYTES_A_TOKEN * timing.asked_tokens
        self._lines_left = SPARE_LINES + MAX_LINES_A_TOKEN * timing.asked_tokens
        self._most_tokens = SPARE_TOKENS + MAX_OVERRUN * timing.asked_tokens
        self._characters_left = MAX_CHARACTERS_A_TOKEN * self._most_tokens
        self._rest = bytearray()
        self._data: list[bytes] = []
        self._after_cr = self._is_error = self._reasoned = self._answered = self._had_event = False
        self._stray = b""  # the start of whatever was no event, for the message
        self._only_text = b""  # of the last event, if that said nothing else
        self._before = self._after = b""  # the rest of that event
        self._texts = self._data_bytes = 0
        self._finished_s: float | None = None

    @property
    def progress_s(self) -> float:
        """When text last came. Keep-alive comments and empty chunks are no progress."""
        return self._chunks_s[-1] if self._chunks_s else self.timing.sent_s

    def feed(self, received: bytes, now_s: float) -> None:
        self._room -= len(received)
        if self._room < 0:
            raise self._past(f"{MAX_EVENT_BYTES >> 20} MiB and {MAX_BYTES_A_TOKEN >> 10} KiB a token")
        # A server's events mostly differ in their text alone, and such a one need not be parsed.
        if self._before and received.startswith(self._before) and received.endswith(self._after):
            text = received[len(self._before) : -len(self._after)]
            if self._lines_left >= 2 and _PLAIN_TEXT(text):
                self._lines_left -= 2
                return self._take_text(text.decode(), "", now_s)
        between_events = not (self._rest or self._data or self._after_cr or self._is_error)
        self._before = self._only_text = b""
        self._parse(received, now_s)
        if between_events and self._only_text and _SOLE_EVENT(received):
            before, *after = received.split(b'"%s"' % self._only_text)
            if len(after) == 1:
                self._before, self._after = before + b'"', b'"' + after[0]

    def _parse(self, received: bytes, now_s: float) -> None:
        if self._after_cr:
            received = received.removeprefix(b"\n")
        self._after_cr = received.endswith(b"\r")
        if b"\r" in received:
            received = received.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = received.split(b"\n")
        if lines and self._rest:
            lines[0] = bytes(self._rest) + lines[0]
            self._rest.clear()
        self._rest += rest  # in place, or a line that comes in small pieces would be copied for each
        if len(self._rest) > MAX_EVENT_BYTES:
            raise Failure(Cause.TOO_LARGE, f"a line is longer than {MAX_EVENT_BYTES >> 20} MiB")
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
                self._data_bytes += len(line)
            elif not line:
                self._dispatch(now_s)
            else:
                self._other_line(line)
        if self._data_bytes > MAX_EVENT_BYTES:
            raise Failure(Cause.TOO_LARGE, f"an event is longer than {MAX_EVENT_BYTES >> 20} MiB")
        self._lines_left -= len(lines)
        if self._lines_left < 0:
            raise self._past(f"{SPARE_LINES:,} lines and {MAX_LINES_A_TOKEN} a token")

    def close(self, now_s: float) -> None:
        """At the end of the body, or after [DONE]."""
        try:
            self.feed(b"\n\n", now_s)  # the last event may lack its blank line
        except Failure as failure:
            if failure.cause != Cause.MALFORMED:
                raise
            raise Failure(Cause.CUT_STREAM, "the stream ended inside an event") from None
        if self._stray and not self._had_event:
            raise Failure(Cause.MALFORMED, f"the reply is no event stream: {message_in(self._stray)}")
        if not self.done and self._finished_s is None:
            raise Failure(Cause.CUT_STREAM, f"the stream ended after {self._texts} chunk(s), with no finish_reason")
        if not self._chunks_s:
            raise Failure(Cause.NO_TEXT, "the answer held no text")
        self._add_silent_ending()

    def _past(self, limit: str) -> Failure:
        asked = self.timing.asked_tokens
        return Failure(Cause.TOO_LARGE, f"the stream ran past the limit of {limit}, with {asked:,} tokens asked for")

    def _other_line(self, line: bytes) -> None:
        if line.startswith(b"error:"):  # older llama.cpp
            raise Failure(Cause.STREAM_ERROR, message_in(line[6:]))
        if line.startswith(b"\xef\xbb\xbfdata:"):
            self._data.append(line[8:])
        elif line.startswith(b"event:"):
            self._is_error = line[6:].strip() == b"error"
        elif not line.startswith(b":") and len(self._stray) < 4096:
            self._stray += line[:4096]

    def _dispatch(self, now_s: float) -> None:
        data = b"\n".join(self._data).strip()
        self._data.clear()
        self._data_bytes = 0
        if self.done:
            return
        if self._is_error:
            raise Failure(Cause.STREAM_ERROR, message_in(data))
        if data == b"[DONE]":
            self.done = True
        elif data:
            self._had_event = True
            try:
                event = fast_json.loads(data)
                if event.get("error") or event.get("object") == "error":
                    raise Failure(Cause.STREAM_ERROR, message_in(data))
                if choices := event.get("choices"):
                    self._take_choice(choices[0], now_s)
                if usage := event.get("usage"):
                    self._only_text = b""
                    self._take_usage(usage)
            except (ValueError, RecursionError, AttributeError, LookupError, TypeError):
                raise Failure(Cause.MALFORMED, f"an event is no completion chunk: {message_in(data)}") from None

    def _take_choice(self, choice: Any, now_s: float) -> None:
        if delta := choice.get("delta"):
            text, thought = delta.get("content") or "", delta.get("reasoning_content") or delta.get("reasoning") or ""
        else:
            text, thought = choice.get("text") or "", ""
        if thought + text:
            self._take_text(text, thought, now_s)
        if reason := choice.get("finish_reason"):
            if reason in _BROKEN_FINISHES:
                raise Failure(Cause.STREAM_ERROR, f"the server ended the answer with finish_reason={reason}")
            self._finished_s = now_s
        elif not thought and text.isascii() and _PLAIN_TEXT(spelled := text.encode()):
            self._only_text = spelled

    def _take_text(self, text: str, thought: str, now_s: float) -> None:
        self._texts += 1
        self._characters_left -= len(thought) + len(text)
        if self._texts > self._most_tokens:
            raise self._past(f"{self._most_tokens:,} tokens")
        if self._characters_left < 0:
            raise self._past(f"{MAX_CHARACTERS_A_TOKEN * self._most_tokens:,} characters")
        if not self._chunks_s or self._chunks_s[-1] != now_s:  # events that arrive together are one chunk
            self._chunks_s.append(now_s)
        if self._keep_text:
            self.pieces.append(thought + text)
            self.answer_pieces.append(text)
        if not self._answered:
            self._reasoned, self._answered = self._reasoned or bool(thought), bool(text)
            if text and self._reasoned:
                self.timing.first_answer_s = now_s

    def _take_usage(self, usage: Any) -> None:
        timing = self.timing
        timing.input_tokens = _count(usage.get("prompt_tokens")) or None  # a 0 is a server that does not count
        timing.output_tokens = _count(usage.get("completion_tokens")) or None
        timing.cached_tokens = _count((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))
        if (timing.output_tokens or 0) > self._most_tokens:
            raise self._past(f"{self._most_tokens:,} tokens")

    def _add_silent_ending(self) -> None:
        """Special tokens are counted but have no text. Where an answer ends in them, it ends at its finish chunk."""
        chunks_s = self._chunks_s
        if self._finished_s is not None and (self.timing.output_tokens or 0) > self._texts:
            usual_gap_s = (chunks_s[-1] - chunks_s[0]) / max(len(chunks_s) - 1, 1)
            if self._finished_s - chunks_s[-1] > max(usual_gap_s / 2, _MIN_SILENCE_S):
                chunks_s.append(self._finished_s)


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None
