"""Extra steps after the measured window, taken under a profiler: to see which kernels ran, and for a trace."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from harness.measure.device import Device


def count_operators(step: Callable[[], object]) -> Counter[str]:
    """How often each operator is called. The profiler sees inside compiled code, which a dispatch mode turns off."""
    with profile(activities=[ProfilerActivity.CPU]) as recording:
        step()
    assert recording.profiler is not None and recording.profiler.kineto_results is not None
    counts: Counter[str] = Counter()
    busy_until: dict[tuple[str, int], int] = {}
    for event in sorted(recording.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        call = (event.name(), event.start_thread_id())
        if event.start_ns() >= busy_until.get(call, 0):  # an operator that calls its own out= form counts once
            counts[event.name()] += 1
            busy_until[call] = event.start_ns() + event.duration_ns()
    return counts


def attention_kernel(operators: Counter[str]) -> str | None:
    if operators["torch_attn::_varlen_attn"]:
        return "cudnn" if operators["aten::_cudnn_attention_forward"] else "flash"
    for kernel in ("cudnn", "flash", "efficient", "math"):
        if any(name.startswith("aten::_scaled_dot_product") and kernel in name for name in operators):
            return kernel
    return None


@contextlib.contextmanager
def tracing(
    tool: str, device: Device, destination: Path | None, settle: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """With `torch`, write a Chrome trace. With `nsys`, open the capture range that Nsight Systems waits for.

    `settle` runs once the profiler has loaded, which takes seconds. Only Nsight Systems records it.
    """
    if tool == "nsys":
        with torch.cuda.profiler.profile():
            settle()
            yield
            device.synchronize()
    elif destination is None:
        settle()
        yield
    else:
        recording = profile(record_shapes=True)
        recording.prepare_trace()
        settle()
        recording.start_trace()
        try:
            yield
            device.synchronize()
        finally:
            recording.stop_trace()
        recording.export_chrome_trace(str(destination))
