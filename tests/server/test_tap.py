"""However the bytes of a chunked body are cut into reads, the answer is the same."""

import asyncio
import itertools
import random

import aiohttp
import pytest
import uvloop

from harness.metrics.latency import Timing
from harness.workloads.server.stream import Answer
from harness.workloads.server.tap import read_answer
from tests.support.openai_server import DONE, text


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_body_reads_the_same_in_any_pieces_and_its_connection_serves_the_next(run):
    draws, words, connections = random.Random(0), [f" w{number}" for number in range(12)], []
    chunks = [*map(chunk, map(text, words)), chunk(text("", "length") + DONE) + b"0\r\n\r\n"]
    body, edges = b"".join(chunks), list(itertools.accumulate(map(len, chunks)))

    async def serve(reader, writer):
        connections.append(writer)
        while await reader.readline():
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            cuts = sorted({0, *draws.sample(edges, 10), *draws.sample(range(edges[-2]), 3), len(body)})
            for start, end in itertools.pairwise(cuts):
                await asyncio.sleep(0.002)
                writer.write(body[start:end])
        writer.close()

    async def ask():
        server = await asyncio.start_server(serve, "127.0.0.1", 0)
        async with server, aiohttp.ClientSession() as session:
            for _ in range(10):
                answer = Answer(Timing(0.0, 12), keep_text=True)
                async with session.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as response:
                    await asyncio.wait_for(read_answer(response, answer), 30)
                assert answer.done and answer.pieces == words

    run(ask())
    assert len(connections) == 1
