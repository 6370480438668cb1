"""Makes each request's whole prompt, which in a conversation holds the real answers so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.backends.serving.packing import Piece
from harness.data.prompts import Prompts
from harness.data.sequences import Tokens
from harness.metrics.traffic import Request
from harness.workloads.scheduler import Pass


@dataclass
class Turn:
    request: Request
    prompt: Tokens
    answer: list[int] = field(default_factory=list)
    times_s: list[float] = field(default_factory=list)
    follows: "Turn | None" = None  # until all of that one's answer is in the prompt

    def catch_up(self) -> int | None:
        """Copies in the answer that it follows. Gives the place of its last token, if the host has yet to see that."""
        if (before := self.follows) is None:
            return None
        end = len(before.prompt) + len(before.answer)
        self.prompt[:end] = np.concatenate([before.prompt, before.answer])
        if len(before.answer) < before.request.output_len:
            return end
        self.follows = None
        return None


class Conversations:
    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self.turns: dict[int, Turn] = {}  # by request, for those that have begun and not ended
        self._latest: dict[int, Turn] = {}  # by slot

    def begin(self, slot: int, request: Request) -> Turn:
        turn = Turn(request, self._prompts.new_tokens(request))
        if request.turn:
            before = turn.follows = self._latest[slot]
            before.catch_up()
            turn.prompt = np.pad(turn.prompt, (len(before.prompt) + before.request.output_len, 0))
        self.turns[request.index] = self._latest[slot] = turn
        return turn

    def pieces(self, step: Pass, in_flight: Pass | None) -> tuple[Sequence[Piece], dict[int, int]]:
        """Also, for places in the pass, which token in flight goes there: the host sees a token a pass late."""
        pieces, carried = [], {}
        for slot, request, offset, start, length, ends in step.spans:
            turn = self.turns[request.index] if start else self.begin(slot, request)
            if (unseen := turn.catch_up()) is not None and start <= unseen < start + length:
                assert in_flight is not None
                carried[offset + unseen - start] = list(in_flight.seats).index(slot) if in_flight.prefill else slot
            pieces.append(Piece(slot, offset, start, turn.prompt[start : start + length], request.output_len * ends))
        return pieces, carried
