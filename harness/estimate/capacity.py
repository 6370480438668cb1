"""How much memory a rank has, and how much of it goes before the first tensor."""

from harness.config.machine import find_launcher, host_memory_bytes
from harness.config.spec import HardwareSpec, Spec

GIB = 2**30
_DRIVER_SHARE = 0.01  # an 80 GB H100 shows 79.6 GiB and a 180 GB B200 gives CUDA 178.4
_ECC_SHARE = 1 / 16  # GDDR6 keeps its check bits among the data: a 48 GB L40S shows 45.0 GiB
_GDDR6_CAPABILITIES = (7.5, 8.6, 8.9)
# Allowances, not measurements.
_CONTEXT_BYTES = 3 * GIB // 4
_COMMUNICATOR_BYTES = GIB // 2


def capacity_bytes(spec: Spec) -> int | None:
    """The most that one rank can have. A GPU's quoted GB is read as GiB, which is never below its real size."""
    if spec.device == "cpu":
        launcher = find_launcher()
        return host_memory_bytes() // (launcher.local_world_size if launcher else spec.gpus)
    return None if spec.hardware.memory_gb is None else int(spec.hardware.memory_gb * GIB)


def usable_bytes(spec: Spec) -> int | None:
    """What the driver leaves to a process."""
    return capacity_bytes(spec) if spec.device == "cpu" else usable_gpu_bytes(spec.hardware)


def usable_gpu_bytes(hardware: HardwareSpec) -> int | None:
    if hardware.memory_gb is None:
        return None
    return int(int(hardware.memory_gb * GIB) * (1 - _DRIVER_SHARE) * (1 - _ECC_SHARE * _has_gddr6(hardware)))


def capacity_note(spec: Spec, usable: int | None) -> str:
    hardware = spec.hardware
    if usable is None:
        return "the hardware file states no memory"
    if spec.device == "cpu":
        return f"this host has {usable / GIB:.1f} GiB a rank; only tensors are counted"
    takers = "ECC and the driver" if _has_gddr6(hardware) else "the driver"
    return (
        f"{hardware.name}'s quoted {hardware.memory_gb:g} GB are GiB (2^30 bytes); "
        f"about {usable / GIB:.1f} GiB are usable after {takers}"
    )


def runtime_bytes(spec: Spec) -> int:
    """The CUDA context and NCCL's buffers, which torch's allocator does not see."""
    if spec.device == "cpu":
        return 0
    parallel = spec.parallel
    groups = (spec.gpus,) if spec.serves else (spec.data_ranks, parallel.replicas, parallel.tp, parallel.pp)
    return _CONTEXT_BYTES + _COMMUNICATOR_BYTES * sum(size > 1 for size in (*groups, parallel.cp, parallel.ep))


def _has_gddr6(hardware: HardwareSpec) -> bool:
    return hardware.compute_capability in _GDDR6_CAPABILITIES
