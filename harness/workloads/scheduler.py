"""Continuous batching: which pass comes next. Answers have set lengths, so it never needs to see a token."""

import dataclasses
import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from harness.config.spec import Spec
from harness.estimate.lengths import packs_prompts, pass_widths, whole_prompts
from harness.estimate.serving import prefill_batch
from harness.metrics.traffic import Request
from harness.workloads.packer import Packer, Span


@dataclass(frozen=True)
class Pass:
    prefill: bool
    rows: int  # in a decode step, the first slots, of which some may be idle; in a packed pass, its width
    seats: dict[int, Request]  # by slot: those that get a token
    spans: Sequence[Span] = ()  # of a packed pass


class Scheduler:
    """Prompts go first, as soon as a slot is free. With `infer.prefill_chunk`, a decode step follows each chunk."""

    def __init__(self, spec: Spec, requests: Sequence[Request]) -> None:
        self._requests, self._prefill_batch = requests, prefill_batch(spec)
        self._openers = [request for request in requests if not request.turn]
        self._prompts = list(whole_prompts(requests, spec.infer.input_len))
        self._packer = Packer(spec) if packs_prompts(spec.infer) else None
        self._slots, self._chunks = spec.infer.concurrency, spec.infer.prefill_chunk > 0
        self._free = list(range(self._slots))
        self._next_turns: list[tuple[int, Request]] = []  # a conversation keeps its slot
        self._running: dict[int, Request] = {}
        self._last_steps: dict[int, list[int]] = {}  # decode step: the slots that it finishes
        self._steps = self.started = 0  # conversations
        self._owes_a_step = self._closed = False
        self._to_start = len(self._openers)

    @property
    def finished(self) -> bool:
        to_start = self.started < self._to_start or self._next_turns
        return not (to_start or self._running or (self._packer and self._packer.waiting))

    def close(self, due: int) -> None:
        """No request starts from now on, but for those of the first `due` that have a free slot."""
        if not self._closed:
            self._closed, self._to_start = True, min(max(due, self.started), self.started + len(self._free))
            self._next_turns.clear()

    def next_pass(self, due: int) -> Pass | None:
        """The first `due` conversations have arrived. None if there is nothing to do until another does."""
        arrived = min(min(due, self._to_start) - self.started, len(self._free))
        if self._packer:
            seated = [*self._next_turns, *self._seat(arrived).items()]
            self._next_turns.clear()
            self._packer.waiting.extend((slot, request, self._prompts[request.index]) for slot, request in seated)
            if self._packer.waiting and not (self._owes_a_step and self._running):
                width, spans = self._packer.take()
                self._owes_a_step = self._chunks
                return Pass(True, width, self._run({span.slot: span.request for span in spans if span.ends}), spans)
        elif waiting := min(arrived, self._prefill_batch):
            # Few distinct shapes, because each one is compiled.
            count = waiting if waiting == self._prefill_batch else 1 << waiting.bit_length() - 1
            return Pass(True, count, self._run(self._seat(count)))
        if not self._running:
            return None
        step = Pass(False, min(1 << max(self._running).bit_length(), self._slots), dict(self._running))
        self._steps, self._owes_a_step = self._steps + 1, False
        for slot in self._last_steps.pop(self._steps, ()):
            self._leave(slot, self._running.pop(slot))
        return step

    def _seat(self, count: int) -> dict[int, Request]:
        self.started += count
        return {heapq.heappop(self._free): request for request in self._openers[self.started - count : self.started]}

    def _run(self, seats: dict[int, Request]) -> dict[int, Request]:
        for slot, request in seats.items():
            if request.output_len == 1:
                self._leave(slot, request)
            else:
                self._running[slot] = request
                self._last_steps.setdefault(self._steps + request.output_len - 1, []).append(slot)
        return seats

    def _leave(self, slot: int, request: Request) -> None:
        following = self._requests[(request.index + 1) % len(self._requests)]
        if following.turn and not self._closed:
            self._next_turns.append((slot, following))
        else:
            heapq.heappush(self._free, slot)


def shapes_needed(spec: Spec, requests: Sequence[Request]) -> list[tuple[bool, int]]:
    """Each (prefill, rows) that the run may meet, largest first."""
    infer = spec.infer
    if packs_prompts(infer):
        shapes = {(True, width) for width in pass_widths(spec)} | _every_batch(False, infer.concurrency)
    elif infer.rate or infer.output_spread or infer.duration_s:
        shapes = _every_batch(True, prefill_batch(spec)) | _every_batch(False, infer.concurrency)
    else:
        rehearsal = Scheduler(spec, [dataclasses.replace(r, output_len=min(r.output_len, 2)) for r in requests])
        shapes = {(step.prefill, step.rows) for step in iter(lambda: rehearsal.next_pass(len(requests)), None)}
    return sorted(shapes, reverse=True)


def _every_batch(prefill: bool, most: int) -> set[tuple[bool, int]]:
    return {(prefill, min(1 << n, most)) for n in range(most.bit_length() + 1)}
