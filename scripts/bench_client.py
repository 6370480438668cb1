#!/usr/bin/env python3
"""How true the client's times are, and how many streams it holds, against a loopback server of known timing.

Exits with 1 if a figure misses its target without the client flagging itself. It needs two idle cores.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from typing import Any

from harness.config.server import ServerSpec
from harness.config.spec import InferSpec
from harness.results.flags import Flag
from harness.results.store import Store
from harness.session.server import run_server_job
from harness.workloads.server.connections import allow_connections
from harness.workloads.server.event_loop import run_loop

TTFT_S, TPOT_S, TOKENS = 0.2, 0.02, 200
MAX_TTFT_ERROR_MS, MAX_TPOT_ERROR = 5.0, 0.02
_TIMER_STEP_S = 5e-4  # uvloop rounds to the nearest millisecond
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(text: str, finish: str | None = None, **more: Any) -> bytes:
    choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": finish}
    event = {"id": f"cmpl-{0:032}", "object": "text_completion", "created": 1, "model": "paced", "choices": [choice]}
    data = f"data: {json.dumps(event | more)}\n\n".encode() + (b"data: [DONE]\n\n" if finish else b"")
    return b"%x\r\n%s\r\n" % (len(data), data)


class Paced(asyncio.Protocol):
    """Sends each token at a time fixed when the request came, so that its own delays do not add up."""

    token = chunk(" word")

    def connection_made(self, transport: Any) -> None:
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.transport, self.received, self.loop = transport, b"", asyncio.get_running_loop()

    def data_received(self, data: bytes) -> None:
        self.received += data
        if not self.received.endswith(b"}"):
            return
        self.first_s = time.perf_counter() + TTFT_S
        request, self.received = json.loads(self.received.partition(b"\r\n\r\n")[2]), b""
        self.usage = {"prompt_tokens": len(request["prompt"].split()), "completion_tokens": request["max_tokens"]}
        self.transport.write(_HEAD)
        self.loop.call_later(TTFT_S, self.send, 1)

    def send(self, count: int) -> None:
        if (early_s := self.first_s + (count - 1) * TPOT_S - time.perf_counter()) > 0:  # which would flatter the client
            self.loop.call_later(early_s, self.send, count)
        elif count == self.usage["completion_tokens"]:
            self.transport.write(chunk(" word", "length", usage=self.usage) + b"0\r\n\r\n")
        elif not self.transport.is_closing():
            self.transport.write(self.token)
            self.loop.call_later(early_s + TPOT_S + _TIMER_STEP_S, self.send, count + 1)


def serve(listener: socket.socket) -> None:
    async def forever() -> None:
        await (await asyncio.get_running_loop().create_server(Paced, sock=listener, backlog=4096)).serve_forever()

    run_loop(forever())


def measure(url: str, streams: int, store: Store) -> bool:
    infer = InferSpec(
        endpoint=url, served_model="paced", output_len=TOKENS, concurrency=streams, requests=2 * streams, warmup=0
    )
    result = run_server_job(ServerSpec(infer=infer), store, lambda _: None)
    if result.status != "ok":
        sys.exit(result.error)
    metrics, flagged = result.metrics, Flag.CLIENT_LIMITED in result.flags
    ttft_error_ms, tpot_error = metrics["ttft_ms"]["p50"] - TTFT_S * 1e3, metrics["tpot_ms"]["p50"] / 1e3 / TPOT_S - 1
    held = abs(ttft_error_ms) <= MAX_TTFT_ERROR_MS and abs(tpot_error) <= MAX_TPOT_ERROR
    print(
        f"{streams:>5} streams  {metrics['output_tokens_per_s']:>6,.0f} tokens/s  TTFT {ttft_error_ms:+.1f} ms  "
        f"TPOT {tpot_error:+.2%}  lag p99 {metrics['client_lag_ms']['p99']:.1f} ms  "
        f"in flight {metrics['concurrency_mean']:,.0f}  "
        f"busy {metrics['client_busy_share']:.0%}  failed {metrics['requests_failed']}  load {os.getloadavg()[0]:.1f}  "
        f"{'within' if held else 'OUTSIDE'} the targets{', flagged client_limited' if flagged else ''}",
        flush=True,
    )
    return flagged or (held and not metrics["requests_failed"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", type=int, default=[1, 100, 250, 500, 1000])
    counts = parser.parse_args().streams
    allow_connections(InferSpec(concurrency=max(counts)))  # the server inherits the limit
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        server = multiprocessing.Process(target=serve, args=(listener,), daemon=True)
        server.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        sound = [measure(url, streams, Store(folder)) for streams in counts]
        server.terminate()
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
