"""Finds the fastest layout on a number of GPUs by branch and bound, a step at a time.

A search over many hardware types and GPU counts can then drop most of them on a bound, long before their layouts are
counted. Speeds here are in GPU-seconds a token, to which both days and dollars are proportional.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from harness.config.errors import InputError
from harness.config.pipeline import NAMED_SPLITS
from harness.config.spec import ParallelSpec, Spec
from harness.config.validate_layout import layout_problem
from harness.config.validate_megatron import check_typed_settings_apply
from harness.estimate.capacity import usable_bytes
from harness.estimate.layouts import (
    MICRO_BATCHES,
    MORE_RECOMPUTE,
    Recompute,
    data_layouts,
    megatron_sizes,
    pipeline_splits,
    refusal_of,
)
from harness.estimate.megatron_memory import megatron_footprint
from harness.estimate.memory import memory_plan, state_bytes_per_gpu
from harness.estimate.step_time import step_parts
from harness.estimate.throughput import Calibration, constants_for
from harness.estimate.work import count_work

_BY_GPU_COUNT = ("data_parallel", "optimizer", "pipeline_transfers")
_KERNEL_PARTS = ("products", "attention", "scan", "memory_traffic")
_ROUNDING = 1 - 1e-9  # keeps a bound below the figure that it equals
# A pipeline's fullest rank keeps about as many activations as the whole model does for one micro-batch. This share of
# them leaves room for uneven stages.
_SURELY_KEPT = 0.75


class Shape(NamedTuple):
    """What sets the time of one layer. The GPU count and the pipeline do not."""

    tp: int
    cp: int
    ep: int
    etp: int
    micro_batch: int
    recompute: Recompute


def kept_layout(spec: Spec, fixed: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in vars(spec.parallel).items() if f"parallel.{name}" in fixed}


class Space:
    """The layouts of one job, on any number of GPUs. The settings whose keys are `fixed` stay as the job has them.

    `roomy` rules out a layout whose memory is tight.
    """

    def __init__(
        self, spec: Spec, fixed: Collection[str], calibration: Calibration | None = None, roomy: bool = False
    ) -> None:
        self._verdicts = ("fits",) if roomy else ("fits", "tight")
        self.spec, self.fixed, self.constants = spec, fixed, constants_for(spec, calibration)
        self.on_megatron, self.usable = spec.backend.name == "megatron", usable_bytes(spec) or 0
        self._kept = kept_layout(spec, fixed)
        self._floors: dict[Shape, float] = {}
        self._activations: dict[tuple[int, int, int, str], float] = {}
        self._states: dict[tuple[int, ...], int] = {}
        self._valid: dict[tuple[int, ...], bool] = {}
        self._layouts: dict[tuple[int, ...], list[ParallelSpec]] = {}
        self._splits: dict[int, list[tuple[int, str]]] = {}
        self._pipelines: dict[tuple[Shape, int, int, str], tuple[float, float]] = {}

    @cached_property
    def micro_batches(self) -> list[int]:
        own = self.spec.train.micro_batch
        return [own] if "train.micro_batch" in self.fixed else sorted({*MICRO_BATCHES, own})

    @cached_property
    def floor(self) -> float:
        """No layout is faster than its kernels alone, at the largest micro-batch."""
        experts, etp = (self.spec.model.experts or 1, self.spec.parallel.etp) if self.on_megatron else (1, 1)
        shapes = (Shape(1, 1, ep, n, self.micro_batches[-1], "none") for ep in {1, experts} for n in {1, etp})
        hardware = replace(self.spec.hardware, link_gb_per_s=math.inf, network_gbit_per_s=math.inf)
        jobs = (replace(self._one_pass(shape), hardware=hardware) for shape in shapes)
        return min(self._pace(job, lambda part: part in _KERNEL_PARTS) for job in jobs)

    def floor_of(self, shape: Shape) -> float:
        """No layout of this shape is faster than its passes, without a pipeline or an update."""
        if shape not in self._floors:
            self._floors[shape] = self._pace(self._one_pass(shape), lambda part: part not in _BY_GPU_COUNT)
        return self._floors[shape]

    def sizes(self, gpus: int) -> dict[str, list[int]]:
        sizes = megatron_sizes(replace(self.spec, gpus=gpus))
        if not self.on_megatron:
            return {name: [1] for name in sizes}
        return {name: [self._kept[name]] if name in self._kept else found for name, found in sizes.items()}

    def divides(self, shape: Shape, gpus: int) -> bool:
        """Whether the shape divides the GPUs and the model."""
        if gpus % (shape.tp * shape.cp) or gpus % (shape.ep * shape.etp):
            return False
        if (sizes := shape[:4]) not in self._valid:
            job = self._one_pass(shape._replace(micro_batch=math.lcm(*self.micro_batches)))  # the best aligned
            self._valid[sizes] = not self.on_megatron or not layout_problem(job)
        return self._valid[sizes]

    def layouts(self, shape: Shape, gpus: int, pp: int) -> list[ParallelSpec]:
        if (key := (*shape[:4], pp, gpus > shape.tp if self.on_megatron else gpus)) not in self._layouts:
            if self.on_megatron:
                one = ParallelSpec(fsdp=False, tp=shape.tp, pp=pp, cp=shape.cp, ep=shape.ep, etp=shape.etp)
                found = [replace(one, vp=vp, split=split) for vp, split in self._splits_of(pp)]
                found += [replace(one, fsdp=True)] * (pp == 1 and gpus > shape.tp)
            else:
                found = list(data_layouts(replace(self.spec, gpus=gpus)))
            self._layouts[key] = list(dict.fromkeys(replace(n, **self._kept) for n in found)) if self._kept else found
        return self._layouts[key]

    def pipeline_floor(self, shape: Shape, layout: ParallelSpec, passes: int) -> float:
        """Its stages are taken to be even, until `pace` has counted them on any number of GPUs."""
        pp, vp = layout.pp, layout.vp
        if not (counted := self._pipelines.get((shape, pp, vp, layout.split))):
            return self.floor_of(shape) * (1 + (pp - 1) / (vp * passes))
        return _ROUNDING * (counted[0] + counted[1] / passes)

    def pace(self, shape: Shape, job: Spec) -> float:
        parts, layout = step_parts(count_work(job), self.constants), job.parallel
        scale = job.gpus / job.tokens_per_step
        passes_s = sum(parts[name] for name in parts if name not in (*_BY_GPU_COUNT, "pipeline_bubble"))
        bubble = parts["pipeline_bubble"] * job.micro_batches * scale
        self._pipelines[shape, layout.pp, layout.vp, layout.split] = passes_s * scale, bubble
        return sum(parts.values()) * scale

    def least_bytes(self, shape: Shape, gpus: int, pp: int, fsdp: bool, in_flight: int) -> float:
        """A cheap figure that the layout's memory plan is not below."""
        if not self.on_megatron or self._kept.get("split", "even") not in NAMED_SPLITS:
            return 0
        if (key := (shape.tp, shape.ep, shape.etp, fsdp, gpus // pp)) not in self._states:
            layout = ParallelSpec(fsdp=fsdp, tp=shape.tp, ep=shape.ep, etp=shape.etp)
            self._states[key] = state_bytes_per_gpu(replace(self.spec, gpus=gpus // pp, parallel=layout))
        # Activations are proportional to a rank's tokens, so one footprint serves every micro-batch and cp.
        if (like := (shape.tp, min(shape.ep, 2), shape.etp, shape.recompute)) not in self._activations:
            job = self._one_pass(shape._replace(cp=1, ep=like[1], micro_batch=1))
            self._activations[like] = megatron_footprint(job).activations
        activations = self._activations[like] * shape.micro_batch / shape.cp
        return self._states[key] / pp + _SURELY_KEPT * activations * min(in_flight / pp, 1)

    def runs(self, job: Spec) -> bool:
        if memory_plan(job).verdict not in self._verdicts or refusal_of(job):
            return False
        try:
            check_typed_settings_apply(job, self.fixed if self.on_megatron else ())
        except InputError:
            return False
        return True

    def _splits_of(self, pp: int) -> list[tuple[int, str]]:
        if pp not in self._splits:
            own = self.spec.parallel
            self._splits[pp] = [*pipeline_splits(self.spec, pp), *[(own.vp, own.split)] * (pp == own.pp > 1)]
        return self._splits[pp]

    def _one_pass(self, shape: Shape) -> Spec:
        """One micro-batch on the fewest GPUs that hold the shape."""
        tp, cp, ep, etp, size, recompute = shape
        gpus = math.lcm(tp * cp, ep * etp)
        train = replace(self.spec.train, micro_batch=size, global_batch=size * gpus // (tp * cp), recompute=recompute)
        layout = ParallelSpec(fsdp=False, tp=tp, cp=cp, ep=ep, etp=etp)
        return replace(self.spec, gpus=gpus, parallel=layout, train=train)

    def _pace(self, job: Spec, counted: Callable[[str], bool]) -> float:
        parts = step_parts(count_work(job), self.constants)
        return _ROUNDING * sum(parts[name] for name in parts if counted(name)) * job.gpus / job.tokens_per_step


class FastestLayout:
    """`bound` rises with each `refine`, until it is the speed of `found`, or is infinite since nothing fits.

    The global batch is the job's if that is fixed, and otherwise the largest up to `most_batch` that a layout divides.
    """

    def __init__(self, space: Space, gpus: int, most_batch: int) -> None:
        self.space, self.gpus, self._most_batch = space, gpus, most_batch
        self.found: Spec | None = None
        self._queue: list[tuple[float, int, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._push(space.floor, self._add_families)

    @property
    def bound(self) -> float:
        return self._queue[0][0] if self._queue else math.inf

    def refine(self) -> None:
        heapq.heappop(self._queue)[-1]()

    def _push(self, bound: float, step: Callable[[], None], recomputes: bool = False) -> None:
        """Of two equal speeds, the one without recompute comes first."""
        heapq.heappush(self._queue, (bound, recomputes, next(self._order), step))

    def _add_families(self) -> None:
        """A shape is never faster than one with fewer tensor or context ranks, so that one stands for it at first."""
        space = self.space
        self._sizes = space.sizes(self.gpus)
        recompute = space.spec.train.recompute if "train.recompute" in space.fixed else "none"
        for ep, etp, size in itertools.product(self._sizes["ep"], self._sizes["etp"], space.micro_batches):
            if space.divides(family := Shape(1, 1, ep, etp, size, recompute), self.gpus):
                self._add_family(family)

    def _add_family(self, family: Shape) -> None:
        self._push(self.space.floor_of(family), partial(self._add_shapes, family))

    def _add_shapes(self, family: Shape) -> None:
        space = self.space
        if family.tp == 1 and "train.recompute" not in space.fixed and (more := MORE_RECOMPUTE.get(family.recompute)):
            self._add_family(family._replace(recompute=more))
        wider = (Shape(tp, *family[1:]) for tp in self._sizes["tp"] if tp > family.tp)
        if following := next((shape for shape in wider if space.divides(shape, self.gpus)), None):
            self._add_family(following)
        for tp, cp in itertools.product({family.tp}.intersection(self._sizes["tp"]), self._sizes["cp"]):
            if space.divides(shape := Shape(tp, cp, *family[2:]), self.gpus):
                room = math.gcd(self.gpus // (tp * cp), self.gpus // (shape.ep * shape.etp))
                if depths := [pp for pp in self._sizes["pp"] if room % pp == 0 and self._may_run(shape, pp)]:
                    self._push(space.floor_of(shape), partial(self._add_layouts, shape, depths))

    def _may_run(self, shape: Shape, pp: int) -> bool:
        passes = self._passes(shape, pp)
        return passes > 0 and self.space.least_bytes(shape, self.gpus, pp, pp == 1, passes) <= self.space.usable

    def _passes(self, shape: Shape, pp: int, group: int = 1) -> int:
        """A rank's micro-batches in a step, in whole groups. None fit a batch that they do not divide."""
        unit = shape.micro_batch * self.gpus // (shape.tp * shape.cp * pp) * group
        groups, rest = divmod(self._most_batch, unit)
        return 0 if rest and "train.global_batch" in self.space.fixed else groups * group

    def _add_layouts(self, shape: Shape, depths: list[int]) -> None:
        for pp in depths:
            for layout in self.space.layouts(shape, self.gpus, pp):
                if passes := self._passes(shape, pp, pp if layout.vp > 1 else 1):
                    self._add_layout(shape, layout, passes)

    def _add_layout(self, shape: Shape, layout: ParallelSpec, passes: int) -> None:
        floor = self.space.pipeline_floor(shape, layout, passes)
        self._push(floor, partial(self._count, shape, layout, passes, floor))

    def _count(self, shape: Shape, layout: ParallelSpec, passes: int, floor: float) -> None:
        space = self.space
        if space.pipeline_floor(shape, layout, passes) > floor:  # it has since been counted on other GPUs
            return self._add_layout(shape, layout, passes)
        if space.least_bytes(shape, self.gpus, layout.pp, layout.fsdp, passes) > space.usable:
            return
        batch = shape.micro_batch * passes * self.gpus // (layout.tp * layout.cp * layout.pp)
        train = replace(space.spec.train, micro_batch=shape.micro_batch, global_batch=batch, recompute=shape.recompute)
        job = replace(space.spec, gpus=self.gpus, parallel=layout, train=train)
        if self.gpus % layout.replicas or (space.on_megatron and layout_problem(job)):
            return
        pace = space.pace(shape, job)
        self._push(pace, partial(self._check, job, pace), shape.recompute != "none")

    def _check(self, job: Spec, pace: float) -> None:
        if self.space.runs(job):
            self.found, self._queue = job, [(pace, 0, 0, partial(self._check, job, pace))]
