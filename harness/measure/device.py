"""The few real differences between a GPU and a CPU: the clock, memory, collectives and kernel choice."""

import contextlib
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.measure.cpu_bf16 import fast_bf16_products, widens_bf16
from harness.measure.system import cpu_name
from harness.metrics.readings import Missing, Readings


class Mark(Protocol):
    """A point in the device's stream of work; torch.cuda.Event is one."""

    def synchronize(self) -> None: ...

    def elapsed_time(self, end_event: Any) -> float:
        """Milliseconds from this mark to a later one."""


class _HostMark:
    def __init__(self) -> None:
        self.at = time.perf_counter()

    def synchronize(self) -> None:
        """CPU work is done by the time it is marked."""

    def elapsed_time(self, end_event: "_HostMark") -> float:
        return (end_event.at - self.at) * 1e3


class Device:
    """A CPU."""

    collectives = "gloo"

    def __init__(self) -> None:
        self.torch = torch.device("cpu")
        self.name = cpu_name()
        self.uuid: str | None = None

    def mark(self) -> Mark:
        return _HostMark()

    def synchronize(self) -> None:
        pass

    def peak_memory(self) -> Readings:
        no_allocator = Missing("a CPU has no caching allocator")
        return {"peak_memory_bytes": _peak_resident_bytes(), "peak_reserved_bytes": no_allocator}

    def forget_peak_memory(self) -> None:
        """A process's peak resident size stays."""

    def upload(self, values: torch.Tensor) -> torch.Tensor:
        """Copy from the host without waiting for the device."""
        return values

    def captured(self, step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        """The step as a CUDA graph. It is taken a few times first, and each replay overwrites the last one's result."""
        raise InputError("a CUDA graph needs a GPU.")

    def kernels(self, spec: Spec) -> contextlib.AbstractContextManager[Any]:
        """The context that a forward and backward pass runs in."""
        return fast_bf16_products() if widens_bf16(spec) else contextlib.nullcontext()

    def range(self, name: str) -> contextlib.AbstractContextManager[Any]:
        return torch.profiler.record_function(name)


class CudaDevice(Device):
    collectives = "nccl"

    def __init__(self, index: int) -> None:
        if not torch.cuda.is_available():
            why = "was built without CUDA" if torch.version.cuda is None else "cannot use this driver"
            raise InputError(f"the job needs a GPU, but torch {torch.__version__} {why}. See `harness doctor`.")
        self.torch = torch.device("cuda", index)
        torch.cuda.set_device(self.torch)
        properties = torch.cuda.get_device_properties(self.torch)
        self.name, self.uuid = properties.name, str(properties.uuid)
        self._hopper_or_later = properties.major >= 9
        self._graph_stream: Any = None
        self._graph_pool: Any = None
        torch.set_float32_matmul_precision("highest")  # NVIDIA's containers make TF32 the default

    def mark(self) -> Mark:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.torch)

    def peak_memory(self) -> Readings:
        return {
            "peak_memory_bytes": torch.cuda.max_memory_allocated(self.torch),
            "peak_reserved_bytes": torch.cuda.max_memory_reserved(self.torch),
        }

    def forget_peak_memory(self) -> None:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self.torch)

    def upload(self, values: torch.Tensor) -> torch.Tensor:
        return values.pin_memory().to(self.torch, non_blocking=True)

    def captured(self, step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        side = self._graph_stream = self._graph_stream or torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # compiling, tuning and cuBLAS's workspace cannot be captured
            for _ in range(3):
                step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog thread queries events meanwhile, which the default mode takes for an error.
        with torch.cuda.graph(graph, pool=self._graph_pool, stream=side, capture_error_mode="thread_local"):
            result = step()
        self._graph_pool = graph.pool()

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        return replay

    def kernels(self, spec: Spec) -> contextlib.AbstractContextManager[Any]:
        # The unfused math kernel is never allowed: it would run, and report a fraction of the real speed.
        cudnn, flash = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION
        fastest = [cudnn, flash] if self._hopper_or_later else [flash, cudnn]
        order = {"auto": [*fastest, SDPBackend.EFFICIENT_ATTENTION], "cudnn": [cudnn], "flash": [flash]}
        return sdpa_kernel(order[spec.train.attention], set_priority=True)

    @contextlib.contextmanager
    def range(self, name: str) -> Iterator[None]:
        with torch.profiler.record_function(name), torch.cuda.nvtx.range(name):
            yield


def open_device(kind: str, local_rank: int) -> Device:
    return CudaDevice(local_rank) if kind == "cuda" else Device()


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "bad_alloc")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


def _peak_resident_bytes() -> int:
    if sys.platform == "linux":  # ru_maxrss would include the peak of the process that forked this one
        status = Path("/proc/self/status").read_text()
        if "VmHWM:" in status:
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
