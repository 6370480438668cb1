"""The entry point of a rank process: `python -m harness.workloads.worker JOB_FILE`."""

import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path

from harness.config.errors import InputError, first_line
from harness.config.spec import Spec, from_dict
from harness.config.workloads import with_bench_flag
from harness.launch.affinity import CPU_BIND, bind_near, pci_address_of
from harness.launch.channel import Channel
from harness.launch.ranks import FAILURE_GRACE_S
from harness.workloads.events import Failed, Failure
from harness.workloads.inputs import Inputs
from harness.workloads.table import workload_of


def main(job_file: str) -> int:
    started, channel = time.perf_counter(), Channel()  # before torch, which takes seconds to load
    from harness.workloads.group import Group

    def on_failure_elsewhere(failure: Failure) -> None:
        Failed(failure).send(channel)
        # srun stops no task for another's sake unless told to, and this rank may be waiting in a collective.
        threading.Timer(FAILURE_GRACE_S, os._exit, [1]).start()

    job = json.loads(Path(job_file).read_text())
    group = None
    try:
        spec = with_bench_flag(from_dict(Spec, job["spec"]), job.get("bench", False))
        enter = workload_of(spec.to_dict()).load_entry()
        bind_if_asked(spec)
        group = Group(on_failure_elsewhere)
        enter(spec, Inputs(**job["inputs"]), group, channel, started)
    except Exception as error:
        failure = describe_failure(error)
        Failed(failure).send(channel)
        if group is not None:
            group.announce(failure)
        return 1
    return 0


def describe_failure(error: Exception) -> Failure:
    """Describes the error that is being handled, and prints its traceback unless its message explains it."""
    from harness.measure.device import is_out_of_memory

    explained, out_of_memory = isinstance(error, InputError), is_out_of_memory(error)
    if not explained:
        traceback.print_exc()
    return {
        "rank": int(os.environ["RANK"]),
        "status": "oom" if out_of_memory else "failed",
        "message": str(error) if explained else f"{type(error).__name__}: {first_line(error)[:400]}",
        "certain": explained or out_of_memory,
    }


def bind_if_asked(spec: Spec) -> None:
    import torch

    asked, index = spec.device == "cuda" and os.environ.get(CPU_BIND) == "numa", int(os.environ["LOCAL_RANK"])
    if asked and index < torch.cuda.device_count():  # without that GPU, opening the device says why
        print(bind_near(pci_address_of(torch.cuda.get_device_properties(index))))


if __name__ == "__main__":
    status = main(sys.argv[1])
    sys.stdout.flush()
    os._exit(status)  # after a failure, tearing down a process group waits for ranks that will never answer
