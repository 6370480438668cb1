"""One GPU's NVML readings. Each is a value, or Missing with NVML's reason; a failed reading is never 0."""

import ctypes
import functools
import os
import re
import uuid as uuids
from collections.abc import Callable
from typing import Any

import pynvml

from harness.metrics.readings import Missing

THROTTLE_REASONS = {
    0x1: "idle", 0x2: "application_clocks", 0x4: "power_cap", 0x8: "hardware_slowdown", 0x10: "sync_boost",
    0x20: "software_thermal", 0x40: "hardware_thermal", 0x80: "power_brake", 0x100: "display_clock",
    0x200: "board_limit", 0x400: "reliability",
}  # fmt: skip
_POWER_INSTANT = 186
_GPU_SCOPE, _MODULE_SCOPE = 0, 1
_THROTTLE_COUNTERS = ("software_thermal", "hardware_thermal", "power_brake")  # fields with consecutive numbers
_FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t


def _reading(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def read(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except pynvml.NVMLError as error:
            return Missing(f"NVML: {error}")
        except AttributeError as error:
            return Missing(f"the pynvml module is too old or is not nvidia-ml-py: {error}")

    return read


def _whole_card(method: Callable[..., Any]) -> Callable[..., Any]:
    """A reading of the card, which must not be booked to one MIG slice of it."""

    @functools.wraps(method)
    def read(gpu: "NvmlGpu") -> Any:
        return Missing("a MIG slice has no reading of its own") if gpu.partitioned else method(gpu)

    return _reading(read)


@_reading
def open_gpu(uuid: str) -> "NvmlGpu":
    """By UUID, because NVML's numbering is not CUDA's and ignores CUDA_VISIBLE_DEVICES."""
    pynvml.nvmlInit()
    bare = uuid.removeprefix("GPU-").removeprefix("MIG-")
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{bare}")
    except pynvml.NVMLError:
        return NvmlGpu(pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{bare}"), partitioned=True)
    try:
        partitioned = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    except pynvml.NVMLError:
        partitioned = False
    return NvmlGpu(handle, partitioned)


def _first_throttle_counter(driver: str) -> int:
    """The driver gives a number its meaning, whatever the binding calls it. The other three are power smoothing's."""
    release = tuple(map(int, re.findall(r"\d+", driver)))
    return 251 if (575,) <= release < (580,) or (580, 65) <= release < (580, 82) else 269


class NvmlGpu:
    def __init__(self, handle: Any, partitioned: bool) -> None:
        self._handle = handle
        self.partitioned = partitioned

    @_whole_card
    def energy_j(self) -> float:
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1e3

    @_whole_card
    def instant_power_w(self) -> float:
        return self._field(_POWER_INSTANT, _GPU_SCOPE) / 1e3

    @_whole_card
    def averaged_power_w(self) -> float:
        """The mean of the last second, on most GPUs."""
        return pynvml.nvmlDeviceGetPowerUsage(self._handle) / 1e3

    @_whole_card
    def module_power_w(self) -> float:
        """With the Grace CPU, and on GB200 and GB300 with a second GPU."""
        return self._field(_POWER_INSTANT, _MODULE_SCOPE) / 1e3

    @_reading
    def power_limit_w(self) -> float:
        return pynvml.nvmlDeviceGetEnforcedPowerLimit(self._handle) / 1e3

    @_reading
    def default_power_limit_w(self) -> float:
        return pynvml.nvmlDeviceGetPowerManagementDefaultLimit(self._handle) / 1e3

    @_reading
    def memory_used_bytes(self) -> int:
        return pynvml.nvmlDeviceGetMemoryInfo(self._handle, version=pynvml.nvmlMemory_v2).used

    @_reading
    def temperature_c(self) -> int:
        try:
            return pynvml.nvmlDeviceGetTemperature(self._handle, pynvml.NVML_TEMPERATURE_GPU)
        except pynvml.NVMLError_FunctionNotFound:  # CUDA 14 drops it
            return pynvml.nvmlDeviceGetTemperatureV(self._handle, pynvml.NVML_TEMPERATURE_GPU)

    @_reading
    def sm_clock_mhz(self) -> int:
        return pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM)

    @_reading
    def memory_clock_mhz(self) -> int:
        return pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_MEM)

    @_reading
    def throttle_reasons(self) -> list[str]:
        try:
            bits = pynvml.nvmlDeviceGetCurrentClocksEventReasons(self._handle)
        except pynvml.NVMLError_FunctionNotFound:
            bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle)
        return [name for bit, name in THROTTLE_REASONS.items() if bits & bit]

    def throttled_ns(self) -> dict[str, float]:
        """The driver's running totals, which catch a slowdown that falls between two samples."""
        if isinstance(driver := self.driver_version(), Missing):
            return {}
        fields = enumerate(_THROTTLE_COUNTERS, _first_throttle_counter(driver))
        totals = {name: _reading(self._field)(field, 0) for field, name in fields}
        return {name: total for name, total in totals.items() if not isinstance(total, Missing)}

    @_reading
    def other_processes(self) -> int | Missing:
        # In a container NVML gives the host's process ids, so ours is told by count and not by id.
        pids = {process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)}
        if not pids:
            return Missing(f"NVML lists no process on the GPU, not even this one ({os.getpid()})")
        return len(pids) - 1

    @_reading
    def nvlink_clique(self) -> str | Missing:
        fabric = pynvml.c_nvmlGpuFabricInfoV_t()
        pynvml.nvmlDeviceGetGpuFabricInfoV(self._handle, ctypes.byref(fabric))
        if fabric.state != pynvml.NVML_GPU_FABRIC_STATE_COMPLETED or fabric.status != pynvml.NVML_SUCCESS:
            return Missing("the GPU is in no NVLink fabric")
        return f"{uuids.UUID(bytes=bytes(fabric.clusterUuid))}.{fabric.cliqueId}"

    @_reading
    def pcie_generation(self) -> int:
        """The highest that both the GPU and its host allow. An idle link drops below it to save power."""
        return pynvml.nvmlDeviceGetMaxPcieLinkGeneration(self._handle)

    @_reading
    def driver_version(self) -> str:
        return pynvml.nvmlSystemGetDriverVersion()

    def _field(self, field: int, scope: int) -> float:
        (entry,) = pynvml.nvmlDeviceGetFieldValues(self._handle, [(field, scope)])
        if entry.nvmlReturn != pynvml.NVML_SUCCESS:  # the call itself succeeds, and leaves the value at 0
            raise pynvml.NVMLError(entry.nvmlReturn)
        return getattr(entry.value, _FIELD_MEMBERS[entry.valueType])
