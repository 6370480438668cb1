"""Turns what the ranks of the system benchmark send into a Result."""

from dataclasses import dataclass, field

from harness.launch.ranks import Ending
from harness.measure.audit import audit_config, audit_kinds
from harness.measure.audit_arithmetic import bench_fault
from harness.measure.bench import Rank, bench_method, bench_metrics
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import RunFolder
from harness.workloads.events import Event, RatesMeasured
from harness.workloads.outcomes.base import NOT_COMPUTED, Outcome

_MAX_NAMED = 8


@dataclass
class BenchOutcome(Outcome):
    rates: list[dict[str, float]] = field(default_factory=list)

    def take(self, event: Event) -> None:
        if isinstance(event, RatesMeasured):
            self.rates = event.rates
        super().take(event)

    def complete(self, result: Result, ending: Ending) -> None:
        result.status, result.error = ("ok", None) if self.rates else self._status(ending)
        ranks, wrong = self._rated_ranks(), self._audit_arithmetic(result)
        result.record(bench_metrics(self.spec, [], NOT_COMPUTED) if wrong else bench_metrics(self.spec, ranks))
        result.flag(found for found in audit_config(self.spec) if found[0] in (Flag.CPU, Flag.UNKNOWN_GPU))
        if slow := result.metrics["outliers"]:
            more = f"; and {len(slow) - _MAX_NAMED} more" if len(slow) > _MAX_NAMED else ""
            result.flag([(Flag.STRAGGLER, "; ".join(slow[:_MAX_NAMED]) + more)])
        result.flag(audit_kinds(ranks))
        if (share := result.metrics["matmul_share_of_peak"] or 0) > 1:
            result.flag([(Flag.ABOVE_PEAK, f"GEMMs ran at {share:.0%} of the peak")])
        result.method |= bench_method(self.spec)
        result.system |= self.system

    def write_series(self, folder: RunFolder) -> None:
        """The result holds every rate."""

    def progress(self) -> tuple[int, int, str]:
        return len(self.rates), self.spec.gpus, "ranks were measured"

    def oom_advice(self) -> str:
        return "The benchmark needs 3 GiB: look for another process there."

    def arithmetic_fault(self) -> str | None:
        return bench_fault(self._rated_ranks())

    def _rated_ranks(self) -> list[Rank]:
        return [identity | rates for identity, rates in zip(self.system.get("ranks", ()), self.rates, strict=False)]
