"""Refuses a model whose shape does not hold together."""

import math
from collections.abc import Iterator

from harness.architecture.family import known_families
from harness.architecture.model import ModelSpec
from harness.architecture.whole import architecture_of
from harness.config.errors import InputError, suggestion
from harness.config.fields import check_fields


def check_model(model: ModelSpec) -> None:
    check_fields(ModelSpec, vars(model), "model.")
    check_family(model.family)
    if problem := next(_problems(model), None):
        raise InputError(problem)


def check_family(name: str) -> None:
    if name not in known_families():
        raise InputError(f"model.family: unknown value {name!r}. {suggestion(str(name), known_families())}")


def _problems(model: ModelSpec) -> Iterator[str]:
    if model.position == "learned" and model.max_positions is None:
        yield "model: position=learned needs max_positions."
    if model.rope_high_freq_factor <= model.rope_low_freq_factor:
        yield "model: rope_high_freq_factor must be above rope_low_freq_factor."
    if model.uses_yarn and model.rope_theta <= 1:
        yield "model: YaRN needs rope_theta above 1."
    if model.rope_scaling == "longrope" and model.rope_scaling_factor:
        for name in ("longrope_short", "longrope_long"):
            if len(divisors := getattr(model, name)) != model.rotary_dim // 2 or not all(map(_is_positive, divisors)):
                yield f"model.{name} must list {model.rotary_dim // 2} numbers above 0, one a rotation."
    if model.weights == "pretrained" and model.source is None:
        yield "model.weights=pretrained needs model=hf and model.source."
    own = known_families()[model.family]
    for family in known_families().values():
        for setting in family.own_settings:
            if setting not in own.own_settings and getattr(model, setting) != getattr(ModelSpec, setting):
                owners = [key for key, each in known_families().items() if setting in each.own_settings]
                way_out = f" Try model={family.tiny}." if family.tiny else ""
                kinds = f"{', '.join(owners)} {'families' if owners[1:] else 'family'}"
                yield f"model.{setting} is for the {kinds}, not {model.family}.{way_out}"
    yield from own.problems(model)
    for part in architecture_of(model).parts:
        yield from part.problems()


def _is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


def check_runs_as_written(model: ModelSpec) -> None:
    """A plan or an import needs only the counts. A run would compute something else."""
    if model.ignored:
        raise InputError(
            f"model.source: {', '.join(model.ignored)} is not supported in a run. That changes no count, so "
            "`harness plan` takes it, and 'model.ignored=[]' runs the model without it, as a proxy."
        )
