"""Rehearses the job of a Spec, and stores its Result."""

import contextlib
import dataclasses
import json
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.config.machine import host_memory_bytes
from harness.config.megatron import megatron_settings
from harness.config.rehearsal import Rehearsal, check_rehearsable
from harness.config.spec import Spec
from harness.config.support import check_installed
from harness.estimate.capacity import GIB, runtime_bytes
from harness.launch.environment import node_environment
from harness.launch.null_gpu import null_gpu_environment
from harness.launch.ranks import supervise
from harness.measure.system import describe_host
from harness.results.profile_files import note_snapshots
from harness.results.record import Result
from harness.results.store import LOG_FILE, Store
from harness.session.job import new_outcome, scratch_folder
from harness.session.rehearsal.record import record_rehearsal
from harness.session.storing import save_result
from harness.workloads.events import Doing, Rehearsed, SystemFound, decode
from harness.workloads.inputs import prepare_inputs
from harness.workloads.outcomes.base import Outcome
from harness.workloads.rehearsal.casting import chosen_micro_batches, chosen_ranks

_HOST_BYTES_PER_RANK = 4 * GIB
_MOST_AT_ONCE = 4  # a login node is shared
_WAYS_OUT = {
    "No dot product attention backend": (
        "Try a newer cuDNN, train.attention=auto or megatron.fp8_dot_product_attention=false."
    ),
    "captur": "Something in the step cannot be part of a CUDA graph: try megatron.cuda_graph_impl=none.",
}


@dataclass
class _Heard:
    """What the ranks have sent."""

    log_path: Path
    tell: Callable[[str], object]
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)
    last_output: dict[int, str] = field(default_factory=dict)
    system: dict[str, Any] = field(default_factory=dict)
    stand_ins: dict[str, str] = field(default_factory=dict)

    def event(self, line: dict[str, Any]) -> None:
        match decode(line):
            case Doing(rank, doing):
                self.tell(f"rank {rank}: {doing}")
            case SystemFound(system):
                self.stand_ins, self.system = system.pop("stand_ins"), system
            case Rehearsed(rank, report):
                self.reports[rank] = report

    def output(self, rank: int, line: str) -> None:
        self.last_output[rank] = line[:400]
        with contextlib.suppress(OSError), self.log_path.open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"[rank {rank}] {line}\n")


def rehearse_job(spec: Spec, asked: Rehearsal, store: Store, tell: Callable[[str], object]) -> Result:
    """Bad input, or a machine that cannot rehearse, raises InputError before anything is stored."""
    check_rehearsable(spec)
    ranks, micro_batches = chosen_ranks(spec, asked), chosen_micro_batches(spec, asked)
    null_gpu = null_gpu_environment(spec.hardware, set_aside_bytes=runtime_bytes(spec))
    check_installed(dataclasses.replace(spec, env={**spec.env, **null_gpu}))
    with scratch_folder() as scratch:
        random_weights = dataclasses.replace(spec, model=dataclasses.replace(spec.model, weights="random"))
        inputs = prepare_inputs(random_weights, scratch)[0]
        environment = node_environment(spec, 1, scratch) | null_gpu | _ALONE | {"WORLD_SIZE": str(spec.gpus)}
        result = Result.begin(spec.to_dict())
        folder = store.create(result.id)
        inputs.run_folder = str(folder.path)
        job = {"spec": spec.to_dict(), "inputs": vars(inputs), "micro_batches": micro_batches}
        (job_file := scratch / "job.json").write_text(json.dumps(job))
        heard = _Heard(folder.path / LOG_FILE, tell)
        stop_signal = _run_ranks(ranks, job_file, environment, heard)

    outcome = new_outcome(spec)
    reports = [_described(spec, rank, heard.reports[rank], outcome) for rank in ranks if rank in heard.reports]
    if broken := [report for report in reports if report["status"] != "ok"]:
        first = min(broken, key=lambda report: report["status"] != "oom")
        result.status, result.error = first["status"], f"rank {first['rank']}: {first['error']}"
    elif stop_signal:
        result.status, result.error = "interrupted", f"stopped by {stop_signal}."
    result.system = describe_host() | heard.system
    record_rehearsal(result, spec, reports, heard.stand_ins | _swaps(spec), runtime_bytes(spec))
    if not spec.serves:
        result.method["rehearsal"] |= {"micro_batches": micro_batches, "job_micro_batches": spec.micro_batches}
    note_snapshots(spec, result, folder.path)
    save_result(folder, result)
    return result


_ALONE = {
    "LOCAL_RANK": "0",
    "OMP_NUM_THREADS": "1",
    "TORCH_NCCL_ENABLE_MONITORING": "0",  # it would poll a store that nobody keeps
}


def _run_ranks(ranks: list[int], job_file: Path, environment: dict[str, str], heard: _Heard) -> str | None:
    """A few side by side, until each has a report. Gives the signal that stopped them, if one did."""
    command = [sys.executable, "-P", "-m", "harness.workloads.rehearsal.worker", str(job_file)]
    at_once = max(min(len(os.sched_getaffinity(0)), host_memory_bytes() // _HOST_BYTES_PER_RANK, _MOST_AT_ONCE), 1)
    while batch := [rank for rank in ranks if rank not in heard.reports][:at_once]:
        ending = supervise(command, {n: environment | {"RANK": str(n)} for n in batch}, heard.event, heard.output)
        if ending.stop_signal:
            return ending.stop_signal
        # One rank's crash stops the others of its batch, and they start again.
        for rank, status in (ending.crashes or dict.fromkeys(batch, 0)).items():
            how = f"was killed by {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
            error = f"the process {how}. {heard.last_output.get(rank, '')}".strip()
            heard.reports.setdefault(rank, {"status": "failed", "error": error})
    return None


def _described(spec: Spec, rank: int, report: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
    explained = report.pop("explained", False)
    if report["status"] == "oom":
        report["error"] = f"out of memory. {outcome.oom_advice()} {report['error']}"
    elif report["status"] != "ok" and not explained:
        ways_out = (way_out for sign, way_out in _WAYS_OUT.items() if sign in report["error"])
        way_out = next(ways_out, f"The run folder's {LOG_FILE} shows where it stopped.")
        report["error"] = f"{report['error'].rstrip('.')}. {way_out}"
    return {"rank": rank, "stage": spec.stage_of(rank), **report}


def _overlaps_tp(spec: Spec) -> bool:
    return spec.backend.name == "megatron" and bool(megatron_settings(spec).get("tp_comm_overlap"))


def _swaps(spec: Spec) -> dict[str, str]:
    swaps = {
        "the other ranks": ("copies of the rehearsed one; gloo's groups do nothing", spec.gpus > 1),
        "tensor-parallel overlap's multicast": ("buffers mapped rank by rank", _overlaps_tp(spec)),
        "pretrained weights": ("random ones", spec.model.weights == "pretrained"),
        "checkpoints, faults and restarts": ("one save's copy to the host, with no file written", spec.recovers),
        "the requests": ("one pass of each shape that they need", spec.serves),
    }
    return {what: instead for what, (instead, applies) in swaps.items() if applies}
