"""The inference loop of one rank: warm up every shape, serve the requests, then look at what ran."""

import bisect
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from harness.backends.serving.engine import Engine
from harness.backends.trainer import Observation
from harness.config.spec import Spec
from harness.data.engine_traffic import Traffic, read_traffic
from harness.data.prompts import Prompts
from harness.data.sequences import Sequences, Tokens
from harness.estimate.lengths import packs_prompts, typical_lengths
from harness.estimate.serving import experts_read_if_uniform
from harness.measure.clock import StepClock, TimedStep
from harness.measure.monitor import Telemetry
from harness.measure.nvml import NvmlGpu
from harness.measure.trace import tracing
from harness.measure.window import compile_time_s, little_garbage_collection, measured_window, start_together
from harness.metrics.latency import Timing
from harness.metrics.readings import Missing, Readings
from harness.workloads.conversations import Conversations, Turn
from harness.workloads.practice import PackedPrompts, WholePrompts
from harness.workloads.scheduler import Pass, Scheduler, shapes_needed

_WARMUP_PASSES = 3
_PROMPTS_KEPT = 16
_PASSES_BETWEEN_STOP_CHECKS = 32
_LONGEST_SLEEP_S = 0.1


class Serving:
    """The host runs one pass ahead of the device, and reads each pass's time and tokens a pass late."""

    def __init__(
        self,
        spec: Spec,
        engine: Engine,
        prompts: Sequences,
        gpu: NvmlGpu | Missing,
        on_answer: Callable[[int, Timing, list[int]], None],
        traffic: Traffic | None = None,
    ) -> None:
        self._spec, self._engine, self._device = spec, engine, engine.device
        self._gpu, self._on_answer = gpu, on_answer
        traffic = traffic or read_traffic(spec)
        self._requests, source = traffic.requests, Prompts(spec.infer, traffic, prompts)
        self._due_s = [request.due_s or 0.0 for request in self._requests if not request.turn]
        self._shapes = shapes_needed(spec, self._requests)
        self.most_rows = max((rows for prefill, rows in self._shapes if not prefill), default=1)
        sizes = [rows for prefill, rows in self._shapes if prefill]
        self._practice = (
            PackedPrompts(spec, engine, source)
            if packs_prompts(spec.infer)
            else WholePrompts(spec, engine, source, sizes)
        )
        self._clock = StepClock(self._device)
        self._hosts = dist.new_group(backend="gloo") if spec.gpus > 1 else None  # to agree without the device
        self._in_flight: Pass | None = None
        self._latest = torch.empty(0)  # its tokens, on the device
        self._conversations, self._packed = Conversations(source), Counter[str]()
        self.first_prompts: dict[int, Tokens] = {}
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
        scheduler = Scheduler(self._spec, self._requests)
        with measured_window(self._spec, self._device, self._gpu) as window:
            self._serve(scheduler)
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
        if packs_prompts(self._spec.infer):
            method["prefill_widths"] = sorted(rows for prefill, rows in self._shapes if prefill)
        if self._packed:
            method["prefill_passes"] = self._packed["passes"]
            method["prefill_padding_share"] = 1 - self._packed["tokens"] / self._packed["places"]
        if any(request.shared or request.turn for request in self._requests):
            method["prefix_cache"] = "none: the engine computes every token of every prompt"
        return readings | {"logits": logits}, method

    def _profile(self, trace_path: Path | None) -> None:
        """The decode steps are those in the middle of a request, whose KV cache is as long as the measured mean."""
        spec, device, rows = self._spec, self._device, self.most_rows
        output_len = typical_lengths(spec)[1]
        steps = min(spec.profile.steps, output_len - 1)  # after those the slots are empty
        earlier = (output_len - steps) // 2
        self._practice.fill(rows)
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
            self._practice.fill(rows)

    def _look_at_logits(self, prefill: bool, rows: int) -> dict[str, Any]:
        """Of one more pass of a shape that was timed. A decode step gets one prefill's requests, in its last slots."""
        self._engine.clear()
        if prefill:
            logits = self._practice.of_shape(rows)[1]
        else:
            count = self._practice.before_a_step(rows)
            logits = self._engine.decode_logits(rows)[-count:]
        on_host = logits.cpu()  # the device is what is in doubt
        return {
            "pass": "prefill" if prefill else "decode step",
            "rows": rows,
            "checked": len(on_host),
            "not_finite": int((~on_host.isfinite().all(dim=1)).sum()),
            "all_equal": int((on_host == on_host[:, :1]).all(dim=1).sum()),
        }

    def warm_up(self) -> None:
        # A capture empties the caches of device and pinned memory, which the first requests would pay to fill again.
        for rows in (rows for prefill, rows in self._shapes if not prefill):
            self._engine.decode(rows)
        for prefill, rows in self._shapes:
            for _ in range(_WARMUP_PASSES):
                self._clock.lap(self._practice.of_shape(rows)[0] if prefill else self._engine.decode(rows))
        self._practice.longest()
        self._clock.drain()
        self._engine.clear()
        self._device.synchronize()

    def _serve(self, scheduler: Scheduler) -> None:
        passes = 0
        self._clock.restart()
        started = time.perf_counter()
        while not scheduler.finished:
            due, stop, time_is_up = self._agree(time.perf_counter() - started, passes)
            if stop:
                break
            if time_is_up:
                scheduler.close(0 if self._requests[0].due_s is None else due)  # an arrival has started when it is due
            passes += 1
            if (step := scheduler.next_pass(due)) is not None:
                self._latest = self._take(step)
                self._note(self._clock.lap(self._latest), step)
            elif not scheduler.finished:
                self._note(self._clock.drain(), None)
                wake_s = min(self._due_s[due], self._spec.infer.duration_s or math.inf)
                time.sleep(min(max(wake_s - (time.perf_counter() - started), 0), _LONGEST_SLEEP_S))
                self._note(self._clock.lap(torch.empty(0)), None)  # the idle time is no pass's
        self._note(self._clock.drain(), None)

    def _take(self, step: Pass) -> torch.Tensor:
        if not step.prefill:
            return self._engine.decode(step.rows)
        if not step.spans:
            turns = [self._conversations.begin(slot, request) for slot, request in step.seats.items()]
            prompts = torch.from_numpy(np.stack([turn.prompt for turn in turns]))
            return self._engine.prefill(prompts, list(step.seats), [turn.request.output_len for turn in turns])
        pieces, carried = self._conversations.pieces(step, self._in_flight)
        self._packed.update(passes=1, places=step.rows, tokens=sum(span.length for span in step.spans))
        return self._engine.prefill_pieces(pieces, step.rows, (self._latest, carried))[0]

    def _agree(self, elapsed_s: float, passes: int) -> tuple[int, bool, bool]:
        """How many requests have arrived, whether to stop, and whether `infer.duration_s` is over.

        Every rank must take the same passes.
        """
        duration_s = self._spec.infer.duration_s or math.inf
        due, stop = bisect.bisect_right(self._due_s, min(elapsed_s, duration_s)), self.stop_requested.is_set()
        if self._hosts is None:
            return due, stop, elapsed_s > duration_s
        if not self._due_s[-1] and duration_s == math.inf and passes % _PASSES_BETWEEN_STOP_CHECKS:
            return due, False, False
        wishes = torch.tensor([-due, stop, elapsed_s > duration_s])
        dist.all_reduce(wishes, dist.ReduceOp.MAX, group=self._hosts)
        return -int(wishes[0]), bool(wishes[1]), bool(wishes[2])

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
            turn = self._conversations.turns[request.index]
            turn.times_s.append(self._now_s)
            turn.answer.append(values[row if step.prefill else slot])
            if len(turn.answer) == request.output_len:
                self._end(slot, self._conversations.turns.pop(request.index))

    def _end(self, slot: int, turn: Turn) -> None:
        request = turn.request
        sent_s, self._freed_s[slot] = self._freed_s[slot] if request.due_s is None else request.due_s, self._now_s
        timing = Timing(sent_s, request.output_len, chunks_s=turn.times_s, cached_tokens=0, turn=request.turn)
        timing.input_tokens, timing.output_tokens = len(turn.prompt), len(turn.answer)
        if request.index < _PROMPTS_KEPT:
            turn.catch_up()
            self.first_prompts[request.index] = turn.prompt
        self._on_answer(request.index, timing, turn.answer)

    def _count_decode(self, step: Pass, timed: TimedStep) -> None:
        model, tally, rows = self._spec.model, self._decode, len(step.seats)
        turns = [self._conversations.turns[request.index] for request in step.seats.values()]
        tally["steps"] += 1
        tally["time_s"] += timed.time_s
        tally["rows"] += rows
        tally["positions"] += sum(len(turn.prompt) + len(turn.answer) for turn in turns)
        tally["experts"] += timed.values[-1]
        tally["experts_if_uniform"] += experts_read_if_uniform(model, rows)
