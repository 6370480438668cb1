"""Ranks the valid layouts that fit. The model, precision, GPUs, sequence length and global batch stay as they are."""

import dataclasses
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from harness.config.errors import InputError
from harness.config.pipeline import uneven_layout
from harness.config.spec import ParallelSpec, Spec
from harness.config.validate import validate
from harness.config.validate_layout import SIZES, batch_multiple, layout_problem
from harness.estimate.memory import MemoryPlan, capacity_bytes, memory_plan, state_bytes_per_gpu
from harness.estimate.step_time import step_time_s
from harness.estimate.throughput import Calibration, Projection, constants_for, project, why_no_projection
from harness.estimate.work import count_work

_MICRO_BATCHES = (1, 2, 4, 8, 16)
_MAX_TP, _MAX_CP, _MAX_VP = 16, 64, 16
_MIN_CP_TOKENS = 2048  # of a sequence on one rank; with fewer, attention cannot hide the ring
_MORE_RECOMPUTE = {"none": "selective", "selective": "full"}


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

    queue = sorted(entry(job) for base in _bases(spec, try_megatron) for job in _jobs(base, capacity))
    found: dict[tuple[Any, ...], Candidate] = {}
    while queue and len(found) < count:
        job = heapq.heappop(queue)[2]
        if (cut := _cut(job)) in found:
            continue
        if (memory := memory_plan(job)).verdict == "does not fit":
            if more := _MORE_RECOMPUTE.get(job.train.recompute):
                heapq.heappush(queue, entry(_with_train(job, recompute=more)))
        elif not _refusal(job) and isinstance(projection := project(job, calibration), Projection):
            found[cut] = Candidate(job, _overrides(spec, job), projection, memory)
    return list(found.values())


def why_none_found(spec: Spec, try_megatron: bool = False) -> str:
    """For a search that gave nothing."""
    refusals = []
    for job in (job for base in _bases(spec, try_megatron) for job in _jobs(base, math.inf)):
        if not (refusal := _refusal(job)):
            return f"no valid layout of {spec.gpus} GPUs fits in their memory. Try more GPUs."
        refusals.append(refusal)
    if refusals:
        return f"every other layout is refused too: {Counter(refusals).most_common(1)[0][0]}"
    batch = f"train.global_batch={spec.train.global_batch}"
    return f"no layout divides gpus={spec.gpus}, the model and {batch}. Try another count or batch."


def _bases(spec: Spec, try_megatron: bool) -> Iterator[Spec]:
    yield spec
    if try_megatron and spec.backend.name != "megatron":
        backend = dataclasses.replace(spec.backend, name="megatron")
        yield dataclasses.replace(_with_train(spec, compile=False), backend=backend)


def _jobs(spec: Spec, capacity: float) -> Iterator[Spec]:
    spec = _with_train(spec, recompute="none")
    batches = [_with_train(spec, micro_batch=size).train for size in sorted({*_MICRO_BATCHES, spec.train.micro_batch})]
    for layout in _megatron_layouts(spec) if spec.backend.name == "megatron" else _data_layouts(spec):
        job = dataclasses.replace(spec, parallel=layout, train=batches[0])
        unit = batch_multiple(job)
        if spec.train.global_batch % unit == 0 and state_bytes_per_gpu(job) <= capacity:
            fitting = (train for train in batches if train.global_batch % (unit * train.micro_batch) == 0)
            yield from (dataclasses.replace(job, train=train) for train in fitting)


def _data_layouts(spec: Spec) -> Iterator[ParallelSpec]:
    yield ParallelSpec(fsdp=False)
    for shards, reshard in itertools.product(_divisors(spec.gpus)[1:], (True, False)):
        yield ParallelSpec(replicas=spec.gpus // shards, reshard_after_forward=reshard)


def _megatron_layouts(spec: Spec) -> Iterator[ParallelSpec]:
    model, sizes = spec.model, _divisors(spec.gpus)
    tensors = [size for size in sizes if size <= _MAX_TP]
    contexts = [size for size in sizes if size <= min(max(spec.train.seq_len // _MIN_CP_TOKENS, 1), _MAX_CP)]
    experts = [size for size in sizes if (model.experts or 1) % size == 0]
    for pp in (size for size in sizes if size <= model.layers):
        splits = list(_splits(spec, pp))
        for tp, cp, ep, etp in itertools.product(tensors, contexts, experts, sorted({1, spec.parallel.etp})):
            layout = ParallelSpec(fsdp=False, tp=tp, pp=pp, cp=cp, ep=ep, etp=etp, split=splits[0][1])
            if not layout_problem(dataclasses.replace(spec, parallel=layout)):
                yield from (dataclasses.replace(layout, vp=vp, split=split) for vp, split in splits)
                if pp == 1 and spec.gpus > tp:
                    yield dataclasses.replace(layout, fsdp=True)


def _splits(spec: Spec, pp: int) -> Iterator[tuple[int, str]]:
    """Every interleaving that divides the layers, and uneven ones where few stages do not."""
    layers = spec.model.layers
    for vp in range(1, min(_MAX_VP, (layers + 2) // pp) + 1 if pp > 1 else 2):
        named = [name for name, slots in (("even", layers), ("ends", layers + 2)) if slots % (pp * vp) == 0]
        yield from ((vp, name) for name in (named if pp > 1 else named[:1]))
        if not named and vp in (1, 2, 4) and pp * vp <= layers:
            yield vp, uneven_layout(spec.model, pp * vp)


def _divisors(number: int) -> Sequence[int]:
    low = [size for size in range(1, int(number**0.5) + 1) if number % size == 0]
    return sorted({*low, *(number // size for size in low)})


def _with_train(spec: Spec, **changes: Any) -> Spec:
    return dataclasses.replace(spec, train=dataclasses.replace(spec.train, **changes))


def _cut(spec: Spec) -> tuple[Any, ...]:
    return spec.backend.name, *(getattr(spec.parallel, name) for name in ("tp", "pp", "cp", "ep", "fsdp", "replicas"))


def _refusal(spec: Spec) -> str | None:
    try:
        validate(spec)
    except InputError as error:
        return str(error)
    return None


def _overrides(spec: Spec, job: Spec) -> list[str]:
    """What differs, and what would otherwise take a default that depends on it."""
    moved = job.backend != spec.backend
    words = [f"backend={job.backend.name}"] * moved
    for name in (*SIZES, "split", "fsdp", "replicas", "reshard_after_forward"):
        if (value := getattr(job.parallel, name)) != getattr(spec.parallel, name) or (moved and name == "fsdp"):
            words.append(f"parallel.{name}={str(value).lower() if isinstance(value, bool) else value}")
    words += [f"train.recompute={job.train.recompute}"] * (job.train.recompute != spec.train.recompute)
    return [*words, f"train.micro_batch={job.train.micro_batch}", f"train.global_batch={job.train.global_batch}"]
