"""Refuses a parallel layout that does not divide the ranks, the model or the batch, and offers the nearest that do."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

from harness.architecture.whole import architecture_of
from harness.config.errors import InputError
from harness.config.pipeline import NAMED_SPLITS, stages, uneven_layout
from harness.config.spec import ParallelSpec, Spec
from harness.config.support import alignment_problems
from harness.config.validate_windows import context_parallel_problems

SIZES = ("tp", "pp", "vp", "cp", "ep", "etp")
_MAX_SIZE_OFFERED = 1024


class LayoutError(InputError):
    """The layout does not divide the ranks, the model or the batch. A search can start from `spec` all the same."""

    def __init__(self, spec: Spec, problem: str, way_out: str = "") -> None:
        super().__init__(f"{problem} {way_out}".strip())
        self.spec, self.problem = spec, problem


def check_layout(spec: Spec) -> None:
    parallel = spec.parallel
    if spec.backend.name != "megatron":
        _check_data_parallel(spec)
    elif parallel.replicas > 1:
        raise InputError("parallel.replicas is for the torch and te backends. Set parallel.replicas=1.")
    elif problem := layout_problem(spec):
        raise LayoutError(spec, problem, f"Try {', or '.join(_ways_out(spec))}.")
    _check_batch(spec)


def layout_problem(spec: Spec) -> str | None:
    """The first rule of Megatron's, or of the kernels that take its shards, that the layout breaks."""
    if problem := next(_problems(spec), None):
        return f"parallel: {problem}."
    try:
        stages(spec.model, spec.parallel)
    except InputError as error:
        return str(error)
    cuts_gemms = spec.precision.quantized and spec.parallel.tp * spec.parallel.cp * spec.parallel.etp > 1
    misaligned = alignment_problems(spec, of_shards=True) if cuts_gemms else ()
    return next(itertools.chain(misaligned, context_parallel_problems(spec)), None)


def batch_multiple(spec: Spec) -> int:
    """Interleaved stages take their micro-batches in groups of pp."""
    return spec.train.micro_batch * spec.data_ranks * (spec.parallel.pp if spec.parallel.vp > 1 else 1)


def gpu_multiple(parallel: ParallelSpec) -> int:
    return math.lcm(parallel.replicas, parallel.pp * math.lcm(parallel.tp * parallel.cp, parallel.ep * parallel.etp))


def groups_past_nvlink(spec: Spec) -> Iterator[str]:
    """The groups that talk in every layer and yet do not fit inside one NVLink domain."""
    parallel, domain = spec.parallel, spec.hardware.nvlink_gpus
    if domain is None or spec.gpus <= domain:
        return
    for names in (("tp", "cp"), ("ep", "etp")):
        size = math.prod(getattr(parallel, name) for name in names)
        if size > domain:
            yield f"{_product(parallel, names)} spans {size} GPUs, and an NVLink domain holds {domain}"


def _check_data_parallel(spec: Spec) -> None:
    parallel = spec.parallel
    for name in (*SIZES, "split"):
        if (size := getattr(parallel, name)) != getattr(ParallelSpec, name):
            raise InputError(
                f"parallel.{name}={size}, but backend={spec.backend.name} splits its gpus={spec.gpus} "
                "only by data. Use backend=megatron, or parallel.fsdp and parallel.replicas."
            )
    if spec.gpus % parallel.replicas:
        raise LayoutError(spec, f"parallel.replicas={parallel.replicas} must divide gpus={spec.gpus}.")
    if parallel.replicas > 1 and not parallel.fsdp:
        raise InputError(f"parallel.replicas={parallel.replicas} needs parallel.fsdp=true.")


def _check_batch(spec: Spec) -> None:
    train, one_pass = spec.train, batch_multiple(spec)
    if train.global_batch % one_pass:
        ranks = f"gpus={spec.gpus}" if spec.data_ranks == spec.gpus else f"{spec.data_ranks} data-parallel ranks"
        ranks += f" x pp={spec.parallel.pp} (for vp={spec.parallel.vp})" if spec.parallel.vp > 1 else ""
        raise LayoutError(
            spec,
            f"train.global_batch={train.global_batch} must be a multiple of micro_batch={train.micro_batch} x "
            f"{ranks} = {one_pass}.",
            f"Try train.global_batch={-(-train.global_batch // one_pass) * one_pass}.",
        )


