"""Turns what the ranks of the system benchmark send into a Result."""

from dataclasses import dataclass, field

from harness.launch.racks import count_cliques
from harness.launch.ranks import Ending
from harness.measure.audit import audit_config, audit_kinds
from harness.measure.audit_arithmetic import bench_fault
from harness.measure.bench import Rank, bench_method, bench_metrics
from harness.metrics.readings import Missing, Readings
from harness.results.fabric import below_marks, limits_algorithms
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import RunFolder
from harness.workloads.events import Event, RatesMeasured
from harness.workloads.outcomes.base import NOT_COMPUTED, Outcome

_MAX_NAMED = 8
_NO_GPU = Missing("no GPU was used")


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
        rates = bench_metrics(self.spec, [], NOT_COMPUTED) if wrong else bench_metrics(self.spec, ranks)
        result.record(rates | (self._layout(ranks) if ranks else {}))
        result.flag(found for found in audit_config(self.spec) if found[0] in (Flag.CPU, Flag.UNKNOWN_GPU))
        if slow := result.metrics["outliers"]:
            more = f"; and {len(slow) - _MAX_NAMED} more" if len(slow) > _MAX_NAMED else ""
            result.flag([(Flag.STRAGGLER, "; ".join(slow[:_MAX_NAMED]) + more)])
        result.flag(audit_kinds(ranks))
        if (share := result.metrics["matmul_share_of_peak"] or 0) > 1:
            result.flag([(Flag.ABOVE_PEAK, f"GEMMs ran at {share:.0%} of the peak")])
        result.flag(below_marks(result))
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

    def _layout(self, ranks: list[Rank]) -> Readings:
        """What decides which marks apply. It is kept with the metrics, since a brief listing drops `system`."""
        environment, nodes = self.system.get("environment", {}), len({rank["host"] for rank in ranks})
        spans_nodes = nodes > 1 and self.spec.hardware.nvlink_domain and environment.get("NCCL_MNNVL_ENABLE") != "0"
        generations = [rank.get("pcie_generation") or 0 for rank in ranks]
        layout = {
            "nvlink_domains": (count_cliques(ranks) if spans_nodes else nodes)
            or Missing("a GPU is in no known clique"),
            "sharp": environment.get("NCCL_COLLNET_ENABLE") == "1",
            "algorithms_limited": limits_algorithms(environment),
            # The highest, so that one GPU whose link came up slow does not excuse the others from the mark.
            "pcie_generation": max(generations) or Missing("NVML did not give it"),
            "host_memory_near": all(rank.get("host_memory_near") for rank in ranks),
        }
        return {"nodes": nodes} | (layout if self.spec.device == "cuda" else dict.fromkeys(layout, _NO_GPU))

    def _rated_ranks(self) -> list[Rank]:
        return [identity | rates for identity, rates in zip(self.system.get("ranks", ()), self.rates, strict=False)]
