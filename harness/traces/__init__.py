"""Where a step's time went, read from the traces of PyTorch's profiler. docs/traces.md gives the method."""

from pathlib import Path
from typing import Any

from harness.traces.ranks import profile_readings

__all__ = ["profile_readings", "rank_profile"]


def rank_profile(path: Path) -> dict[str, Any]:
    """One trace's digest, as small plain JSON. Raises InputError for a file that is no whole trace."""
    from harness.traces.digest import read_digest  # it loads numpy, which would slow the start of every command

    return read_digest(path)
