"""NVML readings of the server's GPUs, where they are in this machine."""

import contextlib
import platform
import time
from collections.abc import Iterator, Sequence
from typing import Any

import pynvml

from harness.config.errors import InputError
from harness.measure.audit import Findings, audit_kinds, audit_ranks
from harness.measure.monitor import GPU_READINGS, GpuMonitor
from harness.measure.nvml import NvmlGpu, open_gpu
from harness.measure.report import RankReport
from harness.measure.summary import rank_metrics
from harness.metrics.readings import Missing, Readings, split_missing
from harness.workloads.outcomes.base import telemetry_rows

_NOT_VISIBLE = Missing("a client cannot see it")


class LocalGpus:
    """Each GPU is reported as a rank, in the order of infer.local_gpus. With none listed, NVML is never touched."""

    def __init__(self, names: Sequence[str]) -> None:
        self._gpus = dict(map(_open, names))
        if len(self._gpus) < len(names):
            raise InputError("infer.local_gpus names a GPU twice, which would count its energy twice.")
        self._identities = [_identity(rank, *item) for rank, item in enumerate(self._gpus.items())]
        self._reports: list[RankReport] = []
        self._window_s = 0.0
        self._why_none = "set infer.local_gpus if the server's GPUs are local"

    @classmethod
    def of_own_server(cls, uuids: Sequence[str | None]) -> "LocalGpus":
        """Nobody asked for these by name, so a run goes on without them."""
        why = "the driver gave no UUID for a GPU" if uuids else "no GPU was used"
        if uuids and all(uuids):
            try:
                return cls(list(map(str, uuids)))
            except InputError as error:
                why = str(error).removeprefix("infer.local_gpus: ")
        gpus = cls(())
        gpus._why_none = why
        return gpus

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._gpus)

    def describe(self) -> dict[str, Any]:
        drivers = (_known(gpu.driver_version()) for gpu in self._gpus.values())
        return {"ranks": self._identities, "driver": next(drivers, None)}

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        monitors = [GpuMonitor(gpu) for gpu in self._gpus.values()]
        for monitor in monitors:
            monitor.start()
        started_s = time.perf_counter()
        try:
            yield
        finally:
            self._window_s = time.perf_counter() - started_s
            # The server's processes cannot be told from a stranger's, so other_processes is unknown too.
            unseen = dict.fromkeys((*rank_metrics([]), "compiled_in_window"), _NOT_VISIBLE)
            for identity, telemetry in zip(self._identities, [monitor.stop() for monitor in monitors], strict=True):
                values, missing = split_missing(unseen | telemetry.readings | {"other_processes": _NOT_VISIBLE})
                self._reports.append(RankReport(identity, [], [], values, missing, telemetry.samples))

    def readings(self) -> Readings:
        if not self._reports:
            why = "no request was measured" if self._gpus else self._why_none
            return dict.fromkeys(GPU_READINGS, Missing(why))
        combined = rank_metrics(self._reports)
        return {name: combined[name] for name in GPU_READINGS}

    def audit(self) -> Findings:
        yield from audit_kinds(self._identities)
        yield from audit_ranks(split_missing(self.readings())[0] | {"window_s": self._window_s}, self._reports)

    def samples(self) -> list[dict[str, Any]]:
        return telemetry_rows(self._reports)


def _open(name: str) -> tuple[str, NvmlGpu]:
    try:
        pynvml.nvmlInit()
        is_index = name.isdecimal() and len(name) < 5
        uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(int(name))) if is_index else name
        gpu = open_gpu(uuid)
    except pynvml.NVMLError as error:
        gpu = Missing(f"NVML: {error}")
    if isinstance(gpu, Missing):
        raise InputError(f"infer.local_gpus: cannot open GPU {name} ({gpu.reason}). `nvidia-smi -L` lists them.")
    return uuid.removeprefix("GPU-").removeprefix("MIG-").lower(), gpu


def _identity(rank: int, uuid: str, gpu: NvmlGpu) -> dict[str, Any]:
    name = None
    with contextlib.suppress(pynvml.NVMLError):
        name = pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
    limits = {key: _known(getattr(gpu, key)()) for key in ("nvlink_clique", "power_limit_w", "default_power_limit_w")}
    return {"rank": rank, "host": platform.node(), "gpu": name, "uuid": uuid, **limits}


def _known(reading: Any) -> Any:
    return None if isinstance(reading, Missing) else reading
