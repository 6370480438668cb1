"""The backends, layouts and micro-batches that a search tries, and the overrides that give one."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from harness.config.errors import InputError
from harness.config.pipeline import uneven_layout
from harness.config.spec import ParallelSpec, Spec
from harness.config.validate import validate
from harness.config.validate_layout import SIZES

Recompute = Literal["none", "selective", "full"]

MICRO_BATCHES = (1, 2, 4, 8, 16)
_MAX_TP, _MAX_CP, _MAX_VP = 16, 64, 16
_MIN_CP_TOKENS = 2048  # of a sequence on one rank; with fewer, attention cannot hide the ring
MORE_RECOMPUTE: dict[Recompute, Recompute] = {"none": "selective", "selective": "full"}


def on_each_backend(spec: Spec, try_megatron: bool) -> Iterator[Spec]:
    yield spec
    if try_megatron and spec.backend.name != "megatron":
        backend = dataclasses.replace(spec.backend, name="megatron")
        yield dataclasses.replace(with_train(spec, compile=False), backend=backend)


def data_layouts(spec: Spec) -> Iterator[ParallelSpec]:
    yield ParallelSpec(fsdp=False)
    for shards, reshard in itertools.product(divisors(spec.gpus)[1:], (True, False)):
        yield ParallelSpec(replicas=spec.gpus // shards, reshard_after_forward=reshard)


def megatron_sizes(spec: Spec) -> dict[str, list[int]]:
    model, sizes = spec.model, divisors(spec.gpus)
    return {
        "tp": [size for size in sizes if size <= _MAX_TP],
        "cp": [size for size in sizes if size <= min(max(spec.train.seq_len // _MIN_CP_TOKENS, 1), _MAX_CP)],
        "ep": [size for size in sizes if (model.experts or 1) % size == 0],
        "etp": sorted({1, spec.parallel.etp}),
        "pp": [size for size in sizes if size <= model.layers],
    }


def pipeline_splits(spec: Spec, pp: int) -> Iterator[tuple[int, str]]:
    """Every interleaving that divides the layers, and uneven ones where few stages do not."""
    layers = spec.model.layers
    for vp in range(1, min(_MAX_VP, (layers + 2) // pp) + 1 if pp > 1 else 2):
        named = [name for name, slots in (("even", layers), ("ends", layers + 2)) if slots % (pp * vp) == 0]
        yield from ((vp, name) for name in (named if pp > 1 else named[:1]))
        if not named and vp in (1, 2, 4) and pp * vp <= layers:
            yield vp, uneven_layout(spec.model, pp * vp)


def divisors(number: int) -> Sequence[int]:
    low = [size for size in range(1, int(number**0.5) + 1) if number % size == 0]
    return sorted({*low, *(number // size for size in low)})


def with_train(spec: Spec, **changes: Any) -> Spec:
    return dataclasses.replace(spec, train=dataclasses.replace(spec.train, **changes))


def refusal_of(spec: Spec) -> str | None:
    try:
        validate(spec)
    except InputError as error:
        return str(error)
    return None


def overrides_for(spec: Spec, job: Spec) -> list[str]:
    """What differs, and what would otherwise take a default that depends on it."""
    moved = job.backend != spec.backend
    words = [f"backend={job.backend.name}"] * moved
    for name in (*SIZES, "split", "fsdp", "replicas", "reshard_after_forward"):
        if (value := getattr(job.parallel, name)) != getattr(spec.parallel, name) or (moved and name == "fsdp"):
            words.append(f"parallel.{name}={str(value).lower() if isinstance(value, bool) else value}")
    words += [f"train.recompute={job.train.recompute}"] * (job.train.recompute != spec.train.recompute)
    return [*words, f"train.micro_batch={job.train.micro_batch}", f"train.global_batch={job.train.global_batch}"]
