"""A node's part in a goodput job, from its first event to its last."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness.config.spec import Spec
from harness.launch.elastic import Node, start_agent
from harness.launch.environment import node_environment
from harness.launch.ranks import Ending
from harness.results.events import Event, EventReader, EventWriter
from harness.results.store import LOG_FILE
from harness.session.watch import Watch
from harness.workloads.goodput import BEATS_FOLDER, FIRED_FOLDER, JOB_VARIABLE
from harness.workloads.goodput.events import AttemptBegan, GaveUp, JobEnded, JobStarted
from harness.workloads.inputs import Inputs


def supervise_node(
    spec: Spec,
    node: Node,
    inputs: Inputs,
    run_folder: Path,
    scratch: Path,
    started: float,
    on_event: Callable[[Event], None],
) -> Ending:
    """`on_event` gets the events of this start alone. A requeued job goes on in the same folder."""
    (run_folder / FIRED_FOLDER).mkdir(exist_ok=True)
    (scratch / BEATS_FOLDER).mkdir()
    log, ranks = EventWriter(run_folder, f"node{node.rank}"), spec.gpus // node.count
    earlier = sum(
        event["kind"] == AttemptBegan.kind and event["at"] < started for event in EventReader(run_folder).new_events()
    )
    JobStarted(started, node.rank).send(log)
    if (restarts_left := spec.recovery.max_restarts - earlier) < 0:
        GaveUp().send(log)
        JobEnded(node.rank).send(log)
        return Ending()

    job_file = scratch / "job.json"
    job_file.write_text(json.dumps({"spec": spec.to_dict(), "inputs": vars(inputs), "run_folder": str(run_folder)}))
    env = node_environment(spec, ranks, scratch) | {JOB_VARIABLE: str(job_file)}
    program = [sys.executable, "-P", "-m", "harness.workloads.goodput.worker"]
    output = run_folder / (f"node{node.rank}.log" if node.rank else LOG_FILE)
    watch = Watch(
        spec, ranks, restarts_left, run_folder, scratch, log, lambda e: on_event(e) if e["at"] >= started else None
    )
    try:
        return watch.until_the_end(lambda: start_agent(node, ranks, restarts_left, program, env, scratch, output))
    finally:
        with contextlib.suppress(OSError):
            JobEnded(node.rank).send(log)


def process_started_unix_s() -> float:
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time() - age_s
