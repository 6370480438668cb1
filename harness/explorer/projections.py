"""Carries the largest known size of a job on to larger clusters, along the curve of `harness plan`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness.config.errors import InputError
from harness.config.spec import Spec, from_dict
from harness.estimate.scaling import grown
from harness.estimate.throughput import project
from harness.explorer.jobs import preset
from harness.explorer.points import Point
from harness.explorer.shipped import catalogue_model, plain_spec
from harness.explorer.values import DAMAGED, rounded
from harness.metrics.readings import Missing
from harness.results.record import Result

FACTORS, MAX_GPUS, MAX_OWN_SERIES = (2, 4, 8), 16_384, 200
_FITTED_FRAMEWORKS = ("Megatron-Bridge", "NeMo")


def add_projections(points: Sequence[Point]) -> None:
    """Gives such a point `larger`: [GPUs, tokens/s per GPU, the band as a share] for each size. Or else `noLarger`."""
    largest = {point.series("gpus"): point for point in sorted(points, key=lambda point: point.row["gpus"])}
    own = 0
    for point in sorted(largest.values(), key=lambda point: point.runs[-1].result.started_at, reverse=True):
        result = point.runs[-1].result
        try:
            if point.runs[-1].row["trial"]:
                raise InputError("a trial says nothing of a cluster")
            if result.basis == "measured" and (own := own + 1) > MAX_OWN_SERIES:
                raise InputError(f"only your newest {MAX_OWN_SERIES} jobs are projected")
            if result.basis == "published" and result.system.get("framework") not in _FITTED_FRAMEWORKS:
                raise InputError(f"the planner is fitted to {' and '.join(_FITTED_FRAMEWORKS)} alone")
            if result.basis not in ("measured", "published"):
                raise InputError("it states only some settings")
            point.row["larger"] = _larger(_spec_of(result), point.row["rate"])
        except InputError as error:
            point.row["noLarger"] = str(error).rstrip(".")
        except DAMAGED:
            point.row["noLarger"] = "its settings are not whole"


def _larger(spec: Spec, rate: float) -> list[list[Any]]:
    if isinstance(here := project(spec), Missing):
        raise InputError(here.reason)
    sizes, why = [], f"projections end at {MAX_GPUS:,} GPUs"
    for factor in FACTORS:
        larger = grown(spec, factor)
        if not larger or larger.gpus > MAX_GPUS:
            break
        if isinstance(there := project(larger), Missing):
            why = there.reason
        elif there.band is None:
            why = there.extrapolations[0]
        else:
            ratio = min(there.tokens_per_s_per_gpu / here.tokens_per_s_per_gpu, 1)  # no gain is promised
            sizes.append([spec.gpus * factor, rounded(rate * ratio), rounded(there.band)])
    if not sizes:
        raise InputError(why)
    return sizes


def _spec_of(result: Result) -> Spec:
    if result.basis == "measured":
        return from_dict(Spec, result.config | {"budget": None})
    # A published row states its sizes and layout, and the Megatron backend's defaults stand for the rest.
    config, precision = result.config, result.setting("precision")
    base = plain_spec(backend="megatron", hardware=result.setting("hardware"))
    model, layout = catalogue_model(result.setting("model")), replace(base.parallel, **config["parallel"])
    return replace(
        base,
        model=model,
        precision=preset("fp8cs" if precision == "fp8" else precision),
        gpus=config["gpus"],
        train=replace(base.train, **config["train"]),
        parallel=replace(layout, split="ends") if model.layers % (layout.pp * layout.vp) else layout,
    )
