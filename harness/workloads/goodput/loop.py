"""One attempt of one rank: restore, then the pretraining loop with saves and faults between its steps."""

import functools
import json
import threading
import time
from pathlib import Path
from typing import Any

from harness.backends import make_trainer
from harness.backends.checkpoints import Checkpoints
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.data.loader import Loader
from harness.launch.heartbeat import Heartbeat
from harness.measure.window import compile_time_s, measured_window
from harness.metrics.readings import Missing, Readings
from harness.results.events import EventReader, EventWriter
from harness.results.store import write_whole
from harness.workloads.events import Reported
from harness.workloads.goodput import REPORT_FILE, events
from harness.workloads.goodput.faults import Faults
from harness.workloads.group import Group
from harness.workloads.inputs import Inputs
from harness.workloads.pretrain import Pretraining
from harness.workloads.rank import join_job, send_report, sequences, starting_weights


class _Leader:
    """Writes rank 0's events to the log, and drops those of the other ranks."""

    def __init__(self, rank: int, log: EventWriter, run_folder: Path) -> None:
        self._leads, self._log, self._run_folder = rank == 0, log, run_folder

    def send(self, kind: str, **fields: Any) -> None:
        if kind == Reported.kind:  # too large for a line that every node reads
            write_whole(self._run_folder / REPORT_FILE, json.dumps({"kind": kind, **fields}))
        elif self._leads:
            self._log.send(kind, **fields)


def run_attempt(
    spec: Spec,
    inputs: Inputs,
    run_folder: Path,
    log: EventWriter,
    heartbeat: Heartbeat,
    preempted: threading.Event,
    started: float,
) -> bool:
    """False if it stopped for a preemption, and the job has more to do."""
    group = Group(on_failure_elsewhere=lambda _: None)
    leader, faults = _Leader(group.rank, log, run_folder), Faults(spec, group.rank, run_folder, log)
    device, gpu = join_job(spec, group, leader)
    heartbeat.gpu_uuid = device.uuid or ""
    heartbeat.promise(spec.heartbeat.startup_timeout_s)
    trainer = make_trainer(spec, device, starting_weights(spec, inputs))

    def on_saved(step: int, tier: str, size: int) -> None:
        events.Saved(step, tier, size).send(leader)

    checkpoints = Checkpoints(spec, trainer, run_folder, on_saved, faults.during_save)
    # Only rank 0 reads the logs. The others offer a time too, since on the null GPU each gets its own back.
    first_start = group.gather(_first_start(run_folder) if group.rank == 0 else time.time())[0]
    readings: Readings = {"setup_s": time.perf_counter() - started}
    with measured_window(spec, device, gpu) as window:
        events.Ready().send(leader)
        restored = checkpoints.restore()
        if restored.step >= spec.train.steps and restored.tier == "resume":
            raise InputError(f"checkpoint.resume is at step {restored.step}. Raise train.steps above that.")
        tokens = sequences(spec, inputs, spec.train.seq_len)
        loader = Loader(tokens, spec, trainer.data_rank, device.torch, first_step=restored.step)
        loop = Pretraining(spec, device, trainer, loader, gpu, lambda _: None)
        loop.stop_requested = preempted
        events.Restored(restored.step, restored.tier, restored.skipped, sorted(checkpoints.afresh)).send(leader)
        faults.start_timers(job_age_s=time.time() - first_start)
        last = _train(spec, restored.step, loop, loader, checkpoints, faults, leader, heartbeat)
        faults.stop()
        ended = last == spec.train.steps or loop.diverged
        if group.rank == 0:  # a preempted attempt's report would pass for this one's, without the proof
            (run_folder / REPORT_FILE).unlink(missing_ok=True)
        (events.Diverged() if loop.diverged else events.Finished() if ended else events.Preempted()).send(leader)

    readings |= device.peak_memory() | window.telemetry.readings | {"compiled_in_window": False}
    readings["compile_s"] = compile_time_s() if spec.train.compile else Missing("train.compile is off")
    observed: Readings = dict.fromkeys(("quantized_gemms", "quantized_flops_share"), Missing("they were not counted"))
    method = loop.method
    if ended and spec.precision.quantized:  # it costs a step, which only the proof of a low precision is worth
        loop.ended_early = loop.diverged
        observed, method = loop.inspect(None)
    send_report(group, leader, device, gpu, readings | observed, window.telemetry, method)
    return ended


def _train(
    spec: Spec,
    done: int,
    loop: Pretraining,
    loader: Loader,
    checkpoints: Checkpoints,
    faults: Faults,
    leader: _Leader,
    heartbeat: Heartbeat,
) -> int:
    """Gives the last step that was taken."""
    limits, first, number = spec.heartbeat, done + 1, done

    def save(step: int, leaving: bool) -> None:
        renew = functools.partial(heartbeat.promise, limits.timeout_s)
        renew()
        events.SaveBegan(step).send(leader)
        checkpoints.save(step, durable=leaving)
        if leaving:  # the save before, this one and its durable copy each get the whole timeout
            renew()
            checkpoints.wait(on_written=renew)
        events.SaveEnded(step, waited=leaving).send(leader)

    if checkpoints.durable_step < done == spec.train.steps:  # a fault cut the last copy short, and no save follows
        save(done, leaving=True)
    for number in range(first, spec.train.steps + 1):
        # The first steps of an attempt compile and capture. A fault there still waits only for the usual timeout.
        heartbeat.promise(limits.timeout_s)
        faults.before_step(number, loop.steps[-1].time_s if loop.steps else None)
        heartbeat.promise(limits.startup_timeout_s if number - first < max(spec.train.warmup, 1) else limits.timeout_s)
        compiled_s, waited_s, saving = compile_time_s(), loader.waited_s, checkpoints.busy
        overflowed, step = loop.overflowed_steps, loop.take_step_and_wait(number)
        events.StepLogged(
            **vars(step),
            compile_s=compile_time_s() - compiled_s,
            wait_s=loader.waited_s - waited_s,
            saving=saving,
            overflowed=loop.overflowed_steps > overflowed,
        ).send(leader)
        if loop.diverged:
            break
        leaving = loop.ended_early or number == spec.train.steps
        if leaving or number % spec.checkpoint.every == 0:
            save(number, leaving)
        if leaving:
            break
    heartbeat.promise(limits.startup_timeout_s)
    return number


def _first_start(run_folder: Path) -> float:
    lines = EventReader(run_folder).new_events()
    return next(line["at"] for line in lines if line["kind"] == events.AttemptBegan.kind)
