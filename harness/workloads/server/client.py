"""HTTP: one request in, one timed reply out. A request that fails is not tried again."""

import asyncio
import contextlib
import errno
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from harness.config.spec import InferSpec
from harness.metrics.latency import Timing
from harness.results import fast_json
from harness.workloads.server.api_key import ApiKey
from harness.workloads.server.connections import Connections, open_connections
from harness.workloads.server.failures import Cause, Failure, status_failure
from harness.workloads.server.stream import MAX_EVENT_BYTES, Answer
from harness.workloads.server.tap import read_answer

_PATHS = {"completions": "/completions", "chat": "/chat/completions"}
_WAIT_FOR_END_S = 0.05
_MAX_ERROR_BYTES = 64 << 10
_OUR_LIMITS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS)


@dataclass(frozen=True)
class Reply:
    timing: Timing
    failure: Failure | None = None
    text: str = ""  # this and the next are kept only if the client is told to
    answer: str = ""  # the text without the reasoning


class Client:
    def __init__(self, connections: Connections, infer: InferSpec, key: ApiKey) -> None:
        self.connections, self._infer, self._key = connections, infer, key
        self.keep_text = False

    async def models(self) -> list[str]:
        """Raises Failure."""
        with self._explained():
            url = f"{self._infer.endpoint}/models"
            async with asyncio.timeout(self._infer.timeout_s), await self.connections.request("GET", url) as reply:
                await _check_status(reply)
                body = await _read(reply, MAX_EVENT_BYTES)
        try:
            return [str(model["id"]) for model in fast_json.loads(body)["data"]]
        except (ValueError, RecursionError, LookupError, TypeError):
            raise Failure(Cause.MALFORMED, "the reply is no list of models") from None

    async def complete(self, body: bytes, asked_tokens: int, due_s: float | None = None) -> Reply:
        timing = Timing(time.perf_counter(), asked_tokens, due_s)
        answer = Answer(timing, self.keep_text)
        try:
            with self._explained():
                async with _stall_limit(answer, self._infer.timeout_s):
                    await self._stream(body, answer)
        except Failure as failure:
            timing.failure, timing.ended_s = failure.cause.value, time.perf_counter()
            return Reply(timing, Failure(failure.cause, failure.message))  # a copy holds no frames, and so no buffers
        return Reply(timing, text="".join(answer.pieces), answer="".join(answer.answer_pieces))

    async def _stream(self, body: bytes, answer: Answer) -> None:
        url = f"{self._infer.endpoint}{_PATHS[self._infer.api]}"
        async with await self.connections.request("POST", url, body) as response:
            await _check_status(response)
            await read_answer(response, answer)
            answer.timing.ended_s = time.perf_counter()
            answer.close(answer.timing.ended_s)
            if not response.content.at_eof():  # only a body that was read to its end leaves a connection to reuse
                with contextlib.suppress(TimeoutError, aiohttp.ClientError, HttpProcessingError):
                    async with asyncio.timeout(_WAIT_FOR_END_S):
                        await response.content.readany()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Whatever goes wrong leaves as a Failure that is safe to print."""
        try:
            yield
        except Failure as failure:
            raise Failure(failure.cause, self._key.safe(failure.message)) from None
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            if isinstance(error, TimeoutError):
                raise Failure(Cause.STALL, f"no text came for infer.timeout_s={self._infer.timeout_s:g}") from None
            raise Failure(_cause_of(error), self._key.safe(str(error) or type(error).__name__)) from None


@contextlib.asynccontextmanager
async def open_client(infer: InferSpec, key: ApiKey) -> AsyncIterator[Client]:
    async with open_connections(key.headers) as connections:
        yield Client(connections, infer, key)


@contextlib.asynccontextmanager
async def _stall_limit(answer: Answer, timeout_s: float) -> AsyncIterator[None]:
    """One timer that looks at the answer when it fires: moving a timer for each chunk costs as much as parsing it."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if (left_s := answer.progress_s + timeout_s - time.perf_counter()) > 0:
            timer = loop.call_later(left_s, look)
        else:
            limit.reschedule(loop.time())

    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(timeout_s, look)
        try:
            yield
        finally:
            timer.cancel()


async def _check_status(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        body = b""
        with contextlib.suppress(aiohttp.ClientError, HttpProcessingError):
            body = await _read(response, _MAX_ERROR_BYTES)
        raise status_failure(response.status, body)


async def _read(response: aiohttp.ClientResponse, most: int) -> bytes:
    body = b""
    while len(body) < most and (received := await response.content.read(most - len(body))):
        body += received
    return body


def _cause_of(error: Exception) -> Cause:
    number = getattr(error, "errno", None)
    if number in _OUR_LIMITS:
        return Cause.CLIENT
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.InvalidURL):
        return Cause.REFUSED if number == errno.ECONNREFUSED else Cause.UNREACHABLE
    return Cause.MALFORMED if isinstance(error, aiohttp.ClientResponseError) else Cause.CUT_STREAM
