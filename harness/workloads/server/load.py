"""Sends prepared requests, in a closed loop or on a timetable."""

import asyncio
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from harness.metrics.latency import Timing
from harness.metrics.traffic import Request
from harness.workloads.server.client import Client, Reply
from harness.workloads.server.dialect import Dialect
from harness.workloads.server.failures import Cause, Failure


@dataclass(frozen=True)
class Prepared:
    request: Request
    body: bytes
    prompt_tokens: int | None  # that this turn adds, by our tokenizer, for a server that does not count
    shared_share: float = 0.0  # of its text, what other requests start with too
    later: tuple[Request, ...] = ()  # the rest of its conversation
    follow: "Callable[[str], Prepared] | None" = None  # makes the next turn from this one's answer


async def prepare(requests: Sequence[Request], dialect: Dialect) -> list[Prepared]:
    """Before the clock starts, so that making a prompt never delays reading a token."""
    prepared = []
    for request in requests:
        body, prompt = dialect.body(request.output_len)
        if isinstance(prompt, list):
            tokens: int | None = len(prompt)
        else:  # a chat template's tokens cannot be seen from here
            countable = dialect.prompts.tokenizer is not None and dialect.infer.api == "completions"
            tokens = dialect.prompts.count(prompt) if countable else None
        prepared.append(Prepared(request, body, tokens))
        await asyncio.sleep(0)  # lets an interruption in
    return prepared


class Load:
    """`replies` holds each request as it ends, so a load that is cancelled keeps them."""

    def __init__(
        self, client: Client, prepared: Iterable[Prepared], concurrency: int, duration_s: float | None = None
    ) -> None:
        self._client, self._prepared = client, prepared
        self._slots = asyncio.Semaphore(concurrency)
        self._duration_s = self._ends_s = duration_s or math.inf
        self.replies: list[tuple[Prepared, Reply]] = []
        self.sent = self.failed = 0
        self.reasoned = False  # whether a next turn went without some of an answer's tokens

    async def send(self) -> None:
        started_s = time.perf_counter()
        self._ends_s = started_s + self._duration_s
        items = itertools.takewhile(lambda item: (item.request.due_s or 0) < self._duration_s, self._prepared)
        waiting = None
        async with asyncio.TaskGroup() as tasks:
            for item in items:
                due_s = None if item.request.due_s is None else started_s + item.request.due_s
                while due_s is not None and (early_s := due_s - time.perf_counter()) > 0:  # uvloop may wake early
                    await asyncio.sleep(early_s)
                on_time = due_s is not None and not self._slots.locked()  # a late timer must not drop the last request
                await self._slots.acquire()
                if not on_time and time.perf_counter() >= self._ends_s:
                    waiting = None if due_s is None else item
                    break
                tasks.create_task(self._conversation(item, due_s))
                await asyncio.sleep(0)  # or a burst's first request is timed while the client sets up all the others
        for item in itertools.chain([waiting], items) if waiting else ():
            self._never_sent(item.request, Cause.NOT_SENT, "infer.concurrency held it back past infer.duration_s")

    async def _conversation(self, item: Prepared, due_s: float | None) -> None:
        reply = await self._one(item, due_s)
        while item.follow and time.perf_counter() < self._ends_s:
            if reply.failure:
                for request in item.later:
                    self._never_sent(request, Cause.EARLIER_TURN, "an earlier turn of its conversation failed")
                break
            item = item.follow(reply.answer)
            reply = await self._one(item, None)
        self._slots.release()

    async def _one(self, item: Prepared, due_s: float | None) -> Reply:
        self.sent += 1
        reply = await self._client.complete(item.body, item.request.output_len, due_s)
        # A long run keeps no prompts, and only the text that must be counted here.
        text = reply.text if reply.timing.output_tokens is None else ""
        light = Prepared(item.request, b"", item.prompt_tokens, item.shared_share)
        self.replies.append((light, dataclasses.replace(reply, text=text, answer="")))
        self.failed += reply.failure is not None
        if item.follow and reply.answer != reply.text:
            self.reasoned = True
        return reply

    def _never_sent(self, request: Request, cause: Cause, why: str) -> None:
        """It counts as failed, or a server would gain by dropping it."""
        now_s = min(time.perf_counter(), self._ends_s)
        timing = Timing(now_s, request.output_len, ended_s=now_s, failure=cause.value)
        self.replies.append((Prepared(request, b"", None), Reply(timing, Failure(cause, why))))
        self.sent += 1
        self.failed += 1
