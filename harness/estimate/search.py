"""Ranks the valid layouts that fit. The model, precision, GPUs, sequence length and global batch stay as they are."""

import dataclasses
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from harness.config.errors import InputError
from harness.config.spec import ParallelSpec, Spec
from harness.config.validate_layout import batch_multiple, layout_problem
from harness.estimate.layouts import (
    MICRO_BATCHES,
    MORE_RECOMPUTE,
    data_layouts,
    megatron_sizes,
    on_each_backend,
    overrides_for,
    pipeline_splits,
    refusal_of,
    with_train,
)
from harness.estimate.memory import MemoryPlan, capacity_bytes, memory_plan, state_bytes_per_gpu
from harness.estimate.step_time import step_time_s
from harness.estimate.throughput import Calibration, Projection, constants_for, project, why_no_projection
from harness.estimate.work import count_work


class Candidate(NamedTuple):
    spec: Spec
    overrides: list[str]  # to add to the job's own
    projection: Projection
    memory: MemoryPlan


def search(
    spec: Spec, count: int = 10, try_megatron: bool = False, calibration: Calibration | None = None
) -> list[Candidate]:
    """The fastest first. Of layouts that cut the model in the same way, only the best is kept.

    Memory and validity cost more to check than speed, so they are checked from the fastest down, and recompute is
    tried only where it is needed.
    """
    if spec.serves:
        raise InputError("--search ranks training layouts. For inference, sweep: -m parallel.tp=1,2,4,8.")
    if reason := why_no_projection(spec):
        raise InputError(f"--search needs a projection: {reason}.")
    if (capacity := capacity_bytes(spec)) is None:
        raise InputError("--search needs hardware.memory_gb, to know what fits.")
    order = itertools.count()

    def entry(job: Spec) -> tuple[float, int, Spec]:
        return step_time_s(count_work(job), constants_for(job, calibration)), next(order), job

    queue = sorted(entry(job) for base in on_each_backend(spec, try_megatron) for job in _jobs(base, capacity))
    found: dict[tuple[Any, ...], Candidate] = {}
    while queue and len(found) < count:
        job = heapq.heappop(queue)[2]
        if (cut := _cut(job)) in found:
            continue
        if (memory := memory_plan(job)).verdict == "does not fit":
            if more := MORE_RECOMPUTE.get(job.train.recompute):
                heapq.heappush(queue, entry(with_train(job, recompute=more)))
        elif not refusal_of(job) and isinstance(projection := project(job, calibration), Projection):
            found[cut] = Candidate(job, overrides_for(spec, job), projection, memory)
    return list(found.values())


def why_none_found(spec: Spec, try_megatron: bool = False) -> str:
    """For a search that gave nothing."""
    refusals = []
    for job in (job for base in on_each_backend(spec, try_megatron) for job in _jobs(base, math.inf)):
        if not (refusal := refusal_of(job)):
            return f"no valid layout of {spec.gpus} GPUs fits in their memory. Try more GPUs."
        refusals.append(refusal)
    if refusals:
        return f"every other layout is refused too: {Counter(refusals).most_common(1)[0][0]}"
    batch = f"train.global_batch={spec.train.global_batch}"
    return f"no layout divides gpus={spec.gpus}, the model and {batch}. Try another count or batch."


def _jobs(spec: Spec, capacity: float) -> Iterator[Spec]:
    spec = with_train(spec, recompute="none")
    batches = [with_train(spec, micro_batch=size).train for size in sorted({*MICRO_BATCHES, spec.train.micro_batch})]
    for layout in _megatron_layouts(spec) if spec.backend.name == "megatron" else data_layouts(spec):
        job = dataclasses.replace(spec, parallel=layout, train=batches[0])
        unit = batch_multiple(job)
        if spec.train.global_batch % unit == 0 and state_bytes_per_gpu(job) <= capacity:
            fitting = (train for train in batches if train.global_batch % (unit * train.micro_batch) == 0)
            yield from (dataclasses.replace(job, train=train) for train in fitting)


def _megatron_layouts(spec: Spec) -> Iterator[ParallelSpec]:
    sizes = megatron_sizes(spec)
    spec = with_train(spec, micro_batch=MICRO_BATCHES[-1] * spec.train.micro_batch)  # a smaller one may be misaligned
    for pp in sizes["pp"]:
        splits = list(pipeline_splits(spec, pp))
        for tp, cp, ep, etp in itertools.product(sizes["tp"], sizes["cp"], sizes["ep"], sizes["etp"]):
            layout = ParallelSpec(fsdp=False, tp=tp, pp=pp, cp=cp, ep=ep, etp=etp, split=splits[0][1])
            if not layout_problem(dataclasses.replace(spec, parallel=layout)):
                yield from (dataclasses.replace(layout, vp=vp, split=split) for vp, split in splits)
                if pp == 1 and spec.gpus > tp:
                    yield dataclasses.replace(layout, fsdp=True)


def _cut(spec: Spec) -> tuple[Any, ...]:
    return spec.backend.name, *(getattr(spec.parallel, name) for name in ("tp", "pp", "cp", "ep", "fsdp", "replicas"))
