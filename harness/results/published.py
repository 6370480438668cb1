"""Sets a run against the published figure for the same model, sequence length, system and precision."""

import functools
from collections.abc import Iterator
from typing import Any

from harness.config.compose import compose_spec
from harness.config.megatron import derived_environment, megatron_settings, pauses_garbage_collection
from harness.config.published import states_micro_batch, training_rows
from harness.config.spec import Spec
from harness.results.matching import Match, published_match
from harness.results.record import Result
from harness.results.verdict import PASS_SHARE as PASS_SHARE
from harness.results.verdict import RATE, judge, unlike_examples, why_not_a_gpu_figure, why_other_work

_RECIPES_RELEASE = ("Megatron-Bridge", "26.08")  # whose figures are published beside the recipes' settings
_SIZES = {"gpus": "gpus", "train.seq_len": "seq", "train.global_batch": "gbs", "train.micro_batch": "mbs"}


def attach_published(spec: Spec, result: Result) -> None:
    """Fill in `method.published`. A plan gets the figure to reach, and a finished run also its verdict."""
    if result.status != "ok" or why_not_a_gpu_figure(result) or why_other_work(result):
        return
    if not (match := published_match(result.config)):
        return
    row = match.row
    published: dict[str, Any] = {RATE: match.tokens_per_s_per_gpu, "pass_share": PASS_SHARE, "gpus": int(row["gpus"])}
    published |= {name: row[name] or None for name in ("framework", "version", "source", "recipe")}
    published |= {"layout": match.layout} if match.layout else {}
    if result.basis == "measured" and (share := (judgement := judge(result)).share) is not None:
        published |= {"share": share, "verdict": judgement.verdict.value}
        published["differences"] = _differences(spec, match)
        published["departures"] = list(filter(None, (unlike_examples(result), *_departures(spec, row))))
    result.method["published"] = published


@functools.cache
def published_rows() -> list[dict[str, str]]:
    """The newest row for each layout and GPU count that a recipe matches, under the names of our settings."""
    return [
        row
        | {name: row[name] or "1" for name in ("tp", "pp", "vp", "cp", "ep")}
        | {"fsdp": str(int(row["fsdp"] or 0) > 1).lower()}
        | {"seq_len": row["seq"], "global_batch": row["gbs"], "micro_batch": row["mbs"]}
        for row in training_rows()
        if row["recipe"]
    ]


def _differences(spec: Spec, match: Match) -> dict[str, list[Any]]:
    """Setting: [published, this job's]. A table gives sizes alone, so the row's recipe stands for the rest."""
    ours, row = speed_settings(spec), match.row
    stated = {key: int(row[column]) for key, column in _SIZES.items() if column != "mbs" or states_micro_batch(row)}
    if match.layout or not row["recipe"]:  # most settings of a recipe follow from its layout
        return {key: [size, ours[key]] for key, size in stated.items() if size != ours[key]}
    theirs = speed_settings(compose_spec([f"recipe={row['recipe']}"])) | stated
    keys = theirs | ours if ours["backend"] == theirs["backend"] else [k for k in ours if not k.startswith("env.")]
    return {key: [theirs.get(key), ours.get(key)] for key in keys if theirs.get(key) != ours.get(key)}


def _departures(spec: Spec, row: dict[str, str]) -> Iterator[str]:
    """Where the harness or its recipe differs from the published job, which `_differences` cannot see."""
    if spec.recipe and (row["framework"], row["version"]) != _RECIPES_RELEASE:
        yield (
            f"the recipe has the settings of {' '.join(_RECIPES_RELEASE)}, and those behind this figure, "
            f"from {row['framework']} {row['version']}, may differ"
        )
    if row["recipe_departs"]:
        yield row["recipe_departs"]
    yield "the learning rate stays constant after its rise, which does not bear on speed"
    if not pauses_garbage_collection(spec):
        yield "Python's garbage collector runs during the measured steps, where Megatron-Bridge pauses it"
    settings = megatron_settings(spec) if spec.backend.name == "megatron" else {}
    if settings.get("tp_comm_overlap"):
        yield "tensor-parallel overlap has Transformer Engine's default buffers, not Megatron-Bridge's tuned ones"
    if settings.get("use_megatron_fsdp") and not settings.get("fsdp_double_buffer"):
        yield "FSDP has Megatron's default buffers, where Megatron-Bridge doubles them and sizes its transfers"


def speed_settings(spec: Spec) -> dict[str, Any]:
    """What bears on speed."""
    settings = {"backend": spec.backend.name, "gpus": spec.gpus, "data.path": spec.data.path}
    for name in ("seq_len", "global_batch", "micro_batch", "steps", "warmup", "attention"):
        settings[f"train.{name}"] = getattr(spec.train, name)
    if spec.backend.name == "megatron":
        settings |= {f"megatron.{name}": value for name, value in megatron_settings(spec).items()}
    return settings | {f"env.{name}": value for name, value in (derived_environment(spec) | dict(spec.env)).items()}
