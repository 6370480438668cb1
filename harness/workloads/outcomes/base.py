"""Collects what the ranks send, and turns it into a Result however the job ended."""

import json
import signal
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.config.spec import Spec
from harness.launch.ranks import Ending
from harness.measure.audit import audit_config, mixed_gpus
from harness.measure.report import RankReport
from harness.metrics.readings import Missing, Readings
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import RunFolder
from harness.workloads.events import Event, Failed, Failure, Reported, Stopping, SystemFound

NOT_COMPUTED = Missing("the arithmetic was wrong")
_SHARES_OF_A_PEAK = ("mfu", "mfu_bf16", "memory_bandwidth_share")
_TELEMETRY_COLUMNS = (
    "rank", "time_s", "power_w", "module_power_w", "memory_used_bytes", "temperature_c", "sm_clock_mhz",
    "memory_clock_mhz", "throttle_reasons",
)  # fmt: skip


@dataclass
class Outcome(ABC):
    """What every workload that has ranks shares: their reports, their failures and how the job ended."""

    spec: Spec
    ranks: list[RankReport] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    system: dict[str, Any] = field(default_factory=dict)
    method: dict[str, Any] = field(default_factory=dict)
    last_output: dict[int, str] = field(default_factory=dict)
    stopping: bool = False
    run_folder: Path = field(default=Path(), kw_only=True)
    audits_arithmetic: bool = field(default=True, kw_only=True)  # False where no kernel is meant to run

    def take(self, event: Event) -> None:
        match event:
            case SystemFound(system):
                self.system = system
            case Stopping():
                self.stopping = True
            case Failed(failure) if not self.stopping:  # ranks that are told to stop break each other's connections
                self.failures.append(failure)
            case Reported(ranks, method):
                self.ranks, self.method = ranks, method
                self.system["ranks"] = [rank.identity for rank in ranks]

    @abstractmethod
    def complete(self, result: Result, ending: Ending) -> None:
        """Fills in the result's status, metrics, flags and method."""

    @abstractmethod
    def write_series(self, folder: RunFolder) -> None:
        """Writes the files that go beside the result."""

    @abstractmethod
    def progress(self) -> tuple[int, int, str]:
        """Gives the work that is done, the work that was asked for, and their unit."""

    @abstractmethod
    def oom_advice(self) -> str:
        """Says what to change after a rank ran out of memory."""

    @abstractmethod
    def arithmetic_fault(self) -> str | None:
        """Describes what shows that the run did not compute what it timed, if anything does."""

    def _audit_arithmetic(self, result: Result) -> bool:
        """Says whether it was wrong, and then fails the run. One that has failed already keeps its own error."""
        if not (seen := self.audits_arithmetic and self.arithmetic_fault()):
            return False
        result.flag([(Flag.BAD_ARITHMETIC, seen)])
        if result.status in ("ok", "interrupted"):
            result.status, result.error = "failed", f"{NOT_COMPUTED.reason}, so there is no speed: {seen}."
        return True

    def _record(self, result: Result, metrics: Readings) -> None:
        """Records the metrics with the system, and the flags that any run of a model can raise."""
        result.flag(audit_config(self.spec))
        if self.method.get("megatron_layers") == "local":
            result.flag([(Flag.LOCAL_LAYERS, "Megatron ran on its own layers, without Transformer Engine")])
        if self.method.get("delta_rule_kernel") == "torch" and self.spec.device == "cuda":
            result.flag([(Flag.PLAIN_DELTA_RULE, "the DeltaNet layers ran in plain torch, without fla's kernels")])
        if self.method.get("mamba_kernel") == "torch" and self.spec.device == "cuda":
            result.flag(
                [(Flag.PLAIN_SCAN, "the Mamba-2 layers ran in plain torch, without mamba-ssm's or fla's kernels")]
            )
        if mixture := mixed_gpus(self.ranks):
            metrics = metrics | {name: Missing(mixture) for name in _SHARES_OF_A_PEAK if name in metrics}
            result.flag([(Flag.MIXED_GPUS, mixture)])
        result.record(metrics)
        result.system |= self.system

    def _write_ranks(self, folder: RunFolder) -> None:
        ranks = [{name: value for name, value in vars(rank).items() if name != "telemetry"} for rank in self.ranks]
        folder.write_series("telemetry.csv", _TELEMETRY_COLUMNS, telemetry_rows(self.ranks))
        folder.write("ranks.json", json.dumps(ranks) + "\n")

    def _status(self, ending: Ending) -> tuple[str, str | None]:
        done, wanted, unit = self.progress()
        if self.ranks and done == wanted and not ending.stop_signal:
            return "ok", None
        # A rank's death makes its neighbours fail too, so the likelier cause is named first.
        for failure in self.failures:
            if failure["status"] == "oom":
                return "oom", f"rank {failure['rank']} ran out of memory. {self.oom_advice()} {failure['message']}"
        for rank, status in sorted(ending.crashes.items(), key=lambda crash: crash[1] != -signal.SIGKILL):
            if status < 0 and status != -signal.SIGTERM:
                cause = " The kernel does that when the host runs out of memory." if status == -signal.SIGKILL else ""
                return "failed", f"rank {rank} was killed by signal {-status} ({signal.strsignal(-status)}).{cause}"
        if self.failures:
            return "failed", f"rank {self.failures[0]['rank']}: {self.failures[0]['message']}"
        if ending.stop_signal or self.ranks or -signal.SIGTERM in ending.crashes.values():
            return (
                "interrupted",
                f"stopped by {ending.stop_signal or 'SIGTERM to a rank'} after {done} of {wanted} {unit}.",
            )
        rank, status = next(iter(ending.crashes.items()), (0, 0))
        return "failed", f"rank {rank} exited with status {status} and no report. {self.last_output.get(rank, '')}"


def telemetry_rows(ranks: Sequence[RankReport]) -> list[dict[str, Any]]:
    return [
        {"rank": rank.identity["rank"], **sample, "throttle_reasons": " ".join(sample["throttle_reasons"] or ())}
        for rank in ranks
        for sample in rank.telemetry
    ]
