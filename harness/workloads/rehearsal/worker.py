"""The entry point of a rehearsed rank: `python -m harness.workloads.rehearsal.worker JOB_FILE`."""

import gc
import json
import os
import re
import resource
import sys
from pathlib import Path
from typing import Any

from harness.config.spec import Spec, from_dict
from harness.launch.channel import Channel
from harness.measure.null_driver import on_null_gpu
from harness.metrics.readings import Missing, split_missing
from harness.workloads.events import Doing, Rehearsed, SystemFound
from harness.workloads.inputs import Inputs
from harness.workloads.worker import describe_failure


def main(job_file: str) -> None:
    """A failure is reported and the exit is clean, so that the other ranks go on."""
    channel, rank = Channel(), int(os.environ["RANK"])
    if not on_null_gpu():  # before torch can open a real GPU
        raise SystemExit("the null GPU's driver did not load. Is its cache on a file system mounted noexec?")
    import torch

    from harness.backends.stand_ins import install_stand_ins
    from harness.measure.device import open_device
    from harness.measure.snapshot import recording_allocations
    from harness.workloads.rank import describe_software
    from harness.workloads.rehearsal.alone import join_alone
    from harness.workloads.rehearsal.rank import memory_readings, rehearse_serving, rehearse_training

    def tell(doing: str) -> None:
        Doing(rank, doing).send(channel)

    job = json.loads(Path(job_file).read_text())
    spec, inputs, device = from_dict(Spec, job["spec"]), Inputs(**job["inputs"]), None
    report: dict[str, Any]
    try:
        tell("building the model")
        device = open_device(spec.device, 0)
        SystemFound(describe_software(Missing("no NVML")) | {"stand_ins": install_stand_ins(spec)}).send(channel)
        gc.freeze()  # or each collection walks all that was imported
        join_alone(rank, spec.gpus)
        torch.manual_seed(spec.seed + rank)
        folder = Path(inputs.run_folder) if inputs.run_folder and spec.profile.memory else None
        with recording_allocations(folder, rank, chosen=True) as end_recording:
            if spec.serves:
                readings, method = rehearse_serving(spec, inputs, device, tell)
            else:
                readings, method = rehearse_training(spec, job["micro_batches"], inputs, device, tell)
            end_recording()
        report = {"status": "ok", **split_missing(readings)[0], "method": method}
    except Exception as error:
        failure = describe_failure(error)
        report = {"status": failure["status"], "error": failure["message"], "explained": failure["certain"]}
        if isinstance(error, MemoryError) or re.search("can't allocate memory|bad_alloc", str(error)):
            report |= {"status": "failed", "error": f"this host, not the GPU, ran out of memory: {report['error']}"}
        report |= memory_readings(device) if device else {}
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    Rehearsed(rank, report | {"host_memory_bytes": host_bytes}).send(channel)


if __name__ == "__main__":
    main(sys.argv[1])
    sys.stdout.flush()
    os._exit(0)  # tearing down a process group would wait for the other ranks
