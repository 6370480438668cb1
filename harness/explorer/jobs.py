"""Finds the nearest job to a result that another tool made. `plan` accepts each, and says that it fits."""

import functools
import math
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from harness.config.finetune import with_finetuning
from harness.config.inference import resolve_traffic
from harness.config.spec import InferSpec, ModelSpec, PrecisionSpec, Spec, WorkloadSpec, from_dict
from harness.estimate.layouts import refusal_of
from harness.estimate.memory import memory_plan
from harness.explorer.shipped import catalog, plain_spec, recipes, use_cases

Settings = tuple[tuple[str, Any], ...]
_USUAL_NODE_GPUS, _NEAREST_RECIPES = 8, 3


class Target(NamedTuple):
    """What a result states of its job, by the catalogue's names."""

    model: ModelSpec
    model_words: tuple[str, ...]
    hardware: str
    gpus: int
    precision: str
    finetune: Settings = ()  # none in pretraining


def why_not_runnable(spec: Spec) -> str | None:
    if refusal := refusal_of(spec):
        return refusal
    verdict = memory_plan(spec).verdict
    fits = verdict == "fits" or (verdict == "tight" and not spec.serves)  # a tight KV cache has no room to work
    return None if fits else "it does not fit in memory."


def node_gpus(spec: Spec) -> int:
    return spec.hardware.gpus_per_node or _USUAL_NODE_GPUS


def command_line(spec: Spec, words: Sequence[str], sweep: bool = False) -> str:
    start = ["submit", "slurm"] if spec.gpus > node_gpus(spec) else ["run"]
    return shlex.join(["harness", *start, *["-m"] * sweep, *words])


@functools.cache
def preset(name: str) -> PrecisionSpec:
    return from_dict(PrecisionSpec, catalog().option("precision", name))


def resized(spec: Spec, gpus: int) -> Spec | None:
    """As `gpus=` resizes a recipe: the batch per GPU stays. None where that is no whole batch."""
    batch, rest = divmod(spec.train.global_batch * gpus, spec.gpus)
    return None if rest else replace(spec, gpus=gpus, train=replace(spec.train, global_batch=batch))


def length_words(input_len: int, output_len: int) -> list[str]:
    name = next((name for name, lengths in use_cases().items() if lengths == (input_len, output_len)), None)
    return [f"usecase={name}"] if name else [f"infer.input_len={input_len}", f"infer.output_len={output_len}"]


@functools.cache
def traffic(input_len: int, output_len: int, concurrency: int | None, rate: float | None = None) -> InferSpec:
    stated = {"input_len": input_len, "output_len": output_len, "concurrency": concurrency, "rate": rate}
    return resolve_traffic(stated | {"requests": None})


def serving_spec(model: ModelSpec, hardware: str, precision: str, gpus: int, infer: InferSpec) -> Spec:
    base = plain_spec(workload="inference", hardware=hardware, precision=precision)
    return replace(base, model=model, gpus=gpus, parallel=replace(base.parallel, tp=gpus), infer=infer)


@functools.cache
def serving_command(
    target: Target, lengths: tuple[int, int], loads: tuple[int | None, ...], rate: float | None
) -> str | None:
    """A sweep of those concurrencies that fit. With a rate, a concurrency is its cap."""
    base = serving_spec(target.model, target.hardware, target.precision, target.gpus, InferSpec())
    fitting = [load for load in loads if not why_not_runnable(replace(base, infer=traffic(*lengths, load, rate)))]
    if not fitting:
        return None
    words = [*_named(target), *length_words(*lengths), *[f"infer.rate={rate}"] * bool(rate)]
    words += [f"infer.concurrency={','.join(map(str, fitting))}"] * all(fitting)
    return command_line(base, words, sweep=len(fitting) > 1)


@functools.cache
def training_command(target: Target, train: Settings, layout: Settings, also: str | None = None) -> str | None:
    """`train` and `layout` hold what is stated. With `also`, the same job is swept over that precision too."""
    for job in _training_jobs(target, dict(train), dict(layout)):
        spec, words = _fine_tuning(job, dict(target.finetune)) if target.finetune else job
        if not why_not_runnable(spec) and not (also and why_not_runnable(replace(spec, precision=preset(also)))):
            if also:
                words = [word for word in words if not word.startswith("precision=")]
                words.append(f"precision={target.precision},{also}")
            return command_line(spec, words, sweep=bool(also))
    return None


