"""Cases and their warm-ups as the scheduler's tasks, and the process in which each one runs."""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_cases.framework import Case, Node, Warmup
from gpu_cases.processes import Process
from gpu_cases.schedule import Task, Verdict
from gpu_cases.warmups import name_of
from harness.config.errors import InputError

VERDICT = "verdict.json"
WARMUP_S = 40  # assumed, like a case's allowance
# Set against the estimate: its error, the allocator's spare blocks, and peers that hold more than we do.
_MEMORY_MARGIN = 1.25
_ONE_CORE = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
_SHARED = "the GPU check ran it beside other cases"


def case_task(case: Case, node: Node, warmups: Sequence[Warmup], alone: bool, failed_before: bool) -> Task:
    return Task(
        case.name,
        case.allow_s,
        alone=alone or case.alone,
        first=case.first and not failed_before,
        failed_before=failed_before,
        cores=case.cores,
        memory_bytes=lambda: case.cores * _memory_bytes(case.largest, node.null_gpu),
        warmups=tuple(_warmup_task(warmup, node) for warmup in warmups),
    )


def _warmup_task(warmup: Warmup, node: Node) -> Task:
    memory_bytes = functools.partial(_memory_bytes, warmup.overrides, node.null_gpu)
    return Task(name_of(warmup), WARMUP_S, memory_bytes=memory_bytes, is_warmup=True)


@functools.cache
def _memory_bytes(overrides: str, hardware: str | None) -> int:
    from harness.config.compose import compose_spec
    from harness.estimate.memory import memory_plan

    try:
        spec = compose_spec(["device=cuda", f"hardware={hardware or 'auto'}", "gpus=1", *overrides.split()])
    except InputError:
        return 0  # the task will be refused in the same words, before it takes any
    return round(_MEMORY_MARGIN * memory_plan(spec).total)


class RunningTask:
    def __init__(self, task: Task, command: Sequence[str], environment: Mapping[str, str], folder: Path) -> None:
        self._shared, self._folder, self._started = not task.alone, folder, time.monotonic()
        folder.mkdir()
        if self._shared:
            (folder / "case.log").write_text(f"No time in this log counts: {_SHARED}.\n")
        command = [*command, "--case", task.name, "--out", str(folder), *["--shared"] * self._shared]
        self._process = Process(command, {**environment, **(_ONE_CORE if self._shared else {})}, folder / "case.log")

    def finished(self) -> bool:
        return self._process.status() is not None

    def end(self) -> Verdict | None:
        status = self._process.status()
        self._process.end()
        if self._shared:
            flag_as_shared(self._folder)
        if status is None:
            return None
        try:
            verdict = json.loads((self._folder / VERDICT).read_text())
        except (OSError, ValueError):
            log = (self._folder / "case.log").read_text(errors="replace")
            verdict = {"status": "failed", "detail": f"exit status {status}: {log[-600:]}"}
        return verdict | {"seconds": round(time.monotonic() - self._started, 1), "shared": self._shared}


def flag_as_shared(folder: Path) -> None:
    """NVML may not see the other cases, and a stored run must not pass for a timed one."""
    from harness.results.flags import Flag
    from harness.results.record import Result

    for path in folder.glob("store/*/result.json"):
        result = Result.from_dict(json.loads(path.read_text()))
        result.flag([(Flag.SHARED_GPU, _SHARED)])
        path.write_text(json.dumps(result.to_dict(), indent=2) + "\n")
