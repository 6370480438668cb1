"""Sets a run against the published figure for the same model, sequence length, system, precision and layout."""

import functools
from collections.abc import Iterator
from typing import Any

from harness.config.compose import compose_spec
from harness.config.megatron import derived_environment, megatron_settings, pauses_garbage_collection
from harness.config.published import training_rows
from harness.config.spec import Spec
from harness.results.flags import Flag
from harness.results.record import Result

PASS_SHARE = 0.95  # NVIDIA's bar for accepting a cluster
_NOT_THE_REAL_THING = {Flag.CPU, Flag.EMULATED, Flag.PROXY, Flag.SMOKE, Flag.MIXED_GPUS, Flag.ABOVE_PEAK}
_RECIPES_RELEASE = ("Megatron-Bridge", "26.08")  # whose figures are published beside the recipes' settings
_SIZES = ("gpus", "seq_len", "global_batch", "micro_batch")


def attach_published(spec: Spec, result: Result) -> None:
    """Fill in `method.published`. A plan gets the figure to reach, and a finished run also its verdict."""
    if result.status != "ok" or _NOT_THE_REAL_THING.intersection(result.flags) or not (row := _nearest_row(spec)):
        return
    target = float(row["tokens_per_s_per_gpu"])
    published: dict[str, Any] = {"tokens_per_s_per_gpu": target, "pass_share": PASS_SHARE, "gpus": int(row["gpus"])}
    published |= {name: row[name] for name in ("framework", "version", "source", "recipe")}
    if result.basis == "measured" and (rate := result.metrics.get("tokens_per_s_per_gpu")):
        published |= {"share": rate / target, "verdict": "pass" if rate / target >= PASS_SHARE else "fail"}
        published["differences"] = _differences(spec, row)
        published["departures"] = list(_departures(spec, row))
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


def _nearest_row(spec: Spec) -> dict[str, str] | None:
    parallel = spec.parallel
    if spec.model.source or parallel.etp > 1:
        return None
    same = {"hardware": spec.hardware.name, "model": spec.model.name, "precision": spec.precision.name}
    same["seq_len"] = str(spec.train.seq_len)  # another length is other work
    same |= {name: str(getattr(parallel, name)).lower() for name in ("tp", "pp", "vp", "cp", "ep", "fsdp")}
    rows = [row for row in published_rows() if same.items() <= row.items()]
    return min(rows, key=lambda row: abs(int(row["gpus"]) - spec.gpus), default=None)


def _differences(spec: Spec, row: dict[str, str]) -> dict[str, list[Any]]:
    """Setting: [published, this job's]. A table gives sizes alone, so the row's recipe stands for the rest."""
    ours = _settings(spec)
    theirs = _settings(compose_spec([f"recipe={row['recipe']}"]))
    theirs |= {name if name == "gpus" else f"train.{name}": int(row[name]) for name in _SIZES}
    keys = theirs | ours if ours["backend"] == theirs["backend"] else [k for k in ours if not k.startswith("env.")]
    return {key: [theirs.get(key), ours.get(key)] for key in keys if theirs.get(key) != ours.get(key)}


def _departures(spec: Spec, row: dict[str, str]) -> Iterator[str]:
    """Where the harness or its recipe differs from the published job, which `_differences` cannot see."""
    if (row["framework"], row["version"]) != _RECIPES_RELEASE:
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


def _settings(spec: Spec) -> dict[str, Any]:
    """What bears on speed."""
    settings = {"backend": spec.backend.name, "gpus": spec.gpus, "data.path": spec.data.path}
    for name in ("seq_len", "global_batch", "micro_batch", "steps", "warmup", "attention"):
        settings[f"train.{name}"] = getattr(spec.train, name)
    if spec.backend.name == "megatron":
        settings |= {f"megatron.{name}": value for name, value in megatron_settings(spec).items()}
    return settings | {f"env.{name}": value for name, value in (derived_environment(spec) | dict(spec.env)).items()}
