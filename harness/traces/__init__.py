"""Where a step's time went, read from the traces of PyTorch's profiler. docs/traces.md gives the method."""

from harness.traces.digest import rank_profile
from harness.traces.ranks import profile_readings

__all__ = ["profile_readings", "rank_profile"]
