"""Connections to the server. No request waits for one, and one that the server has closed is not a failure."""

import contextlib
import resource
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from harness import __version__
from harness.config.errors import InputError
from harness.config.spec import InferSpec

_KEEP_IDLE_S = 2.0  # below uvicorn's 5 s, so that no request is sent on a connection that it is closing
_SPARE_FILES = 128
_HEADERS = {
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",  # a compressor holds chunks back
    "User-Agent": f"gpu-harness/{__version__}",
}


class Connections:
    """Reused until the server closes one under a request, as llama.cpp does, unannounced, after a stream.

    That request is sent again. Each later one gets a connection of its own, so that a drop is the server's failure.
    """

    def __init__(self, pooled: aiohttp.ClientSession, single_use: aiohttp.ClientSession) -> None:
        self._pooled, self._single_use = pooled, single_use
        self.resent = 0

    async def request(self, method: str, url: str, body: bytes | None = None) -> aiohttp.ClientResponse:
        if not self.resent:
            seen: dict[str, bool] = {}
            try:
                return await self._pooled.request(method, url, data=body, allow_redirects=False, trace_request_ctx=seen)
            except aiohttp.ClientConnectionError:
                if not seen.get("reused"):
                    raise
                self.resent += 1
        return await self._single_use.request(method, url, data=body, allow_redirects=False)


@contextlib.asynccontextmanager
async def open_connections(headers: dict[str, str]) -> AsyncIterator[Connections]:
    def session(traces: list[aiohttp.TraceConfig], **reuse: Any) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ttl_dns_cache=None, **reuse),
            headers=_HEADERS | headers,
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),  # a balancer's cookie would pin every request to one replica
            trace_configs=traces,
        )

    async def note_reuse(_session: Any, context: Any, _event: Any) -> None:
        context.trace_request_ctx["reused"] = True

    trace = aiohttp.TraceConfig()
    trace.on_connection_reuseconn.append(note_reuse)
    async with session([trace], keepalive_timeout=_KEEP_IDLE_S) as pooled, session([], force_close=True) as single_use:
        yield Connections(pooled, single_use)


def allow_connections(infer: InferSpec) -> None:
    """Raise the open-file limit. An open loop seldom reaches its cap, so it is not refused beforehand."""
    needed = infer.concurrency + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    if allowed < needed and not (infer.rate or infer.trace):
        raise InputError(
            f"infer.concurrency={infer.concurrency} needs {needed} open files, and the limit is {hard}. "
            "Raise it with `ulimit -Hn`."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
