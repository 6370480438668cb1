"""Turns a goodput run's event log into its Result, however the job ended."""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

from harness.launch.ranks import Ending
from harness.launch.sbatch import JOB_FILE
from harness.measure.audit import audit_ranks, audit_window
from harness.measure.audit_arithmetic import training_fault
from harness.measure.goodput_summary import GOODPUT_METHOD, OF_USEFUL_WORK, goodput_metrics
from harness.measure.report import Step
from harness.measure.summary import rank_metrics, training_method, training_metrics
from harness.metrics.goodput import Account, account_for
from harness.metrics.google_goodput import milestones_of
from harness.results.events import EventReader
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import LOG_FILE, RunFolder
from harness.workloads.events import Event, Failed, Reported, SystemFound, decode
from harness.workloads.goodput import REPORT_FILE
from harness.workloads.goodput import events as logged
from harness.workloads.outcomes.base import NOT_COMPUTED
from harness.workloads.outcomes.training import TrainingOutcome

ENDED_EARLY = "the job ended before its last step"
E = TypeVar("E", bound=Event)
_STEP_COLUMNS = ("attempt", "step", "kept", "time_s", "loss", "grad_norm", "compile_s", "wait_s", "saving")


@dataclass
class GoodputOutcome(TrainingOutcome):
    events: list[dict[str, Any]] = field(default_factory=list)  # the log's lines, with their times
    account: Account | None = None

    def complete(self, result: Result, ending: Ending) -> None:
        spec = self.spec
        self._read_folder()
        if not self.events:
            return super().complete(result, ending)
        account = self.account = account_for(self.events, self.events[-1]["at"], spec.train.warmup)
        self.steps = [_as_step(step) for attempt in account.attempts[-1:] for step in attempt.steps]
        result.status, result.error = self._ending(ending)
        blank = dict.fromkeys(OF_USEFUL_WORK if self._audit_arithmetic(result) else (), NOT_COMPUTED)
        metrics = training_metrics(spec, [_as_step(step) for step in account.kept_steps], []) | rank_metrics(self.ranks)
        if self.ranks and "quantization_snr_db" in self.ranks[0].readings:
            metrics["quantization_snr_db"] = self.ranks[0].readings["quantization_snr_db"]
        if self._record_training(result, metrics | goodput_metrics(spec, account, self.events) | blank):
            self._audit_steps(result, account.steady_steps)
        self._audit_faults(result)
        result.method |= training_method(spec, 0) | GOODPUT_METHOD | self.method
        result.method["milestones"] = [list(milestone) for milestone in milestones_of(self.events)]

    def write_series(self, folder: RunFolder) -> None:
        rows = [
            {column: (step | {"attempt": number, "kept": int(step["kept"])})[column] for column in _STEP_COLUMNS}
            for number, attempt in enumerate(self.account.attempts if self.account else ())
            for step in attempt.steps
        ]
        folder.write_series("steps.csv", _STEP_COLUMNS, rows)
        self._write_ranks(folder)

    def arithmetic_fault(self) -> str | None:
        """Looks at every attempt, as the last one may have resumed from what a broken one saved."""
        return training_fault(self.spec, [event.as_step() for event in self._of_kind(logged.StepLogged)])

    def _read_folder(self) -> None:
        self.events = EventReader(self.run_folder).new_events()
        with contextlib.suppress(OSError, ValueError, LookupError):
            submitted = json.loads((self.run_folder / JOB_FILE).read_text())["submitted_unix_s"]
            if self.events and submitted < self.events[0]["at"]:
                self.events.insert(0, {"at": submitted, "kind": "submitted"})
        for event in self._of_kind(SystemFound)[-1:]:
            self.take(event)
        with contextlib.suppress(OSError, ValueError):
            self.take(Reported.read(json.loads((self.run_folder / REPORT_FILE).read_text())))

    def _of_kind(self, event: type[E]) -> list[E]:
        return [event.read(line) for line in self.events if line["kind"] == event.kind]

    def _ending(self, ending: Ending) -> tuple[str, str | None]:
        failures = [event.failure for event in self._of_kind(Failed)]
        self.failures = [failure for failure in failures if failure["certain"]]
        if self.failures or self._of_kind(logged.Diverged):
            self.ranks = [] if self.failures else self.ranks
            return self._status(Ending())
        if self._of_kind(logged.Finished) and self.ranks:
            return "ok", None
        saved = max((event.step for event in self._of_kind(logged.Saved)), default=0)
        kept = f"{saved} of {self.spec.train.steps} steps are in a checkpoint."
        if ending.stop_signal:
            return "interrupted", f"stopped by {ending.stop_signal}; {kept}"
        limit = self.spec.recovery.max_restarts
        if self._of_kind(logged.GaveUp) or len(self._of_kind(logged.AttemptBegan)) > limit:
            return "failed", f"gave up at recovery.max_restarts={limit}: {self._last_cause()} {kept}"
        return "failed", f"{ENDED_EARLY}: {self._last_cause()} {kept}"

    def _last_cause(self) -> str:
        """A rank's death makes its neighbours fail too, so the first thing that went wrong is named."""
        since = max((line["at"] for line in self.events if line["kind"] == logged.AttemptBegan.kind), default=0)
        for line in (line for line in self.events if line["at"] >= since):
            match decode(line, among=(logged.FaultStruck, Failed, logged.Detected)):
                case logged.FaultStruck(fault, index, rank) if fault != "slow":
                    return f"the fault {self.spec.faults[index]} struck rank {rank}."
                case Failed(failure):
                    return f"rank {failure['rank']}: {failure['message']}"
                case logged.Detected(how, ranks):
                    what = "missed the heartbeat's timeout" if how == "heartbeat" else "died"
                    return f"rank {ranks[0]} {what}."
        return f"see {LOG_FILE}."

    def _audit_steps(self, result: Result, steady: list[dict[str, Any]]) -> None:
        if times_s := [step["time_s"] for step in steady]:
            wait_s, overflowed = (sum(step.get(name, 0) for step in steady) for name in ("wait_s", "overflowed"))
            findings = audit_window(self.spec, times_s, result.metrics["mfu"], wait_s, overflowed)
            # An attempt's first step is never a steady one, whatever train.warmup says.
            result.flag(finding for finding in findings if finding[0] != Flag.NO_WARMUP)
            result.flag(audit_ranks(result.metrics, self.ranks))
        elif result.metrics["productive_s"]:
            result.flag([(Flag.FEW_STEPS, "no step was steady, so warm-up and slow faults count as productive")])

    def _audit_faults(self, result: Result) -> None:
        fired = {event.index for event in self._of_kind(logged.FaultStruck)}
        idle = [text for index, text in enumerate(self.spec.faults) if index not in fired]
        if idle and result.status == "ok":
            result.flag([(Flag.FAULT_NOT_FIRED, f"{', '.join(idle)} never happened")])
        restores = self._of_kind(logged.Restored)
        result.method["skipped_checkpoints"] = [entry for restored in restores for entry in restored.skipped]
        result.method["not_restored"] = [entry for restored in restores for entry in restored.afresh]


def _as_step(line: dict[str, Any]) -> Step:
    return logged.StepLogged.read(line).as_step()
