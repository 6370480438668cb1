"""Print, as JSON, the GPUs that CUDA would give a process. Run as a script; it needs only the standard library.

The driver is asked because NVML ignores CUDA_VISIBLE_DEVICES. No context is made, so no GPU memory is taken.
"""

import ctypes
import json
from typing import Any
from uuid import UUID

CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # CUdevice_attribute, in cuda.h
NULL_GPU_SYMBOL = "null_gpu_launches"  # no real driver has it


def list_gpus() -> list[dict[str, Any]]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise RuntimeError("no NVIDIA driver was found (libcuda.so.1)") from None

    def call(function: str, *arguments: Any) -> None:
        if status := getattr(driver, function)(*arguments):
            name = ctypes.c_char_p()
            driver.cuGetErrorName(status, ctypes.byref(name))
            raise RuntimeError(f"the NVIDIA driver answered {(name.value or b'an error').decode()} ({status})")

    def integer(function: str, *arguments: Any) -> int:
        value = ctypes.c_int()
        call(function, ctypes.byref(value), *arguments)
        return value.value

    call("cuInit", 0)
    gpus = []
    for index in range(integer("cuDeviceGetCount")):
        device = integer("cuDeviceGet", index)
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceTotalMem_v2", ctypes.byref(memory), device)
        major, minor = (integer("cuDeviceGetAttribute", part, device) for part in (CAPABILITY_MAJOR, CAPABILITY_MINOR))
        gpu = {"name": name.value.decode(), "memory_bytes": memory.value, "null": hasattr(driver, NULL_GPU_SYMBOL)}
        uuid = ctypes.create_string_buffer(16)
        if hasattr(driver, "cuDeviceGetUuid_v2") and not driver.cuDeviceGetUuid_v2(uuid, device):
            gpu["uuid"] = str(UUID(bytes=uuid.raw))
        gpus.append(gpu | {"compute_capability": float(f"{major}.{minor}")})
    return gpus


if __name__ == "__main__":
    try:
        print(json.dumps({"gpus": list_gpus(), "problem": "the NVIDIA driver lists no GPU"}))
    except RuntimeError as error:
        print(json.dumps({"gpus": [], "problem": str(error)}))
