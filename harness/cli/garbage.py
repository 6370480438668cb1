"""Keeps Python's cycle collector from searching, again and again, what a command loads and holds to its end."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def kept_to_the_end() -> Iterator[None]:
    """For modules and stored results. Searching them doubles the time of a large listing, and slows the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
