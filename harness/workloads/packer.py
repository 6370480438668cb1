"""Cuts the prompts that wait, in their order, into the spans of packed passes."""

import bisect
from collections import deque
from typing import NamedTuple

from harness.config.spec import Spec
from harness.estimate.lengths import pass_widths, piece_alignment
from harness.metrics.traffic import Request


class Span(NamedTuple):
    slot: int
    request: Request
    offset: int  # in the pass
    start: int  # in the prompt
    length: int
    ends: bool


class Packer:
    """With `infer.prefill_chunk` every pass is filled. Without it, only a prompt too long for any pass is cut."""

    def __init__(self, spec: Spec) -> None:
        self.widths, self._alignment, self._cuts = pass_widths(spec), piece_alignment(spec), spec.infer.prefill_chunk
        self.waiting: deque[tuple[int, Request, int]] = deque()  # each with its slot and its whole prompt's length
        self._filled = 0  # of the first

    def clear(self) -> None:
        self.waiting.clear()
        self._filled = 0

    def take(self, room: int | None = None) -> tuple[int, list[Span]]:
        """The next pass's width, and its spans."""
        spans: list[Span] = []
        offset, room = 0, room or self.widths[-1]
        while self.waiting and offset < room:
            slot, request, prompt = self.waiting[0]
            length = min(prompt - self._filled, room - offset)
            ends = self._filled + length == prompt
            if spans and not ends and not self._cuts:
                break
            spans.append(Span(slot, request, offset, self._filled, length, ends))
            self._filled = 0 if ends else self._filled + length
            if ends:
                self.waiting.popleft()
            offset += length + -length % self._alignment
        return self.widths[bisect.bisect_left(self.widths, spans[-1].offset + spans[-1].length)], spans
