"""The entry point of a goodput rank, which the agent starts once for each attempt."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from harness.config.spec import Spec, from_dict
from harness.launch.channel import die_with_parent
from harness.launch.environment import RENDEZVOUS_FILE
from harness.launch.heartbeat import Heartbeat
from harness.results.events import EventWriter
from harness.workloads.events import Failed
from harness.workloads.goodput import BEATS_FOLDER, EXIT_RESUMABLE, JOB_VARIABLE, STOP_FILE
from harness.workloads.goodput.events import AttemptBegan
from harness.workloads.inputs import Inputs
from harness.workloads.table import workload_of


def main() -> int:
    started, job_file, rank = time.perf_counter(), Path(os.environ[JOB_VARIABLE]), int(os.environ["RANK"])
    die_with_parent()
    preempted = _listen_for_sigterm()
    job, scratch = json.loads(job_file.read_text()), job_file.parent
    if (scratch / STOP_FILE).exists():
        return 0
    spec, run_folder = from_dict(Spec, job["spec"]), Path(job["run_folder"])
    # Agents count only the restarts that they caused, so ranks on two nodes must not key a store on that count.
    attempt = f"{os.environ.pop('TORCHELASTIC_RESTART_COUNT')}-{os.environ['MASTER_PORT']}"
    if RENDEZVOUS_FILE in os.environ:
        os.environ[RENDEZVOUS_FILE] += attempt
    log, heartbeat = EventWriter(run_folder, f"rank{rank}"), Heartbeat(scratch / BEATS_FOLDER, attempt, rank)
    heartbeat.promise(spec.heartbeat.startup_timeout_s)
    if rank == 0:
        AttemptBegan().send(log)

    from harness.workloads.worker import bind_if_asked, describe_failure

    run_attempt = workload_of(spec.to_dict()).load_entry()  # it loads torch, which takes seconds
    try:
        bind_if_asked(spec)
        ended = run_attempt(spec, Inputs(**job["inputs"]), run_folder, log, heartbeat, preempted, started)
    except Exception as error:
        Failed(describe_failure(error)).send(log)
        return 1
    heartbeat.leave()
    return 0 if ended or (scratch / STOP_FILE).exists() else EXIT_RESUMABLE


def _listen_for_sigterm() -> threading.Event:
    """From the agent it means that the attempt is lost; from anyone else, a notice of preemption.

    A thread takes it, because Python runs no handler while this rank waits in a collective for a dead one.
    """
    preempted, agent = threading.Event(), os.getppid()

    def listen() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != agent:
            preempted.set()
        os._exit(128 + signal.SIGTERM)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # every later thread inherits this
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=listen, name="sigterm", daemon=True).start()
    return preempted


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)
