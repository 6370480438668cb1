"""Whether this process is on the null GPU, and what its driver has counted."""

import ctypes
import functools
import sys

from harness.config.cuda_probe import NULL_GPU_SYMBOL


@functools.cache
def on_null_gpu() -> bool:
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), NULL_GPU_SYMBOL)


def launches() -> int:
    """So far: kernels, calls of cuBLAS, cuDNN and NCCL that start one, and replays of a CUDA graph."""
    return _count(NULL_GPU_SYMBOL)


def used_bytes() -> int:
    """The device memory that is taken now, by torch's allocator and outside it."""
    return _count("null_gpu_used_bytes")


def _count(name: str) -> int:
    function = getattr(ctypes.CDLL(None), name)
    function.restype = ctypes.c_size_t
    return function()
