"""Collects what the ranks send, and turns it into a Result however the job ended."""

import json
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.config.spec import Spec, without
from harness.launch.ranks import Ending
from harness.measure.audit import audit_config, audit_run, mixed_gpus
from harness.measure.audit_arithmetic import training_fault
from harness.measure.report import RankReport, Step
from harness.measure.summary import job_step_times, training_method, training_metrics
from harness.metrics.readings import Missing, Readings
from harness.metrics.throughput import RATES
from harness.results.flags import Flag
from harness.results.published import attach_published
from harness.results.record import Result
from harness.results.store import RunFolder

NOT_COMPUTED = Missing("the arithmetic was wrong")
_SHARES_OF_A_PEAK = ("mfu", "mfu_bf16", "memory_bandwidth_share")
_STEP_COLUMNS = ("step", "warmup", "time_s", "loss", "grad_norm")
_TELEMETRY_COLUMNS = (
    "rank", "time_s", "power_w", "module_power_w", "memory_used_bytes", "temperature_c", "sm_clock_mhz",
    "memory_clock_mhz", "throttle_reasons",
)  # fmt: skip


@dataclass
class Outcome:
    spec: Spec
    steps: list[Step] = field(default_factory=list)
    ranks: list[RankReport] = field(default_factory=list)
    failures: list[dict[str, Any]] = field(default_factory=list)
    system: dict[str, Any] = field(default_factory=dict)
    method: dict[str, Any] = field(default_factory=dict)
    last_output: dict[int, str] = field(default_factory=dict)
    stopping: bool = False
    audits_arithmetic: bool = field(default=True, kw_only=True)  # False where no kernel is meant to run

    def take(self, event: dict[str, Any]) -> None:
        match event["kind"]:
            case "step":
                self.steps.append(Step(**event["step"]))
            case "system":
                self.system = event["system"]
            case "stop":
                self.stopping = True
            case "failure" if not self.stopping:  # ranks that are told to stop break each other's connections
                self.failures.append(event["failure"])
            case "report":
                self.ranks, self.method = [RankReport(**rank) for rank in event["ranks"]], event["method"]
                self.system["ranks"] = [rank.identity for rank in self.ranks]

    def complete(self, result: Result, ending: Ending) -> None:
        spec = self.spec
        result.status, result.error = self._status(ending)
        self._audit_arithmetic(result)
        measured = self._record_training(result, training_metrics(spec, self.steps, self.ranks))
        window_s = job_step_times(spec, self.steps, self.ranks)[spec.train.warmup :] if measured else []
        result.flag(audit_run(spec, result.metrics, window_s, self.ranks))
        result.method |= training_method(spec, len(window_s)) | self.method
        attach_published(spec, result)

    def write_series(self, folder: RunFolder) -> None:
        times_s = job_step_times(self.spec, self.steps, self.ranks)
        steps = [
            without(vars(step), ["extreme_losses"])
            | {"time_s": time_s, "warmup": int(step.step <= self.spec.train.warmup)}
            for step, time_s in zip(self.steps, times_s, strict=True)
        ]
        folder.write_series("steps.csv", _STEP_COLUMNS, steps)
        self._write_ranks(folder)

    def progress(self) -> tuple[int, int, str]:
        """How many of how many of what are done."""
        return len(self.steps), self.spec.train.steps, "steps"

    def oom_advice(self) -> str:
        return _oom_advice(self.spec)

    def arithmetic_fault(self) -> str | None:
        """What shows that the run did not compute what it timed."""
        return training_fault(self.spec, self.steps)

    def _audit_arithmetic(self, result: Result) -> bool:
        """True if it was wrong. A run that has failed already keeps its own error."""
        if not (seen := self.audits_arithmetic and self.arithmetic_fault()):
            return False
        result.flag([(Flag.BAD_ARITHMETIC, seen)])
        if result.status in ("ok", "interrupted"):
            result.status, result.error = "failed", f"{NOT_COMPUTED.reason}, so there is no speed: {seen}."
        return True

    def _record(self, result: Result, metrics: Readings) -> None:
        """With the system, and the flags that any run of a model can raise."""
        result.flag(audit_config(self.spec))
        if self.method.get("megatron_layers") == "local":
            result.flag([(Flag.LOCAL_LAYERS, "Megatron ran on its own layers, without Transformer Engine")])
        if self.method.get("delta_rule_kernel") == "torch" and self.spec.device == "cuda":
            result.flag([(Flag.PLAIN_DELTA_RULE, "the DeltaNet layers ran in plain torch, without fla's kernels")])
        if mixture := mixed_gpus(self.ranks):
            metrics = metrics | {name: Missing(mixture) for name in _SHARES_OF_A_PEAK if name in metrics}
            result.flag([(Flag.MIXED_GPUS, mixture)])
        result.record(metrics)
        result.system |= self.system

    def _record_training(self, result: Result, metrics: Readings) -> bool:
        """False for a broken run, whose speed must not be taken for a result."""
        broken = result.status in ("failed", "oom")
        why = NOT_COMPUTED if Flag.BAD_ARITHMETIC in result.flags else Missing("the run failed")
        blank = dict.fromkeys((*RATES, "tokens_per_joule") if broken else (), why)
        self._record(result, metrics | blank)
        return not broken

    def _write_ranks(self, folder: RunFolder) -> None:
        ranks = [{name: value for name, value in vars(rank).items() if name != "telemetry"} for rank in self.ranks]
        folder.write_series("telemetry.csv", _TELEMETRY_COLUMNS, telemetry_rows(self.ranks))
        folder.write("ranks.json", json.dumps(ranks) + "\n")

    def _status(self, ending: Ending) -> tuple[str, str | None]:
        for step in self.steps:
            if not step.finite:
                norm = "" if step.grad_norm is None else f", gradient norm {step.grad_norm:.4g}"
                values = f"loss {step.loss:.4g}{norm}"
                return (
                    "failed",
                    f"step {step.step} is not finite ({values}). Try a lower train.lr or a wider precision.",
                )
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


def _oom_advice(spec: Spec) -> str:
    train = spec.train
    options = {
        f"train.micro_batch=1 (now {train.micro_batch})": train.micro_batch > 1,
        "train.recompute=full": train.recompute != "full",
        "parallel.fsdp=true parallel.replicas=1": spec.shards < spec.gpus and spec.backend.name != "megatron",
        "a larger parallel.pp or parallel.tp": spec.backend.name == "megatron" and spec.gpus > 1,
        f"a shorter train.seq_len (now {train.seq_len})": True,
        "more GPUs": spec.device == "cuda",
    }
    return f"Try {', '.join(option for option, helps in options.items() if helps)} or fewer model.layers."
