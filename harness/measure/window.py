"""The measured window of one rank: entered together with the others, on an idle device, with NVML watching."""

import contextlib
import gc
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch.distributed as dist
from torch._dynamo.utils import calculate_time_spent

from harness.config.megatron import pauses_garbage_collection
from harness.config.spec import Spec
from harness.measure.device import Device
from harness.measure.monitor import GpuMonitor, Telemetry
from harness.measure.null_driver import launches, on_null_gpu
from harness.measure.nvml import NvmlGpu
from harness.metrics.readings import Missing


@dataclass
class Window:
    started_unix_s: float  # to line it up with outside telemetry
    telemetry: Telemetry  # once it has closed


def compile_time_s() -> float:
    return calculate_time_spent()["total_wall_time"]


def start_together(spec: Spec, device: Device) -> None:
    """Returns once every rank is here and the device is idle."""
    if spec.gpus > 1:  # a group that is bound to no device would guess one
        dist.barrier(device_ids=[device.torch.index] if device.torch.type == "cuda" else None)
    device.synchronize()


@contextlib.contextmanager
def measured_window(spec: Spec, device: Device, gpu: NvmlGpu | Missing) -> Iterator[Window]:
    """The body must wait for the device before it ends."""
    monitor = None if isinstance(gpu, Missing) else GpuMonitor(gpu)
    with little_garbage_collection(spec):
        start_together(spec, device)
        if monitor:
            monitor.start()
        unread = gpu if isinstance(gpu, Missing) else Missing("the window is open")
        window = Window(time.time(), Telemetry.absent(unread))
        launched = launches() if on_null_gpu() else None
        yield window
        if monitor:
            window.telemetry = monitor.stop()
        if launched is not None:
            window.telemetry.readings["window_launches"] = launches() - launched


@contextlib.contextmanager
def little_garbage_collection(spec: Spec) -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.collect()
    gc.freeze()  # a full collection over everything that torch has loaded takes as long as a step
    if pauses_garbage_collection(spec):
        gc.disable()
    try:
        yield
    finally:
        gc.unfreeze()
        if was_enabled:
            gc.enable()
