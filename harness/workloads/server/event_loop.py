"""The client's event loop. uvloop holds more streams, but it is a compiled package, so an offline node may lack it."""

import asyncio
from collections.abc import Coroutine
from importlib.util import find_spec
from typing import Any, TypeVar

T = TypeVar("T")


def run_loop(work: Coroutine[Any, Any, T]) -> T:
    if not find_spec("uvloop"):
        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)
