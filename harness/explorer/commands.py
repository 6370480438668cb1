"""The commands that the page offers for a result, or why there is none. The scripts add only the store."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness.architecture.lora import possible_targets
from harness.config.declared_finetuning import METHODS
from harness.config.errors import InputError
from harness.config.spec import ModelSpec, Spec, from_dict
from harness.explorer.jobs import (
    Settings,
    Target,
    length_words,
    preset,
    serving_command,
    training_command,
    why_not_runnable,
)
from harness.explorer.names import hardware_title
from harness.explorer.points import Point
from harness.explorer.runs import Run
from harness.explorer.shipped import catalog, catalogue_model
from harness.explorer.traffic import SIDES, length_of
from harness.explorer.values import DAMAGED, count, items, mapping, number, positive, text
from harness.results.finetuning import FINETUNE
from harness.results.flags import Flag
from harness.results.load_curves import load_of
from harness.results.record import REHEARSED, Result
from harness.results.traffic import traffic_words

MAX_OWN_POINTS = 200
_SWEEP = (1, 8, 32, 128)
_LAYOUT = ("tp", "pp", "vp", "cp", "ep")
_ALIASES = {"fp8": "fp8cs", "": "bf16"}  # the source names no FP8 recipe, or no precision


def add_run_commands(runs: Sequence[Run]) -> None:
    """Gives each result that `rerun` cannot repeat a `command`, or `noCommand`."""
    for run in runs:
        if run.result.basis not in ("measured", REHEARSED) and run.result.workload != "bench":
            try:
                run.row["command"] = _nearest(run.result)
            except InputError as error:
                run.row["noCommand"] = str(error)
            except DAMAGED:
                run.row["noCommand"] = "its settings are damaged."


def add_point_commands(training: Sequence[Point], inference: Sequence[Point]) -> None:
    """`pair` measures a loss gap, and `onGpu` is a CPU's job for a machine with GPUs."""
    measured = [point for point in training if point.row["basis"] == "measured"]
    newest = sorted(measured, key=lambda point: point.runs[-1].result.started_at)[-MAX_OWN_POINTS:]
    for point in newest + [point for point in training if point.row["basis"] != "measured"]:
        with contextlib.suppress(InputError, *DAMAGED):
            point.row["pair"] = _in_two_precisions(point.runs[-1].result)
    curves: dict[Any, list[Point]] = {}
    for place, point in enumerate((*training, *inference)):
        if point.row["basis"] == "measured" and Flag.CPU in point.runs[-1].result.flags:
            curves.setdefault(point.row.get("curve", -1 - place), []).append(point)
    for points in curves.values():
        with contextlib.suppress(InputError, *DAMAGED):
            points[0].row["onGpu"] = _on_a_gpu([point.runs[-1].result for point in points])
            for point in points:
                point.row["onGpu"] = points[0].row["onGpu"]


def _nearest(result: Result) -> str:
    target = _target(result)
    if result.workload == "inference":
        rate, concurrency = positive(result.setting("infer.rate")), count(result.setting("infer.concurrency"))
        command = serving_command(target, _lengths(result), (concurrency,) if rate or concurrency else _SWEEP, rate)
    elif (command := training_command(target, *_stated(result))) and result.workload == "goodput":
        command += " workload=goodput"
    if not command:
        raise InputError(
            f"no job like it fits {target.gpus:,} x {hardware_title(target.hardware)}. `harness plan` says what does."
        )
    return command


def _in_two_precisions(result: Result) -> str | None:
    if result.basis == "measured":
        spec = from_dict(Spec, result.config | {"budget": None})
        other = "fp8cs" if spec.precision.name == "bf16" else "bf16"
        runnable = not why_not_runnable(replace(spec, precision=preset(other)))
        return shlex.join(["harness", "rerun", result.id, f"precision={other}"]) if runnable else None
    target = _target(result)
    other = "fp8cs" if target.precision == "bf16" else target.precision
    return training_command(target._replace(precision="bf16"), *_stated(result), other)


