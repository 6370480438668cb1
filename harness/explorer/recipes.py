"""What `harness plan` projects for every shipped recipe, and for pretraining's also at the sizes around their own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from harness.config.spec import BudgetSpec, Spec
from harness.estimate.finetuning import pack_readings, trainable_parameters
from harness.estimate.memory import allocator_peak_bytes
from harness.estimate.parameters import total_parameters
from harness.estimate.plan import training_outlook
from harness.estimate.ranking import contenders
from harness.explorer.jobs import command_line, resized, why_not_runnable
from harness.explorer.points import Point, training_points
from harness.explorer.runs import Run, read_run
from harness.explorer.shipped import recipes
from harness.explorer.values import Shared, rounded
from harness.metrics.packing import synthetic_packs
from harness.metrics.readings import Missing
from harness.results.flags import Flag
from harness.results.record import Result

FRAMEWORK = "Shipped recipe"
_FACTORS = (0.25, 0.5, 2, 4)
_SHOWN = ("tokens_per_s", "tokens_per_s_per_gpu", "tokens_per_s_per_gpu_band", "step_time_s", "mfu")
_OF_PACKS = ("packing_efficiency", "trained_share", "example_len_mean")
_RANKED = ("days_to_train", "days_to_train_after_failures")


class Plans(NamedTuple):
    runs: list[Run]
    points: list[Point]
    gaps: list[dict[str, Any]]  # the sizes with no projection, and why


def plan_recipes(budget: BudgetSpec, shared: Shared) -> Plans:
    """`budget` has the tokens and the costs of failures that the page starts from."""
    runs, outlooks, gaps = [], {}, {}
    for recipe, config, spec in _sizes():
        result = _result(spec, config)
        why = why_not_runnable(spec)
        outlook = {} if why else training_outlook(replace(spec, budget=budget), None)
        result.record(outlook | {"params_total": total_parameters(spec.model)})
        if why := why or result.missing.get("tokens_per_s_per_gpu"):
            row = read_run(result, shared).row
            facets = {name: row[name] for name in ("model", "hardware", "precision", "gpus")}
            gaps[_kind(spec)] = facets | {"seq": spec.train.seq_len, "provider": "", "recipe": spec.recipe, "why": why}
            continue
        outlooks[result.id] = result.metrics
        result.method["notes"] = f"recipe {spec.recipe}"
        result.method["extrapolates"] = "; ".join(result.metrics["extrapolations"]) or None
        result.metrics = {name: result.metrics[name] for name in (*_SHOWN, "params_total")}
        result.metrics["peak_memory_bytes"] = allocator_peak_bytes(spec)
        result.missing = {name: why for name, why in result.missing.items() if name in _SHOWN}
        run = read_run(result, shared)
        run.row["command"] = command_line(
            spec, [f"recipe={spec.recipe}", *[f"gpus={spec.gpus}"] * (spec is not recipe)]
        )
        runs.append((_kind(spec), run))
    points = training_points(run for _, run in runs)
    _add_bands(points, outlooks)
    planned = {kind for kind, _ in runs}
    listed = [run for _, run in runs] + [_finetuning(spec, shared) for spec in recipes().values() if spec.fine_tunes]
    return Plans(listed, points, [gap for kind, gap in gaps.items() if kind not in planned])


def _finetuning(spec: Spec, shared: Shared) -> Run:
    """It is in no chart, so it is listed even where it has no projection."""
    result = _result(spec, spec.to_dict())
    readings = training_outlook(spec, None) | pack_readings(spec, synthetic_packs(spec).count())
    counts = {"params_total": total_parameters(spec.model), "params_trainable": trainable_parameters(spec)}
    shown = {name: readings[name] for name in (*_SHOWN, *_OF_PACKS)}
    result.record(shown | counts | {"peak_memory_bytes": allocator_peak_bytes(spec)})
    result.method["notes"] = f"recipe {spec.recipe}"
    if not isinstance(extrapolations := readings["extrapolations"], Missing):
        result.method["extrapolates"] = "; ".join(extrapolations) or None
    run = read_run(result, shared)
    run.row["command"] = command_line(spec, [f"recipe={spec.recipe}"])
    return run


def _sizes() -> Iterator[tuple[Spec, dict[str, Any], Spec]]:
    """Each recipe with its config, and a job of it. It is not resized to where another was tuned."""
    charted = [recipe for recipe in recipes().values() if not recipe.fine_tunes]
    tuned = set(map(_kind, charted))
    for recipe in charted:
        config = recipe.to_dict()
        yield recipe, config, recipe
        for gpus in (recipe.gpus * factor for factor in _FACTORS):
            if gpus == int(gpus) and (spec := resized(recipe, int(gpus))) and _kind(spec) not in tuned:
                yield recipe, config, spec


def _kind(spec: Spec) -> tuple[Any, ...]:
    return spec.model, spec.hardware.name, spec.precision.name, spec.gpus, spec.train.seq_len


def _result(spec: Spec, config: dict[str, Any]) -> Result:
    result = Result(
        id=f"plan-{spec.recipe}-on-{spec.gpus}",
        workload=spec.workload.name,
        started_at="",
        basis="projected",
        config=config | {"gpus": spec.gpus, "train": config["train"] | {"global_batch": spec.train.global_batch}},
        system={"framework": FRAMEWORK},
    )
    result.flag([(Flag.PROXY, "the recipe changes the model's shape")] * spec.model.proxy)
    return result


def _add_bands(points: Sequence[Point], outlooks: dict[str, dict[str, Any]]) -> None:
    """`outrunBy` names the plans that `plan` would rank surely quicker: with no time lost, and after failures."""
    for place, point in enumerate(points):
        own = outlooks[point.row["run"]]
        band = own["tokens_per_s_per_gpu_band"]
        rivals = [
            (number, outlooks[other.row["run"]])
            for number, other in enumerate(points)
            if other.row["model"] == point.row["model"] and other.row["seq"] == point.row["seq"]
        ]
        point.row.update(
            plan=place,
            range=band and [rounded(end) for end in band],
            outrunBy=[
                [number for number, rival in rivals if 0 not in contenders([own, rival], days)] for days in _RANKED
            ],
        )
