"""Makes the job's faults happen. A rank only ever signals itself, and a marker file keeps each from firing twice."""

import contextlib
import itertools
import os
import random
import signal
import threading
import time
from pathlib import Path

from harness.config.goodput import Fault, parse_fault
from harness.config.spec import Spec
from harness.results.events import EventWriter
from harness.workloads.goodput import FIRED_FOLDER
from harness.workloads.goodput.events import FaultStruck


class Faults:
    def __init__(self, spec: Spec, rank: int, run_folder: Path, log: EventWriter) -> None:
        """Every rank must make it before any takes a step, so that all see the same markers."""
        self._spec, self._rank, self._log = spec, rank, log
        self._faults, self._folder = [parse_fault(text) for text in spec.faults], run_folder / FIRED_FOLDER
        self._fired = set(os.listdir(self._folder))  # noqa: PTH208
        self._step = self._slow_steps_left = 0
        self._fastest_s = float("inf")
        self._pending: dict[str, list[tuple[int, int]]] = {"slow": [], "kill_in_save": []}
        self._over = threading.Event()
        # Saves and timers strike from threads of their own. Without turns, one fault would end the rank after another
        # had left its marker and before it had struck, and that one would never happen.
        self._turn = threading.Lock()

    def start_timers(self, job_age_s: float) -> None:
        for index, fault in enumerate(self._faults):
            if fault.step is None:
                threading.Thread(target=self._on_time, args=(index, fault, job_age_s), daemon=True).start()

    def stop(self) -> None:
        self._over.set()

    def before_step(self, step: int, last_step_s: float | None) -> None:
        self._step = step
        if last_step_s:  # it leaves out the sleep
            self._fastest_s = min(self._fastest_s, last_step_s)
        for index, fault in enumerate(self._faults):
            if fault.step == step and f"{index}-0" not in self._fired:
                self._strike(index, 0)
        if self._pending["slow"] and self._fastest_s < float("inf") and self._fire(*self._pending["slow"].pop()):
            self._slow_steps_left = self._spec.slow.steps
        if self._slow_steps_left:
            self._slow_steps_left -= 1
            time.sleep((self._spec.slow.factor - 1) * self._fastest_s)

    def during_save(self, step: int) -> None:
        for index, count in self._pending["kill_in_save"]:
            if step >= (self._faults[index].step or 0):  # not an earlier step's save
                self._fire(index, count)

    def _on_time(self, index: int, fault: Fault, job_age_s: float) -> None:
        """Random gaps count training time, so a restart cannot pile faults up."""
        for count in itertools.count() if fault.mean_gap_s else [0]:
            if f"{index}-{count}" not in self._fired:
                gap_s = self._draws(index, count, "gap").expovariate(1) * (fault.mean_gap_s or 0)
                if self._over.wait(gap_s if fault.at_s is None else max(fault.at_s - job_age_s, 0)):
                    return
                self._strike(index, count)

    def _draws(self, index: int, count: int, purpose: str) -> random.Random:
        return random.Random(f"{self._spec.seed} {index} {count} {purpose}")

    def _strike(self, index: int, count: int) -> None:
        fault = self._faults[index]
        victim = self._draws(index, count, "rank").randrange(self._spec.gpus) if fault.rank is None else fault.rank
        if victim != self._rank:
            return
        if fault.kind in self._pending:
            self._pending[fault.kind].append((index, count))
        else:
            self._fire(index, count)

    def _fire(self, index: int, count: int) -> bool:
        """Gives False if the fault has fired before."""
        kind = self._faults[index].kind
        with self._turn:
            if not self._record(index, count):
                return False
            if kind == "preempt":
                deadline = threading.Timer(self._spec.recovery.grace_s, os.kill, [os.getpid(), signal.SIGKILL])
                deadline.daemon = True
                deadline.start()
                os.kill(os.getpid(), signal.SIGTERM)
            elif kind != "slow":  # Raised on this thread, the signal stops it before it gives up its turn.
                signal.raise_signal(signal.SIGSTOP if kind == "hang" else signal.SIGKILL)
        return True

    def _record(self, index: int, count: int) -> bool:
        with contextlib.suppress(FileExistsError):
            (self._folder / f"{index}-{count}").touch(exist_ok=False)
            FaultStruck(self._faults[index].kind, index, self._rank, self._step, self._spec.slow.steps).send(self._log)
            return True
        return False
