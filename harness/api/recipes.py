"""Lists the recipes, each with its published reference and how long it is expected to run."""

from collections.abc import Sequence
from typing import Any

from harness.api.calls import Log
from harness.config.catalog import Catalog
from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.estimate.duration import expected_minutes
from harness.explorer.shipped import recipes as shipped_recipes
from harness.results.flags import Flag
from harness.results.matching import published_match, why_unlike_published
from harness.results.query import is_filter, select, why_none_match
from harness.results.record import Result
from harness.results.verdict import BY_RATE, why_other_work

_SETTINGS = ("recipe", "workload", "model", "hardware", "gpus", "precision", "backend", "finetune.method")


def recipe_documents(words: Sequence[str], config_dir: str | None, log: Log) -> list[dict[str, Any]]:
    """A word that is no filter must be part of the name."""
    filters = [word if is_filter(word) else f"recipe=*{word}*" for word in words]
    listed = [_as_result(spec) for spec in _specs(config_dir, log)]
    if not (chosen := select(listed, filters)):
        log(f"no matching recipes{why_none_match(listed, filters)}")
    return [{key: recipe.setting(key) for key in _SETTINGS} | recipe.metrics for recipe in chosen]


def _specs(config_dir: str | None, log: Log) -> list[Spec]:
    """A user's file may change any shipped recipe, so with a folder of them Hydra composes each."""
    if config_dir is None:
        return list(shipped_recipes().values())
    specs = []
    for name in Catalog(config_dir).options("recipe"):
        try:
            specs.append(compose_spec([f"recipe={name}"], config_dir=config_dir))
        except InputError as error:
            log(f"skipped {name}: {error}")
    return specs


def _as_result(spec: Spec) -> Result:
    """In the form that filters read."""
    recipe = Result(
        id=str(spec.recipe), workload=spec.workload.name, started_at="", basis="projected", config=spec.to_dict()
    )
    recipe.flags = [Flag.PROXY.value] * spec.model.proxy
    comparable = recipe.workload in BY_RATE and not why_other_work(recipe)
    match = published_match(recipe.config) if comparable else None
    recipe.record(
        {
            "expected_minutes": expected_minutes(spec),
            "reference": match and match.tokens_per_s_per_gpu,
            "reference_name": match and match.title,
            "reference_layout": match and match.layout,
            "source": match and match.row["source"],
            "unlike_reference": why_unlike_published(recipe.config) if comparable and not match else None,
        }
    )
    return recipe
