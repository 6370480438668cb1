"""Turns the steps and reports of a training run into a Result."""

from dataclasses import dataclass, field

from harness.config.spec import without
from harness.estimate.finetuning import PACKED_RATES
from harness.launch.ranks import Ending
from harness.measure.audit import audit_run
from harness.measure.audit_arithmetic import training_fault
from harness.measure.report import Step
from harness.measure.stragglers import by_rank_metrics
from harness.measure.summary import job_step_times, training_method, training_metrics
from harness.metrics.readings import Missing, Readings
from harness.metrics.throughput import RATES
from harness.results.flags import Flag
from harness.results.published import attach_published
from harness.results.record import Result
from harness.results.store import RunFolder
from harness.workloads.events import Event, StepTaken
from harness.workloads.outcomes.base import NOT_COMPUTED, Outcome
from harness.workloads.outcomes.profile import add_profile

_STEP_COLUMNS = ("step", "warmup", "time_s", "loss", "grad_norm")


@dataclass
class TrainingOutcome(Outcome):
    steps: list[Step] = field(default_factory=list)

    def take(self, event: Event) -> None:
        if isinstance(event, StepTaken):
            self.steps.append(event.step)
        super().take(event)

    def complete(self, result: Result, ending: Ending) -> None:
        spec = self.spec
        result.status, result.error = self._status(ending)
        self._audit_arithmetic(result)
        metrics = training_metrics(spec, self.steps, self.ranks) | by_rank_metrics(self.ranks)
        measured = self._record_training(result, metrics)
        window_s = job_step_times(spec, self.steps, self.ranks)[spec.train.warmup :] if measured else []
        result.flag(audit_run(spec, result.metrics, window_s, self.ranks))
        result.method |= training_method(spec, len(window_s)) | self.method
        add_profile(spec, self.ranks, result, self.run_folder)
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
        return len(self.steps), self.spec.train.steps, "steps"

    def oom_advice(self) -> str:
        spec, train = self.spec, self.spec.train
        options = {
            f"train.micro_batch=1 (now {train.micro_batch})": train.micro_batch > 1,
            "train.recompute=full": train.recompute != "full",
            "parallel.fsdp=true parallel.replicas=1": spec.shards < spec.gpus and spec.backend.name != "megatron",
            "a larger parallel.pp or parallel.tp": spec.backend.name == "megatron" and spec.gpus > 1,
            f"a shorter train.seq_len (now {train.seq_len})": True,
            "more GPUs": spec.device == "cuda",
        }
        return f"Try {', '.join(option for option, helps in options.items() if helps)} or fewer model.layers."

    def arithmetic_fault(self) -> str | None:
        return training_fault(self.spec, self.steps)

    def _record_training(self, result: Result, metrics: Readings) -> bool:
        """Records the metrics, and says whether they hold a speed: a broken run's must not be taken for a result."""
        broken = result.status in ("failed", "oom")
        why = NOT_COMPUTED if Flag.BAD_ARITHMETIC in result.flags else Missing("the run failed")
        rates = (*RATES, "tokens_per_joule", *(PACKED_RATES if self.spec.fine_tunes else ()))
        blank = dict.fromkeys(rates if broken else (), why)
        self._record(result, metrics | blank)
        return not broken

    def _status(self, ending: Ending) -> tuple[str, str | None]:
        for step in self.steps:
            if not step.finite:
                norm = "" if step.grad_norm is None else f", gradient norm {step.grad_norm:.4g}"
                values = f"loss {step.loss:.4g}{norm}"
                return (
                    "failed",
                    f"step {step.step} is not finite ({values}). Try a lower train.lr or a wider precision.",
                )
        return super()._status(ending)