def _product(parallel: ParallelSpec, names: tuple[str, ...]) -> str:
    return " x ".join(f"{name}={size}" for name in names if (size := getattr(parallel, name)) > 1)


def _problems(spec: Spec) -> Iterator[str]:
    model, parallel = spec.model, spec.parallel
    if not model.experts and parallel.ep * parallel.etp > 1:
        yield f"{_product(parallel, ('ep', 'etp'))} needs a model with experts, and {model.name} is dense"
    # Attention and the experts each divide the same ranks in their own way.
    for names in (("tp", "pp", "cp"), ("pp", "ep", "etp")):
        if spec.gpus % (size := math.prod(getattr(parallel, name) for name in names)):
            yield f"{_product(parallel, names)} needs a multiple of {size} GPUs, but gpus={spec.gpus}"
    for name in ("tp", "ep", "etp"):
        for setting, count in (*architecture_of(model).divided(name), *[("vocab", model.vocab)] * (name == "tp")):
            if count % (size := getattr(parallel, name)):
                yield f"{name}={size} does not divide model.{setting}={count}"
    pieces = parallel.tp * (2 * parallel.cp if parallel.cp > 1 else 1)
    if spec.train.seq_len % pieces:
        cuts = _product(parallel, ("tp", "cp")) + (" x 2" if parallel.cp > 1 else "")
        yield f"{cuts} cuts a sequence into {pieces} pieces, which does not divide train.seq_len={spec.train.seq_len}"
    if parallel.vp > 1 and parallel.pp == 1:
        yield f"vp={parallel.vp} interleaves pipeline stages, so it needs pp above 1"
    if parallel.fsdp and parallel.pp > 1:
        yield f"fsdp=true does not go with pp={parallel.pp}"
    if parallel.pp * parallel.vp > model.layers + 2:
        yield f"{_product(parallel, ('pp', 'vp'))} makes more stages than {model.layers} layers can fill"


def _ways_out(spec: Spec) -> list[str]:
    parallel = spec.parallel
    unit = gpu_multiple(parallel)
    gpus = -(-spec.gpus // unit) * unit
    ways = [] if layout_problem(dataclasses.replace(spec, gpus=gpus)) else [f"gpus={gpus}"]
    ways += itertools.islice(_nearest_layouts(spec), 2)
    if (count := parallel.pp * parallel.vp) <= spec.model.layers:
        for split in (*NAMED_SPLITS, uneven_layout(spec.model, count)):
            if not layout_problem(dataclasses.replace(spec, parallel=dataclasses.replace(parallel, split=split))):
                override = f"parallel.split={split}"
                return [*ways, override if split in NAMED_SPLITS else f"the uneven split '{override}'"]
    return ways or ["a layout with every size at 1"]


def _nearest_layouts(spec: Spec) -> Iterator[str]:
    """Valid layouts as overrides: those that change the fewest sizes first, and of them the least changed."""
    parallel = spec.parallel

    def choices(name: str) -> list[int]:
        size, whole = getattr(parallel, name), spec.model.layers + 2 if name == "vp" else spec.gpus
        fitting = [n for n in range(1, min(whole, _MAX_SIZE_OFFERED) + 1) if name == "vp" or whole % n == 0]
        return sorted({1, *sorted(fitting, key=lambda n: abs(math.log(n / size)))[:6]} - {size})

    def distance(change: dict[str, int]) -> float:
        return sum(abs(math.log(size / getattr(parallel, name))) for name, size in change.items())

    split = parallel.split if parallel.split in NAMED_SPLITS else "even"
    used = [name for name in SIZES if getattr(parallel, name) > 1]
    for count in range(1, len(used) + 1):
        changes = [
            dict(zip(names, sizes, strict=True))
            for names in itertools.combinations(used, count)
            for sizes in itertools.product(*(choices(name) if count < 4 else [1] for name in names))
        ]
        found = False
        for change in sorted(changes, key=distance):
            for option in dict.fromkeys((parallel.split, split)):
                layout = dataclasses.replace(parallel, **change, split=option)  # type: ignore[arg-type]
                if not layout_problem(dataclasses.replace(spec, parallel=layout)):
                    found = True
                    stated = change if option == parallel.split else change | {"split": option}
                    yield " ".join(f"parallel.{name}={size}" for name, size in stated.items())
                    break
        if found:
            return
