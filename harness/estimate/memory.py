"""Whether a job fits: the memory of its fullest rank by part, and a verdict. docs/memory.md has the model."""

import math
from dataclasses import dataclass
from typing import Literal

from harness.config.backend_parts import check_servable
from harness.config.errors import InputError
from harness.config.megatron import megatron_settings
from harness.config.pipeline import layers_of_rank, stages
from harness.config.spec import Spec
from harness.estimate.capacity import GIB, capacity_bytes, capacity_note, runtime_bytes, usable_bytes
from harness.estimate.decoder_memory import decoder_footprint
from harness.estimate.finetuning import adapter_parameters
from harness.estimate.lora_memory import loaded_bytes
from harness.estimate.megatron_memory import dispatcher_bytes, megatron_footprint
from harness.estimate.megatron_state import held_parameters, least_state
from harness.estimate.parameters import mtp_parameters, total_parameters
from harness.estimate.serving import max_concurrency, refuse_if_cache_cannot_fit, serving_bytes

__all__ = [
    "GIB",
    "MemoryPlan",
    "allocator_peak_bytes",
    "capacity_bytes",
    "memory_plan",
    "memory_warning",
    "refuse_if_state_cannot_fit",
    "state_bytes_per_gpu",
]

STATE_BYTES_PER_PARAMETER = 16  # fp32 master weight, gradient and two Adam moments
TIGHT_SHARE = 0.9  # of the usable memory; the estimate's error or fragmentation can take the rest

Verdict = Literal["fits", "tight", "does not fit"]


@dataclass(frozen=True)
class MemoryPlan:
    parts: dict[str, int]  # bytes on the fullest rank, at its peak
    total: int
    capacity: int | None  # what a process can use
    verdict: Verdict | None
    capacity_note: str


def memory_plan(spec: Spec) -> MemoryPlan:
    parts = {name: round(size) for name, size in _parts(spec).items()}
    parts["buffers"] += runtime_bytes(spec) + dispatcher_bytes(spec)
    total, usable = sum(parts.values()), usable_bytes(spec)
    verdict = None if usable is None else _verdict(spec, total, usable)
    return MemoryPlan(parts, total, usable, verdict, capacity_note(spec, usable))


def allocator_peak_bytes(spec: Spec) -> int:
    """The part of the plan that a result's `peak_memory_bytes` would show."""
    return round(sum(_parts(spec).values()))


def memory_warning(spec: Spec) -> str | None:
    plan = memory_plan(spec)
    if plan.capacity is None or plan.verdict == "fits":
        return None
    outcome = "is tight" if plan.verdict == "tight" else "is not expected to fit"
    return (
        f"the job {outcome}: it needs about {plan.total / GIB:.1f} GiB a rank, of {plan.capacity / GIB:.1f} GiB usable "
        f"on {spec.hardware.name}. Try {_way_to_save(spec, plan)}."
    )


def _parts(spec: Spec) -> dict[str, float]:
    if not spec.serves:
        return (megatron_footprint if spec.backend.name == "megatron" else decoder_footprint)(spec)._asdict()
    held = serving_bytes(spec)
    cache = held.a_slot * spec.infer.concurrency
    return {"weights": held.weights, "kv_cache": cache, "activations": held.prefill, "buffers": 0}


def _verdict(spec: Spec, total: int, usable: int) -> Verdict:
    if total > usable:
        return "does not fit"
    roomy = spec.infer.concurrency <= (max_concurrency(spec) or 0) if spec.serves else total <= TIGHT_SHARE * usable
    return "fits" if roomy else "tight"


def _way_to_save(spec: Spec, plan: MemoryPlan) -> str:
    if spec.serves:
        most = max_concurrency(spec)
        return f"infer.concurrency={most}" if most else "a larger parallel.tp or shorter lengths"
    if plan.parts["activations"] + plan.parts["logits"] > plan.total - TIGHT_SHARE * (plan.capacity or 0):
        if spec.train.micro_batch > 1:
            return "a smaller train.micro_batch"
        if spec.train.recompute != "full" and plan.parts["activations"] > plan.parts["logits"]:
            return "train.recompute=full"
    return "a smaller model" if spec.device == "cpu" else "more GPUs, with `harness plan --search` for the layout"


def state_bytes_per_gpu(spec: Spec) -> int:
    """Weights, gradients and optimizer on the fullest rank: the least that the job can need."""
    if spec.backend.name == "megatron":
        settings, found, pp = megatron_settings(spec), stages(spec.model, spec.parallel), spec.parallel.pp
        ranks = (held_parameters(spec, "".join(found[n::pp]), layers_of_rank(found, n, pp)) for n in range(pp))
        return math.ceil(max(sum(least_state(spec, settings, held)) for held in ranks))
    if spec.uses_lora:
        return math.ceil(loaded_bytes(spec) + STATE_BYTES_PER_PARAMETER * adapter_parameters(spec) / spec.shards)
    parameters = total_parameters(spec.model) + mtp_parameters(spec.model)
    return -(-parameters * STATE_BYTES_PER_PARAMETER // spec.shards)


def refuse_if_state_cannot_fit(spec: Spec) -> None:
    if spec.serves:
        check_servable(spec)  # before a job is queued, too
        return refuse_if_cache_cannot_fit(spec)
    state, capacity = state_bytes_per_gpu(spec), capacity_bytes(spec)
    if capacity is not None and state > capacity:
        way_out = "a smaller model" if spec.device == "cpu" else "sharding over more GPUs"
        if spec.backend.name == "megatron" and spec.device == "cuda":
            way_out = f"more GPUs with a larger parallel.pp or parallel.{'ep' if spec.model.experts else 'tp'}"
        raise InputError(
            f"{spec.model.name} needs {state / GIB:.1f} GiB a rank for weights, gradients and optimizer, but a rank on "
            f"{spec.hardware.name} has {capacity / GIB:.1f} GiB. Try {way_out}, or a proxy with model.layers=N."
        )
