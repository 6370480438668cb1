"""Keeps a rank on the CPUs and the memory of its GPU's NUMA node."""

import contextlib
import ctypes
import os
import platform
from pathlib import Path
from typing import Any

CPU_BIND = "HARNESS_CPU_BIND"
PCI_DEVICES = Path("/sys/bus/pci/devices")
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237}  # glibc has no wrapper for it, and an image may have no libnuma
_MPOL_BIND, _WORD_BITS = 2, 64


def pci_address_of(gpu: Any) -> str:
    """From torch's properties of a device, whose stubs leave out the PCI fields."""
    return f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"


def bind_near(pci_address: str) -> str:
    """Bind every thread of this process, and say what was done."""
    try:
        listed = (PCI_DEVICES / pci_address / "local_cpulist").read_text().strip()
    except OSError as error:
        return f"not bound: cannot read the CPUs near {pci_address} ({error.strerror})"
    spans = [[int(end) for end in span.split("-")] for span in listed.split(",") if span]
    cpus = {cpu for span in spans for cpu in range(span[0], span[-1] + 1)} & os.sched_getaffinity(0)
    if not cpus:
        return f"not bound: the job holds none of the CPUs near {pci_address} ({listed})"
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cpus)
    return f"bound to {len(cpus)} of the CPUs near {pci_address} ({listed}), {_bind_memory(pci_address)}"


def _bind_memory(pci_address: str) -> str:
    """For this thread and those that it starts. By default Linux spills to any node, even a Grace system's GPUs."""
    try:
        node = int((PCI_DEVICES / pci_address / "numa_node").read_text())
    except (OSError, ValueError):
        node = -1
    if node < 0 or platform.machine() not in _SET_MEMPOLICY:
        return "but not to its memory: its NUMA node is unknown"
    words = node // _WORD_BITS + 1
    mask = (ctypes.c_uint64 * words)()
    mask[-1] = 1 << node % _WORD_BITS
    call, mode, bits = map(ctypes.c_long, (_SET_MEMPOLICY[platform.machine()], _MPOL_BIND, words * _WORD_BITS + 1))
    if ctypes.CDLL(None, use_errno=True).syscall(call, mode, mask, bits):
        return f"but not to the memory of NUMA node {node} ({os.strerror(ctypes.get_errno())})"
    return f"and to the memory of NUMA node {node}"
