"""Bus bandwidth, as NVIDIA/nccl-tests defines it in doc/PERFORMANCE.md and in each test's GetBw."""

_PASSES = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1}


def bus_factor(collective: str, ranks: int) -> float:
    """The bytes that cross one rank's link, for each byte of its buffer."""
    return _PASSES[collective] * (ranks - 1) / ranks


def bus_gb_per_s(collective: str, size_bytes: int, time_s: float, ranks: int) -> float:
    """`size_bytes` is one rank's whole buffer: what an all-gather gives, and what a reduce-scatter takes."""
    return size_bytes / time_s / 1e9 * bus_factor(collective, ranks)
