"""The training loop of one rank: warm up, measure, then look at what ran."""

import dataclasses
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F

from harness.backends.trainer import CountsOverflows, Observation, StatesMethod, Trainer
from harness.config.spec import Spec, TrainSpec
from harness.data.batch import Batch
from harness.data.loader import Loader, PackLoader
from harness.measure.clock import SectionClock, StepClock, TimedStep
from harness.measure.device import Device
from harness.measure.monitor import Telemetry
from harness.measure.nvml import NvmlGpu
from harness.measure.report import Step
from harness.measure.trace import tracing
from harness.measure.window import compile_time_s, little_garbage_collection, measured_window, start_together
from harness.metrics.readings import Missing, Readings


def learning_rate(train: TrainSpec, step: int) -> float:
    """A linear rise, then constant, so a shorter run's losses are the start of a longer one's. Steps count from 1."""
    return train.lr * min(step / max(train.lr_warmup_steps, 1), 1.0)


class Pretraining:
    def __init__(
        self,
        spec: Spec,
        device: Device,
        trainer: Trainer,
        loader: Loader | PackLoader,
        gpu: NvmlGpu | Missing,
        on_step: Callable[[Step], None],
    ) -> None:
        self._spec, self._device, self._trainer, self._loader = spec, device, trainer, loader
        self._gpu, self._on_step = gpu, on_step
        self._clock = StepClock(device)
        self._section = SectionClock(device, trainer.local_work)
        self.stop_requested = threading.Event()
        self.steps: list[Step] = []
        self.ended_early = self.diverged = False
        self.window_started_unix_s: float | None = None  # to line the window up with outside telemetry

    @property
    def overflowed_steps(self) -> int:
        """So far. Only Megatron has buffers of a fixed size."""
        return self._trainer.overflowed_steps if isinstance(self._trainer, CountsOverflows) else 0

    @property
    def method(self) -> dict[str, Any]:
        """What a trainer can say of itself where `inspect` takes no step."""
        return self._trainer.method if isinstance(self._trainer, StatesMethod) else {}

    def measure(self, after_warmup: Callable[[], None] = lambda: None) -> tuple[Readings, Telemetry, list[float]]:
        """Take every step. Gives this rank's readings, its GPU's telemetry, and the times of its local work."""
        train = self._spec.train
        self._take_steps(range(1, train.warmup + 1), measured=False)
        after_warmup()
        compiled_s, waited_s, overflowed = compile_time_s(), self._loader.waited_s, self.overflowed_steps
        if self.ended_early:
            telemetry = Telemetry.absent(Missing("the warm-up did not finish"))
        else:
            telemetry = self._measure_window(range(train.warmup + 1, train.steps + 1))
        readings = self._device.peak_memory() | {
            "compile_s": compile_time_s() if train.compile else Missing("train.compile is off"),
            "compiled_in_window": compile_time_s() > compiled_s,
            "data_wait_s": self._loader.waited_s - waited_s,
            "overflowed_steps": self.overflowed_steps - overflowed,
        }
        return readings | telemetry.readings, telemetry, self._section.times_s()

    def take_step_and_wait(self, number: int) -> Step:
        """For a loop that acts between steps, and so cannot run ahead of the device."""
        self._clock.restart()
        self._queue_step(number)
        self._note(self._clock.drain())
        return dataclasses.replace(self.steps[-1], step=number)

    def inspect(self, trace_path: Path | None) -> Observation:
        """The extra steps, whose time and loss are not recorded."""
        if self.ended_early:
            unseen = Missing("the run ended before its GEMMs were counted")
            return dict.fromkeys(("quantized_gemms", "quantized_flops_share"), unseen), self.method
        if self._spec.profile.steps:
            self._profile(trace_path)
        return self._trainer.observe(self._loader.next())

    def _profile(self, trace_path: Path | None) -> None:
        spec, device = self._spec, self._device

        def step() -> None:
            with device.range("step"):
                self._trainer.step(self._loader.next(), spec.train.lr, device.range)

        def settle() -> None:
            step()
            start_together(spec, device)

        with little_garbage_collection(spec), tracing(spec.profile.tool, device, trace_path, settle):
            for _ in range(spec.profile.steps):
                step()

    def _measure_window(self, numbers: range) -> Telemetry:
        with measured_window(self._spec, self._device, self._gpu) as window:
            self._take_steps(numbers, measured=True)
        self.window_started_unix_s = window.started_unix_s
        return window.telemetry

    def _take_steps(self, numbers: range, measured: bool) -> None:
        self._clock.restart()
        for number in numbers:
            if measured and self._spec.gpus > 1:
                self._section.arm()
            self._queue_step(number)
            if self.ended_early:
                break
        self._note(self._clock.drain())

    def _queue_step(self, number: int) -> None:
        batch = self._loader.next()
        loss, norm = self._trainer.step(batch, learning_rate(self._spec.train, number))
        # The wish to stop travels with the loss, so that every rank stops after the same step.
        status = torch.stack([loss, norm, loss.new_full((), self.stop_requested.is_set())])
        if (ranks := self._spec.gpus) > 1:
            # Each rank's loss also gets a place of its own, as the mean over many would hide one that is broken.
            rank, own = dist.get_rank(), status[:1] / batch.trained_share if isinstance(batch, Batch) else status[:1]
            status = torch.cat([status, F.pad(own, (rank, ranks - 1 - rank))])
            dist.all_reduce(status)
        self._note(self._clock.lap(status))

    def _note(self, timed: TimedStep | None) -> None:
        if timed is not None:
            loss, norm, stop = (total / self._spec.gpus for total in timed.values[:3])
            extremes = self._extreme_losses(timed.values[3:])
            self.steps.append(Step(len(self.steps) + 1, timed.time_s, loss, None if norm < 0 else norm, extremes))
            self._on_step(self.steps[-1])
            self.diverged |= not self.steps[-1].finite
            self.ended_early |= bool(stop) or self.diverged

    def _extreme_losses(self, by_rank: list[float]) -> list[tuple[int, float]]:
        """Only the last pipeline stage has a loss. Its ranks come last, and scale it up to make the mean right."""
        stages = self._spec.parallel.pp
        ranks = range(len(by_rank) - len(by_rank) // stages, len(by_rank))
        ends = [end(ranks, key=by_rank.__getitem__) for end in (min, max) if ranks]
        return [(rank, by_rank[rank] / stages) for rank in ends]
