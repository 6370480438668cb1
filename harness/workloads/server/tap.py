"""Reads a streamed body in the event loop's own callback. That saves waking a task for each token."""

import asyncio
import contextlib
import time
from typing import Any

import aiohttp

from harness.workloads.server.stream import Answer


def _sole_chunk(data: bytes) -> bytes:
    """What it holds, if `data` is exactly one chunk of HTTP's chunked encoding."""
    size, _, rest = data.partition(b"\r\n")
    return rest[:-2] if size == b"%x" % (len(rest) - 2) and rest.endswith(b"\r\n") else b""


async def read_answer(response: aiohttp.ClientResponse, answer: Answer) -> None:
    """Until [DONE] or the body's end. Raises what the answer or the connection raises."""
    content, clock = response.content, time.perf_counter
    answer.feed(content.read_nowait(), clock())
    protocol: Any = response.connection and response.connection.protocol
    if answer.done or content.is_eof() or protocol is None or protocol.transport is None:
        while not answer.done and (received := await content.readany()):
            answer.feed(received, clock())
        return
    transport, parse, take = protocol.transport, protocol.data_received, content.read_nowait
    ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    between_chunks = False

    def on_data(data: bytes) -> None:
        nonlocal between_chunks
        now_s, received = clock(), _sole_chunk(data)
        if not (between_chunks and received):  # one whole chunk would leave aiohttp's parser as it is
            parse(data)
        if ended.done() or not data:  # aiohttp passes no bytes to go on parsing, from inside a read
            between_chunks = False
            return
        try:
            if not (between_chunks and received):
                sole, received = received, take()
                between_chunks = bool(sole) and sole == received
            answer.feed(received, now_s)
        except Exception as error:
            ended.set_exception(error)
        else:
            if answer.done:
                ended.set_result(None)

    def untap() -> None:
        if vars(protocol).get("data_received") is on_data:
            del protocol.data_received
            if not transport.is_closing():
                transport.set_protocol(protocol)

    protocol.data_received = on_data
    transport.set_protocol(protocol)  # uvloop looks the method up only here
    content.on_eof(untap)  # the connection may then serve another request at once
    closed = asyncio.ensure_future(content.wait_eof())
    try:
        await asyncio.wait((ended, closed), return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            return ended.result()
        answer.feed(take(), clock())
    finally:
        untap()
        for future in (ended, closed):
            if not future.cancel():
                with contextlib.suppress(asyncio.CancelledError):
                    future.exception()  # or asyncio would log it as unseen