def _fine_tuning(job: tuple[Spec, list[str]], stated: dict[str, Any]) -> tuple[Spec, list[str]]:
    spec, words = job[0], job[1] + ["workload=finetune"] * (not job[0].fine_tunes)
    for key, value in stated.items():
        if not spec.fine_tunes or getattr(spec.finetune, key) != value:
            words.append(f"finetune.{key}=[{','.join(value)}]" if key == "targets" else f"finetune.{key}={value}")
    spec = replace(spec, workload=WorkloadSpec(name="finetune"), finetune=replace(spec.finetune, **stated))
    return with_finetuning(spec, ()), words


def _named(target: Target) -> list[str]:
    words = [*target.model_words, f"hardware={target.hardware}", f"precision={target.precision}"]
    return words + [f"gpus={target.gpus}"] * (target.gpus > 1)


def _training_jobs(target: Target, train: dict[str, Any], layout: dict[str, Any]) -> Iterator[tuple[Spec, list[str]]]:
    """The nearest first: the stated layout on a recipe's tuning, then without it, then in less memory, then others."""
    tuned = list(_recipes_for(target, layout))
    splits = ("even", "ends") if layout.get("pp", 1) > 1 else ("even",)
    if layout:
        for job in tuned:
            for split in dict.fromkeys((job[0].parallel.split, *splits)):
                yield _with(job, train, layout | {"split": split})
    savings: tuple[dict[str, Any], ...] = ({}, {"micro_batch": 1}, {"micro_batch": 1, "recompute": "full"})
    sizes = {"seq_len": target.model.bench_seq_len, "global_batch": max(target.gpus, 8), "micro_batch": 1} | train
    if any(size > 1 for size in layout.values()):
        for saving in savings:
            for split in splits:
                yield _with(_untuned(target, "megatron"), sizes | saving, layout | {"split": split}, always=sizes)
    for job in tuned:
        yield _with(job, train, {})
        yield _with(job, {key: train[key] for key in ("seq_len", "global_batch") if key in train}, {})
    for saving in savings:
        yield _with(_untuned(target, "torch"), sizes | saving, {}, always=sizes)


def _recipes_for(target: Target, layout: dict[str, Any]) -> Iterator[tuple[Spec, list[str]]]:
    """Those of the model, precision and method that were tuned on the same generation of GPU."""
    trains = dict(target.finetune).get("method", "pretrain")
    hardware = plain_spec(hardware=target.hardware).hardware

    def distance(spec: Spec) -> tuple[bool, int, float]:
        other_layout = sum(getattr(spec.parallel, name) != size for name, size in layout.items())
        return spec.hardware != hardware, other_layout, abs(math.log(spec.gpus / target.gpus))

    alike = [
        spec
        for spec in recipes().values()
        if spec.precision.name == target.precision
        and (spec.finetune.method if spec.fine_tunes else spec.workload.name) == trains
        and int(spec.hardware.compute_capability or 0) == int(hardware.compute_capability or 0)
        and spec.model == target.model
    ]
    for spec in sorted(alike, key=distance)[:_NEAREST_RECIPES]:
        if job := resized(spec, target.gpus):
            words = [f"recipe={spec.recipe}", *[f"hardware={target.hardware}"] * (spec.hardware != hardware)]
            yield replace(job, hardware=hardware), words + [f"gpus={target.gpus}"] * (spec.gpus != target.gpus)


def _untuned(target: Target, backend: str) -> tuple[Spec, list[str]]:
    base = plain_spec(backend=backend, hardware=target.hardware, precision=target.precision)
    words = [*[f"backend={backend}"] * (backend != "torch"), *_named(target)]
    return replace(base, model=target.model, gpus=target.gpus), words


def _with(
    job: tuple[Spec, list[str]], train: dict[str, Any], layout: dict[str, Any], always: Collection[str] = ()
) -> tuple[Spec, list[str]]:
    """The job with these settings, and an override for each that changes it or is among `always`."""
    spec, words = job[0], list(job[1])
    for section, stated in (("parallel", layout), ("train", train)):
        changed = (
            key for key, value in stated.items() if key in always or getattr(getattr(spec, section), key) != value
        )
        words += [f"{section}.{key}={str(stated[key]).lower()}" for key in changed]
    return replace(spec, train=replace(spec.train, **train), parallel=replace(spec.parallel, **layout)), words