def _on_a_gpu(curve: Sequence[Result]) -> str | None:
    """It names no hardware, so that it runs on whatever GPU is there."""
    first, sweep = curve[0], len(curve) > 1
    if {Flag.SMOKE, Flag.PROXY} & {*first.flags} or first.setting("infer.endpoint") or first.setting("infer.serve"):
        return None
    words = [*_model(first)[1], *["workload=goodput"] * (first.workload == "goodput")]
    if first.workload == "inference":
        swept = "rate" if len({run.setting("infer.rate") for run in curve}) > 1 else "concurrency"
        loads = {
            name: f"{first.setting(f'infer.{name}'):g}"
            for name in ("rate", "concurrency")
            if first.setting(f"infer.{name}")
        }
        loads[swept] = ",".join(f"{load_of(run, swept):g}" for run in curve)
        if "rate" in loads and first.setting("infer.concurrency") == first.setting("infer.requests"):
            del loads["concurrency"]
        words += [*length_words(*_lengths(first)), *(f"infer.{name}={load}" for name, load in loads.items())]
    return shlex.join(["harness", "run", *["-m"] * sweep, *words])


def _target(result: Result) -> Target:
    model, words = _model(result)
    hardware, gpus = text(result.setting("hardware")), count(result.config.get("gpus"))
    if not hardware or not gpus:
        raise InputError("it does not state its GPUs. Import it again with hardware= and gpus=.")
    if hardware in ("auto", "cpu") or hardware not in catalog().options("hardware"):
        raise InputError(f"the harness has no GPU named {hardware_title(hardware)}.")
    precision = _ALIASES.get(stated := text(result.setting("precision")), stated)
    if precision not in catalog().options("precision"):
        raise InputError(f"the harness has no precision named {precision}.")
    return Target(model, words, hardware, gpus, preset(precision).name, _finetuning(result, model))


def _finetuning(result: Result, model: ModelSpec) -> Settings:
    """The nearest that a job of ours can have. For adapters on GEMMs that we fuse, that is all of them."""
    if result.workload != FINETUNE:
        return ()
    stated = mapping(result.config.get("finetune"))
    if stated.get("method") not in METHODS:
        raise InputError("it does not state its method. Import it again with finetune.method=.")
    settings = {"method": stated["method"], "example_len": count(stated.get("example_len"))}
    if settings["example_len"] and (spread := number(stated.get("example_spread"))) is not None:
        settings["example_spread"] = spread
    if stated["method"] == "lora":
        targets = tuple(map(text, items(stated.get("targets"))))
        known = set(targets) <= set(possible_targets(model))
        settings |= {"rank": count(stated.get("rank")), "targets": (targets or None) if known else ("all",)}
    return tuple((key, value) for key, value in settings.items() if value is not None)


def _model(result: Result) -> tuple[ModelSpec, tuple[str, ...]]:
    stated, name = mapping(result.config.get("model")), text(result.setting("model"))
    if stated.get("source") and stated.get("hidden") and not stated.get("proxy"):
        return from_dict(ModelSpec, stated), ("model=hf", f"model.source={stated['source']}")
    if name == "hf" or name not in catalog().options("model"):
        raise InputError("it names no model that the harness knows. Import it again with model=.")
    model, layers = catalogue_model(name), count(stated.get("layers"))
    if layers in (None, model.layers):
        return model, (f"model={name}",)
    return replace(model, layers=layers, proxy=True), (f"model={name}", f"model.layers={layers}")


def _lengths(result: Result) -> tuple[int, int]:
    if traffic_words(result):
        raise InputError("its traffic is more than two lengths. `harness rerun` repeats a run of your own.")
    input_len, output_len = (length_of(result, side)[0] for side in SIDES)
    if not (input_len and output_len):
        raise InputError("it does not state its lengths. Import it again with infer.input_len= and infer.output_len=.")
    return input_len, output_len


def _stated(result: Result) -> tuple[Settings, Settings]:
    """Its sizes, and its layout. Where a layout is stated at all, a kind of parallelism that it omits is not used."""
    sizes = ((key, count(result.setting(f"train.{key}"))) for key in ("seq_len", "global_batch", "micro_batch"))
    parallel = mapping(result.config.get("parallel"))
    layout = (*((name, count(parallel.get(name)) or 1) for name in _LAYOUT), ("fsdp", bool(parallel.get("fsdp"))))
    return tuple(pair for pair in sizes if pair[1]), layout if parallel else ()
