"""Which tasks run when, and beside which others. It knows nothing of what a task does."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

Verdict = dict[str, Any]

TASK_LIMIT_S = 900.0
FIRST_SHARED_S = 130.0  # after this the first timed cases start, whatever has been compiled
_LEAST_PATIENCE_S, _PATIENCE = 180.0, 4  # a first case that takes longer than both makes way for the others
_UNHURRIED_START_S = 20  # stands in for an allowance
_POLL_S = 0.05
_OUT_OF_MEMORY = ("out of memory", "ended as oom", "ALLOC_FAILED")


@dataclass(frozen=True)
class Task:
    name: str
    allow_s: float
    alone: bool = False
    first: bool = False
    failed_before: bool = False
    cores: int = 1
    memory_bytes: Callable[[], int] = lambda: 0  # asked for late, as an estimate takes a moment
    warmups: tuple["Task", ...] = ()
    is_warmup: bool = False


class Running(Protocol):
    def finished(self) -> bool: ...

    def end(self) -> Verdict | None:
        """Stops it. Gives its verdict if it had finished."""


@dataclass
class _Slot:
    task: Task
    running: Running
    started: float
    limit: float


@dataclass
class Scheduler:
    start: Callable[[Task], Running]
    record: Callable[[Task, Verdict], None]
    cores: int
    memory_bytes: int
    deadline: float = math.inf
    hurried: bool = True  # false where the allowances say nothing: on a CPU and on the null GPU
    task_limit_s: float = TASK_LIMIT_S
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    _queue: list[Task] = field(default_factory=list)
    _warmed: set[str] = field(default_factory=set)
    _any_case_started: bool = False

    def run(self, tasks: Sequence[Task]) -> None:
        """Tasks that never ran come before those that failed, so that one slow failure cannot hold up the rest."""
        self._queue, order = list(tasks), {task.name: place for place, task in enumerate(tasks)}
        while self._queue:
            self._queue.sort(key=lambda task: order[task.name])  # a task that was put off keeps its place
            turn = min(map(_turn, self._queue))
            sharing = self._take(lambda task: _turn(task) == turn and not task.alone)  # noqa: B023
            timed = [task for task in self._queue if _turn(task) == turn]
            warmups = {each.name: each for task in timed for each in task.warmups if each.name not in self._warmed}
            # Warming may take half of what is left, and less if the timed cases need less than the other half.
            left_s = self.deadline - self.now()
            warm_until = self.deadline - min(left_s / 2, sum(task.allow_s for task in timed))
            until = min(warm_until, self.now() + FIRST_SHARED_S) if timed and timed[0].first else math.inf
            self._run_stage([*sharing, *warmups.values()], until if self.hurried else math.inf, warm_until)
            self._run_stage(self._take(lambda task: _turn(task) == turn), math.inf, math.inf)  # noqa: B023

    def _take(self, wanted: Callable[[Task], bool]) -> list[Task]:
        taken = [task for task in self._queue if wanted(task)]
        self._queue = [task for task in self._queue if not wanted(task)]
        return taken

    def _run_stage(self, waiting: list[Task], until: float, warm_until: float) -> None:
        slots: list[_Slot] = []
        try:
            while waiting or slots:
                for task in list(waiting):
                    end = min(until, warm_until if task.is_warmup else self.deadline)
                    if not self._has_time(task, end):
                        waiting.remove(task)
                        self._put_off(task)
                    elif self._has_room(task, [slot.task for slot in slots]):
                        waiting.remove(task)
                        self._any_case_started |= not task.is_warmup
                        limit = min(end, self.now() + self._limit_s(task))
                        slots.append(_Slot(task, self.start(task), self.now(), limit))
                while slots and not (over := [s for s in slots if s.running.finished() or self.now() >= s.limit]):
                    self.sleep(_POLL_S)
                for slot in over if slots else ():
                    slots.remove(slot)
                    self._conclude(slot)
        finally:
            for slot in slots:
                slot.running.end()

    def _has_time(self, task: Task, end: float) -> bool:
        """A call's first case starts with any time at all, so that every slice tries something."""
        opens = end == self.deadline and not (self._any_case_started or task.is_warmup)
        return end - self.now() > (0 if opens else task.allow_s if self.hurried else _UNHURRIED_START_S)

    def _has_room(self, task: Task, beside: list[Task]) -> bool:
        together = [task, *beside]
        return not beside or (
            not any(each.alone for each in together)
            and sum(each.cores for each in together) <= self.cores
            and sum(each.memory_bytes() for each in together) <= self.memory_bytes
        )

    def _limit_s(self, task: Task) -> float:
        return max(_PATIENCE * task.allow_s, _LEAST_PATIENCE_S) if task.first and self.hurried else self.task_limit_s

    def _put_off(self, task: Task) -> None:
        if task.first and not task.is_warmup:
            self._queue.append(replace(task, first=False))

    def _conclude(self, slot: _Slot) -> None:
        task, taken_s = slot.task, self.now() - slot.started
        verdict = slot.running.end()
        if task.is_warmup:
            self._warmed |= {task.name} if verdict else set()
        elif verdict is None:
            hung_s = max(3 * task.allow_s, 300) if self.hurried and not task.first else self.task_limit_s
            if taken_s >= min(hung_s, self.task_limit_s):
                verdict = {"status": "failed", "detail": f"it did not end within {taken_s:.0f} s"}
            else:
                self._put_off(task)
        elif not task.alone and any(sign in verdict.get("detail", "") for sign in _OUT_OF_MEMORY):
            self._queue.append(replace(task, alone=True, first=False))
            verdict = {"status": "pending", "detail": "it ran out of memory beside others, and is to run alone"}
        self.record(task, verdict or {"status": "pending", "detail": "its time ended while it ran"})


def _turn(task: Task) -> int:
    return 2 if task.failed_before else 0 if task.first else 1
