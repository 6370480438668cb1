"""Everything that the page knows, as one JSON document."""

import dataclasses
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness import __version__
from harness.config.spec import BudgetSpec, Count, InferSpec, plain_values
from harness.estimate.cost import goodput_at
from harness.explorer import glossary, series
from harness.explorer.bounds import LOADS, catalogue_bounds
from harness.explorer.commands import add_point_commands, add_run_commands
from harness.explorer.jobs import preset
from harness.explorer.limits import LATENCIES, add_trials
from harness.explorer.names import PRECISIONS, flag_title, hardware_title
from harness.explorer.points import inference_points, training_points
from harness.explorer.profiles import MAX_BARS
from harness.explorer.projections import add_projections
from harness.explorer.recipes import plan_recipes
from harness.explorer.runs import Run, read_run
from harness.explorer.shipped import catalog, use_cases
from harness.explorer.values import Shared, natural
from harness.metrics.breakdown import PARTS
from harness.metrics.latency import SHARE_TO_KEEP_LIMITS
from harness.results.flags import Flag
from harness.results.prices import Warn, price_list
from harness.results.record import Result
from harness.results.reference import published_results
from harness.results.store import Store

DEFAULT_TOKENS = Count(15 * 10**12)
_USE_CASES = {
    "summarization": "Text Summarization",
    "generation": "Data Generation",
    "chat": "Chat/QA",
    "translation": "Translation",
}


def build_document(
    results: Sequence[Result], store: Store, budget: BudgetSpec, warn: Warn | None = None
) -> dict[str, Any]:
    """`results` come oldest first. One that cannot be read is named in `skipped`."""
    shared, budget = Shared(), dataclasses.replace(budget, tokens=budget.tokens or DEFAULT_TOKENS)
    runs, skipped = [], []
    for result in {result.id: result for result in (*results, *published_results())}.values():
        try:
            runs.append(read_run(result, shared))
        except (TypeError, ValueError, RecursionError) as error:
            skipped.append(f"{result.id[:200]}: {error}")
    training, inference = training_points(runs), inference_points(runs)
    add_projections(training)
    add_trials(inference, lambda run_id: _folder(store, run_id))
    plans, bounds = plan_recipes(budget, shared), catalogue_bounds(inference)
    add_run_commands(runs)
    add_point_commands(training, inference)
    training += plans.points
    sizes = {point.row["gpus"] for point in training}
    sizes |= {size[0] for point in training for size in point.row.get("larger", ())}
    hardware = {run.row["hardware"] for run in runs}
    prices = price_list(budget.prices, warn, hardware)
    hardware |= {price.hardware for price in prices} | set(catalog().options("hardware"))
    return {
        "version": __version__,
        "built": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "store": None if store.root == Path("results").absolute() else str(store.root),
        "skipped": skipped,
        "runs": [run.row for run in runs],
        "plans": [run.row for run in plans.runs],
        "unplanned": plans.gaps,
        "bounds": bounds,
        "loads": LOADS,
        "shared": shared.sections,
        "series": _series(runs, store),
        "seriesLimits": {
            "runs": series.RUNS_WITH_SERIES,
            "points": series.MAX_POINTS,
            "ranks": series.MAX_RANKS,
            "requests": series.MAX_REQUESTS,
            "bars": MAX_BARS,
        },
        "parts": list(PARTS.items()),
        "training": [point.row for point in training],
        "inference": [point.row for point in inference],
        "prices": [dataclasses.asdict(price) for price in prices],
        "budget": dataclasses.asdict(budget) | {"prices": None},
        "goodput": [[gpus, _goodput(budget, gpus)] for gpus in sorted(sizes)],
        "limits": [getattr(InferSpec, f"{name}_limit_ms") for name in LATENCIES],
        "shareToKeep": SHARE_TO_KEEP_LIMITS,
        "useCases": _use_cases(),
        "precisions": list(PRECISIONS.items()),
        "presets": [[name, plain_values(preset(name))] for name in catalog().options("precision")],
        "hardware": [[name, hardware_title(name)] for name in sorted(hardware)],
        "versions": sorted({run.row["version"] for run in (*runs, *plans.runs)}, key=natural),
        "metrics": [[key, *metric] for key, metric in glossary.METRICS.items()],
        "flags": [[flag.value, flag_title(flag.value), flag.advice] for flag in Flag],
    }


def _use_cases() -> list[dict[str, str]]:
    lengths = use_cases()
    return [
        {"name": name, "title": _USE_CASES.get(name, name.capitalize()), "lengths": "{}/{}".format(*lengths[name])}
        for name in _USE_CASES | lengths
    ]


def _goodput(budget: BudgetSpec, gpus: int) -> float:
    return goodput_at(gpus, budget.gpu_hours_between_failures, budget.save_cost_s, budget.recovery_cost_s)


def _series(runs: Sequence[Run], store: Store) -> list[list[Any]]:
    own = [run for run in runs if run.result.basis != "published"][-series.RUNS_WITH_SERIES :]
    return [[run.row["id"], series.series_of(run.result, _folder(store, run.result.id))] for run in own]


def _folder(store: Store, run_id: str) -> Path | None:
    """An id comes from a file, and may not lead out of the store."""
    plain = run_id.isprintable() and 0 < len(run_id.encode()) < 256 and "/" not in run_id and run_id != ".."
    return store.root / run_id if plain else None
