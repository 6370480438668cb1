"""Everything that the page knows, as one JSON document."""

import dataclasses
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from harness import __version__
from harness.config.catalog import Catalog
from harness.config.paths import CONF_DIR
from harness.config.published import training_rows
from harness.config.spec import BudgetSpec, InferSpec
from harness.estimate.cost import goodput_at
from harness.explorer import glossary, series
from harness.explorer.names import PRECISIONS, hardware_title
from harness.explorer.points import inference_points, training_points
from harness.explorer.projections import add_projections
from harness.explorer.runs import Run, read_run
from harness.explorer.values import Shared, natural
from harness.results.flags import Flag
from harness.results.prices import Warn, price_list
from harness.results.record import Result
from harness.results.reference import published_results
from harness.results.store import Store

DEFAULT_TOKENS = 15 * 10**12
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
    shared, catalog = Shared(), Catalog()
    runs, skipped = [], []
    for result in {result.id: result for result in (*results, *published_results())}.values():
        try:
            runs.append(read_run(result, shared))
        except (TypeError, ValueError, RecursionError) as error:
            skipped.append(f"{result.id[:200]}: {error}")
    training, inference = training_points(runs), inference_points(runs)
    add_projections(training)
    sizes = {point.row["gpus"] for point in training}
    sizes |= {size[0] for point in training for size in point.row.get("larger", ())}
    hardware = {run.row["hardware"] for run in runs}
    prices = price_list(budget.prices, warn, hardware)
    hardware |= {price.hardware for price in prices}
    return {
        "version": __version__,
        "built": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "store": None if store.root == Path("results").absolute() else str(store.root),
        "skipped": skipped,
        "runs": [run.row for run in runs],
        "shared": shared.sections,
        "series": _series(runs, store),
        "seriesLimits": {"runs": series.RUNS_WITH_SERIES, "points": series.MAX_POINTS, "ranks": series.MAX_RANKS},
        "training": [point.row for point in training],
        "inference": [point.row for point in inference],
        "prices": [dataclasses.asdict(price) for price in prices],
        "budget": dataclasses.asdict(budget) | {"tokens": budget.tokens or DEFAULT_TOKENS, "prices": None},
        "goodput": [[gpus, _goodput(budget, gpus)] for gpus in sorted(sizes)],
        "limits": {"ttft": InferSpec.ttft_limit_ms, "tpot": InferSpec.tpot_limit_ms},
        "useCases": [{"name": name, "title": title, **_lengths(name)} for name, title in _USE_CASES.items()],
        "precisions": list(PRECISIONS.items()),
        "hardware": [[name, hardware_title(name)] for name in sorted(hardware)],
        "versions": sorted({run.row["version"] for run in runs}, key=natural),
        "known": {group: list(catalog.options(group)) for group in ("model", "hardware", "precision", "recipe")},
        "recipes": [[row["id"], row["recipe"]] for row in training_rows() if row["recipe"]],
        "metrics": [[key, *metric] for key, metric in glossary.METRICS.items()],
        "flags": [[flag.value, flag.advice] for flag in Flag],
    }


def _lengths(use_case: str) -> dict[str, int]:
    return yaml.safe_load((CONF_DIR / "usecase" / f"{use_case}.yaml").read_text(encoding="utf-8"))["infer"]


def _goodput(budget: BudgetSpec, gpus: int) -> float:
    return goodput_at(gpus, budget.gpu_hours_between_failures, budget.save_cost_s, budget.recovery_cost_s)


def _series(runs: Sequence[Run], store: Store) -> list[list[Any]]:
    own = [run for run in runs if run.result.basis != "published"][-series.RUNS_WITH_SERIES :]
    return [[run.row["id"], series.series_of(run.result, _folder(store, run.result.id))] for run in own]


def _folder(store: Store, run_id: str) -> Path | None:
    """An id comes from a file, and may not lead out of the store."""
    plain = run_id.isprintable() and 0 < len(run_id.encode()) < 256 and "/" not in run_id and run_id != ".."
    return store.root / run_id if plain else None
