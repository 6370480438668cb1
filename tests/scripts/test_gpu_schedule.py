"""The GPU check's scheduler, on a clock of its own."""

import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.programs import ROOT

sys.path.insert(0, str(ROOT / "scripts"))

from gpu_cases import CASES
from gpu_cases.framework import Node
from gpu_cases.schedule import FIRST_SHARED_S, Scheduler, Task
from gpu_cases.tasks import case_task

GIB = 2**30
NEVER = float("inf")


@dataclass
class Span:
    task: Task
    start: float
    due: float
    verdict: dict
    clock: list
    stop: float = NEVER

    def finished(self):
        return self.clock[0] >= self.due

    def end(self):
        self.stop = self.clock[0]
        return self.verdict if self.finished() else None


def simulate(tasks, takes_s=lambda task: task.allow_s, gives=lambda task: {"status": "passed"}, **options):
    clock, spans, verdicts = [0.0], [], {}

    def start(task):
        spans.append(Span(task, clock[0], clock[0] + takes_s(task), gives(task), clock))
        return spans[-1]

    def sleep(_):
        clock[0] += 1

    def record(task, verdict):
        verdicts[task.name] = verdict["status"]

    options = {"cores": 16, "memory_bytes": 79 * GIB} | options
    Scheduler(start, record, now=lambda: clock[0], sleep=sleep, **options).run(tasks)
    return spans, verdicts


def crowds(spans):
    return [[other.task for other in spans if other.start <= span.start < other.stop] for span in spans]


@pytest.fixture(scope="module")
def on_an_h100():
    node = Node(Path(), "NVIDIA H100 80GB HBM3", 1, 9.0, null_gpu="h100")
    usable = [case for name, case in CASES.items() if not name.endswith(("fp8mx", "nvfp4"))]
    return [case_task(case, node, case.warmups, alone=False, failed_before=False) for case in usable]


def test_by_its_assumptions_ten_minutes_hold_the_first_cases_and_all_their_warmups(on_an_h100):
    spans, verdicts = simulate(on_an_h100, deadline=595)
    first = [task for task in on_an_h100 if task.first]
    assert {"default", "fp8_speed", "moe", "decode", "peers_llama_1b", "peers_megatron_fp8"} < {t.name for t in first}
    wanted = {each.name for task in first for each in (task, *task.warmups)}
    assert {name: verdicts.get(name) for name in wanted} == dict.fromkeys(wanted, "passed")
    assert max(span.stop for span in spans) <= 595


def test_a_timed_case_is_alone_after_its_warmups_and_the_rest_share_within_bounds(on_an_h100):
    spans, verdicts = simulate(on_an_h100, cores=6)
    assert {verdicts[task.name] for task in on_an_h100} == {"passed"}
    for crowd in crowds(spans):
        assert len(crowd) == 1 or not any(task.alone for task in crowd)
        assert len(crowd) == 1 or sum(task.memory_bytes() for task in crowd) <= 79 * GIB
    assert max(sum(task.cores for task in crowd) for crowd in crowds(spans)) == 6
    starts = {span.task.name: span.start for span in reversed(spans)}
    assert starts[next(task for task in on_an_h100 if task.name == "default").warmups[0].name] < starts["default"]


def test_memory_bounds_the_crowd_and_a_task_that_is_too_large_still_runs():
    tasks = [
        Task(name, 10, memory_bytes=lambda size=size: size * GIB)
        for name, size in {"a": 50, "b": 50, "c": 20, "d": 200}.items()
    ]
    spans, _ = simulate(tasks)
    assert {span.task.name: span.start for span in spans} == {"a": 0, "c": 0, "b": 10, "d": 20}


@pytest.mark.parametrize("alone", [False, True])
def test_a_first_case_that_hangs_makes_way_and_fails_later(alone):
    tasks = [Task("hangs", 30, first=True, alone=alone), Task("timed", 30, first=True, alone=True)]
    spans, verdicts = simulate(tasks, takes_s=lambda task: NEVER if task.name == "hangs" else 30)
    assert [span.task.name for span in spans] == ["hangs", "timed", "hangs"]
    assert spans[1].start == (180 if alone else FIRST_SHARED_S)
    assert verdicts == {"hangs": "failed", "timed": "passed"}


def test_a_case_that_runs_out_of_memory_beside_others_is_judged_alone():
    def gives(task):
        return {"status": "passed"} if task.alone else {"status": "failed", "detail": "model=tiny ended as oom"}

    spans, verdicts = simulate([Task("tight", 10)], gives=gives)
    assert [span.task.alone for span in spans] == [False, True] and verdicts == {"tight": "passed"}


def test_warming_cannot_use_up_a_short_slice_and_failed_cases_come_last():
    warmups = tuple(Task(f"warm{number}", 40, is_warmup=True) for number in range(9))
    tasks = [Task("failed", 10, alone=True, failed_before=True), Task("timed", 90, alone=True, warmups=warmups)]
    spans, verdicts = simulate(tasks, cores=1, deadline=200)
    assert [span.task.name for span in spans] == ["warm0", "warm1", "timed", "failed"]
    assert all(earlier.stop <= later.start for earlier, later in itertools.pairwise(spans))
    assert set(verdicts.values()) == {"passed"}


def test_the_shortest_slice_goes_to_the_most_important_case(on_an_h100):
    spans, _ = simulate(on_an_h100, deadline=50)
    assert [span.task.name for span in spans] == ["default"]
