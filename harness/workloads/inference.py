"""The inference loop of one rank: warm up every shape, serve the requests, then look at what ran."""

import bisect
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from harness.backends.serving.engine import Engine
from harness.backends.trainer import Observation
from harness.config.spec import Spec
from harness.data.sequences import Sequences
from harness.estimate.serving import experts_read_if_uniform
from harness.measure.clock import StepClock, TimedStep
from harness.measure.monitor import Telemetry
from harness.measure.nvml import NvmlGpu
from harness.measure.trace import tracing
from harness.measure.window import compile_time_s, little_garbage_collection, measured_window, start_together
from harness.metrics.latency import Timing
from harness.metrics.readings import Missing, Readings
from harness.metrics.traffic import plan_requests
from harness.workloads.scheduler import Pass, Scheduler, shapes_needed

_WARMUP_PASSES = 3
_PASSES_BETWEEN_STOP_CHECKS = 32
_LONGEST_SLEEP_S = 0.1


@dataclass
class _Answer:
    sent_s: float
    times_s: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)


class Serving:
    """The host runs one pass ahead of the device, and reads each pass's time and tokens a pass late."""

    def __init__(
        self,
        spec: Spec,
        engine: Engine,
        prompts: Sequences,
        gpu: NvmlGpu | Missing,
        on_answer: Callable[[int, Timing, list[int]], None],
    ) -> None:
        self._spec, self._engine, self._device, self._prompts = spec, engine, engine.device, prompts
        self._gpu, self._on_answer = gpu, on_answer
        self._requests = plan_requests(spec.infer, spec.seed)
        self._due_s = [request.due_s or 0.0 for request in self._requests]
        self._shapes = shapes_needed(spec, self._requests)
        self.most_rows = max((rows for prefill, rows in self._shapes if not prefill), default=1)
        self._clock = StepClock(self._device)
        self._hosts = dist.new_group(backend="gloo") if spec.gpus > 1 else None  # to agree without the device
        self._in_flight: Pass | None = None
        self._answers: dict[int, _Answer] = {}
        self._freed_s = [0.0] * spec.infer.concurrency
        self._now_s = 0.0
        self._decode = dict.fromkeys(("steps", "time_s", "rows", "positions", "experts", "experts_if_uniform"), 0.0)
        self.stop_requested = threading.Event()
        self.window_started_unix_s: float | None = None

    def measure(self, after_warmup: Callable[[], None] = lambda: None) -> tuple[Readings, Telemetry]:
        started = time.perf_counter()
        self.warm_up()
        warmup_s, compiled_s = time.perf_counter() - started, compile_time_s()
        after_warmup()
        with measured_window(self._spec, self._device, self._gpu) as window:
            self._serve()
        self.window_started_unix_s = window.started_unix_s
        readings = self._device.peak_memory() | {
            "warmup_s": warmup_s,
            "compile_s": compile_time_s() if self._spec.train.compile else Missing("train.compile is off"),
            "compiled_in_window": compile_time_s() > compiled_s,
            "decode": self._decode,
        }
        return readings | window.telemetry.readings, window.telemetry

    def inspect(self, trace_path: Path | None) -> Observation:
        """The extra passes, whose time is not recorded."""
        logits = [self._look_at_logits(prefill, rows) for prefill, rows in self._shapes]
        if self._spec.profile.steps:
            self._profile(trace_path)
        readings, method = self._engine.observe(self.most_rows)
        return readings | {"logits": logits}, method

    def _profile(self, trace_path: Path | None) -> None:
        """The decode steps are those in the middle of a request, whose KV cache is as long as the measured mean."""
        spec, device, rows = self._spec, self._device, self.most_rows
        steps = min(spec.profile.steps, spec.infer.output_len - 1)  # after those the slots are empty
        earlier = (spec.infer.output_len - steps) // 2
        self._fill_slots(rows)
        for _ in range(earlier - 1):
            self._engine.decode(rows)

        def settle() -> None:
            if earlier:
                self._engine.decode(rows)
            start_together(spec, device)

        with little_garbage_collection(spec), tracing(spec.profile.tool, device, trace_path, settle):
            for _ in range(steps):
                with device.range("decode"):
                    self._engine.decode(rows)
            device.synchronize()  # or the host would queue the prefill meanwhile, and never seem to hold it up
            self._fill_slots(rows)

    def _look_at_logits(self, prefill: bool, rows: int) -> dict[str, Any]:
        """Of one more pass of a shape that was timed. A decode step gets one prefill's requests, in its last slots."""
        count = max(size for is_prefill, size in self._shapes if is_prefill and size <= rows)
        slots = list(range(rows - count, rows))
        self._engine.clear()
        logits = self._engine.prefill_logits(self._batch(slots), slots, [self._spec.infer.output_len] * count)
        if not prefill:
            logits = self._engine.decode_logits(rows)[-count:]
        on_host = logits.cpu()  # the device is what is in doubt
        return {
            "pass": "prefill" if prefill else "decode step",
            "rows": rows,
            "checked": count,
            "not_finite": int((~on_host.isfinite().all(dim=1)).sum()),
            "all_equal": int((on_host == on_host[:, :1]).all(dim=1).sum()),
        }

    def warm_up(self) -> None:
        # A capture empties the caches of device and pinned memory, which the first requests would pay to fill again.
        for rows in (rows for prefill, rows in self._shapes if not prefill):
            self._engine.decode(rows)
        for prefill, rows in self._shapes:
            for _ in range(_WARMUP_PASSES):
                self._clock.lap(self._prefill_for_nothing(range(rows)) if prefill else self._engine.decode(rows))
        self._clock.drain()
        self._engine.clear()
        self._device.synchronize()

    def _fill_slots(self, rows: int) -> None:
        sizes = [size for prefill, size in self._shapes if prefill]
        while rows and (size := next((size for size in sizes if size <= rows), 0)):
            with self._device.range("prefill"):
                self._prefill_for_nothing(range(rows - size, rows))
            rows -= size

    def _prefill_for_nothing(self, slots: range) -> torch.Tensor:
        return self._engine.prefill(self._batch(list(slots)), list(slots), [self._spec.infer.output_len] * len(slots))

    def _batch(self, numbers: list[int]) -> torch.Tensor:
        return torch.from_numpy(np.stack([self._prompts.sequence(number)[:-1] for number in numbers]))

    def _serve(self) -> None:
        scheduler, passes = Scheduler(self._spec, self._requests), 0
        self._clock.restart()
        started = time.perf_counter()
        while not scheduler.finished:
            due, stop = self._agree(time.perf_counter() - started, passes)
            if stop:
                break
            passes += 1
            if (step := scheduler.next_pass(due)) is None:
                self._note(self._clock.drain(), None)
                time.sleep(min(max(self._due_s[due] - (time.perf_counter() - started), 0), _LONGEST_SLEEP_S))
                self._note(self._clock.lap(torch.empty(0)), None)  # the idle time is no pass's
            elif step.prefill:
                requests = step.seats.values()
                prompts, lengths = self._batch([r.index for r in requests]), [r.output_len for r in requests]
                self._note(self._clock.lap(self._engine.prefill(prompts, list(step.seats), lengths)), step)
            else:
                self._note(self._clock.lap(self._engine.decode(step.rows)), step)
        self._note(self._clock.drain(), None)

    def _agree(self, elapsed_s: float, passes: int) -> tuple[int, bool]:
        """How many requests have arrived, and whether to stop. Every rank must take the same passes."""
        due, stop = bisect.bisect_right(self._due_s, elapsed_s), self.stop_requested.is_set()
        if self._hosts is None:
            return due, stop
        if not self._spec.infer.rate and passes % _PASSES_BETWEEN_STOP_CHECKS:
            return due, False
        wishes = torch.tensor([-due, stop])
        dist.all_reduce(wishes, dist.ReduceOp.MAX, group=self._hosts)
        return -int(wishes[0]), bool(wishes[1])

    def _note(self, timed: TimedStep | None, just_queued: Pass | None) -> None:
        """`timed` is the pass before the one that was just queued."""
        step, self._in_flight = self._in_flight, just_queued
        if timed is None:
            return
        self._now_s += timed.time_s
        if step is None:
            return
        if not step.prefill:
            self._count_decode(step, timed)
        values: list[Any] = timed.values
        for row, (slot, request) in enumerate(step.seats.items()):
            if step.prefill:
                self._answers[request.index] = _Answer(self._freed_s[slot] if request.due_s is None else request.due_s)
            answer = self._answers[request.index]
            answer.times_s.append(self._now_s)
            answer.tokens.append(values[row if step.prefill else slot])
            if len(answer.tokens) == request.output_len:
                self._freed_s[slot] = self._now_s
                del self._answers[request.index]
                counts = {"input_tokens": self._spec.infer.input_len, "output_tokens": len(answer.tokens)}
                timing = Timing(answer.sent_s, request.output_len, chunks_s=answer.times_s, **counts)  # type: ignore[arg-type]
                self._on_answer(request.index, timing, answer.tokens)

    def _count_decode(self, step: Pass, timed: TimedStep) -> None:
        model, tally, rows = self._spec.model, self._decode, len(step.seats)
        made = sum(len(self._answers[request.index].tokens) for request in step.seats.values())
        tally["steps"] += 1
        tally["time_s"] += timed.time_s
        tally["rows"] += rows
        tally["positions"] += rows * self._spec.infer.input_len + made
        tally["experts"] += timed.values[-1]
        tally["experts_if_uniform"] += experts_read_if_uniform(model, rows)
