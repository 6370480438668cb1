"""Where a run's settings and libraries are not those of its reference."""

import re
from collections.abc import Iterator
from typing import Any

from harness.config.published import image_rows
from harness.diagnosis.case import Case
from harness.diagnosis.cause import Cause
from harness.metrics.readings import Missing
from harness.results.matching import section_of
from harness.results.published import speed_settings
from harness.results.verdict import Verdict, unlike_examples

_NOT_SPEED = ("train.steps", "train.warmup", "data.path", "gpus")
_LIBRARIES = ("torch", "megatron-core", "transformer-engine", "cuda", "cudnn")
_MAX_NAMED = 8
_LEAST_COST = 0.01


def reference_causes(case: Case) -> Iterator[Cause]:
    """A run that reaches its reference has none, however it differs."""
    if case.judgement.verdict == Verdict.PASS:
        return
    if differences := list(_settings(case)):
        more = len(differences) - _MAX_NAMED
        seen = "; ".join(differences[:_MAX_NAMED]) + f"; and {more} more" * (more > 0)
        remedy = f"Run recipe={case.recipe.recipe} as it is" if case.recipe else "Run the reference's layout and batch"
        share = _projected_loss(case)
        yield Cause("settings", seen, f"{remedy}, then change one at a time.", share, "projected" if share else None)
    if libraries := list(_libraries(case)):
        yield Cause("libraries", "; ".join(libraries), f"Run in the NeMo {case.published['version']} image.")


def _settings(case: Case) -> Iterator[str]:
    spec, recipe, reference = case.spec, case.recipe, case.judgement.reference
    if not (spec and recipe):
        yield from (said for said in (reference.departures if reference else ()) if " here, " in said)
        return
    if (examples := unlike_examples(case.result)) and " here, " in examples:
        yield examples
    ours, theirs = speed_settings(spec), speed_settings(recipe)
    # A recipe on more or fewer GPUs is the same job while the batch of each GPU stays.
    resized = spec.train.global_batch * recipe.gpus == recipe.train.global_batch * spec.gpus
    same_backend = spec.backend == recipe.backend
    for key in ours | theirs if same_backend else ["backend"]:
        if key not in _NOT_SPEED and not (resized and key == "train.global_batch") and ours.get(key) != theirs.get(key):
            yield f"{key}: {_text(ours.get(key))} here, {_text(theirs.get(key))} there"


def _text(value: Any) -> str:
    return "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)[:60]


def _projected_loss(case: Case) -> float | None:
    """The planner knows the layout, the batch and the overlaps, but not every setting."""
    spec, recipe = case.spec, case.recipe
    if not (spec and recipe) or (spec.model, spec.hardware.name) != (recipe.model, recipe.hardware.name):
        return None
    if isinstance(ours := case.plan, Missing) or isinstance(theirs := case.recipe_plan, Missing):
        return None
    share = 1 - ours.tokens_per_s_per_gpu / theirs.tokens_per_s_per_gpu
    return share if share >= _LEAST_COST else None


def _release(version: object) -> tuple[int, ...]:
    """Major and minor. torch gives cuDNN 9.21.1 as 92101."""
    if isinstance(version, int):
        return divmod(version // 100, 100) if version >= 90000 else divmod(version // 100, 10)
    return tuple(map(int, re.findall(r"\d{1,6}", str(version or ""))[:2]))


def _libraries(case: Case) -> Iterator[str]:
    """Where the image's list is not published, its libraries are at least as new as those of the image before."""
    if case.published.get("framework") != "Megatron-Bridge":
        return
    wanted = _release(case.published.get("version"))
    if not (images := [row for row in image_rows() if _release(row["release"]) <= wanted]):
        return
    image, system = images[-1], case.result.system
    listed = _release(image["release"]) == wanted
    for name in _LIBRARIES:
        ours, theirs = _release(section_of(system, "libraries").get(name) or system.get(name)), _release(image[name])
        if ours and (ours < theirs or (listed and ours != theirs)):
            yield f"{name}: {'.'.join(map(str, ours))} here, {image[name]}{'' if listed else ' or later'} there"
