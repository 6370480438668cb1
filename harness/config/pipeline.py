"""How `parallel.split` deals a model's layers to the pipeline's stages."""

import itertools
import re
from collections.abc import Sequence

from harness.config.errors import InputError
from harness.config.spec import ModelSpec, ParallelSpec

NAMED_SPLITS = ("even", "ends")
_MAX_LAYOUT = 100_000
_SYNTAX = "Write even, ends, or a layout such as 'Et*3|t*4|t*3L': E embedding, t layer, m MTP, L loss, | next stage."


def stages(model: ModelSpec, parallel: ParallelSpec) -> list[str]:
    """Each stage in Megatron's letters. Stage i runs on pipeline rank i mod pp."""
    count = parallel.pp * parallel.vp
    sizes = f"pp={parallel.pp}" + (f" x vp={parallel.vp} = {count}" if parallel.vp > 1 else "")
    if parallel.split not in NAMED_SPLITS:
        return _explicit(model, parallel, sizes)
    ends = 2 if parallel.split == "ends" else 0
    slots = model.layers + ends
    if slots % count:
        counted = f"{model.layers} layers" + (f" + embedding + loss = {slots}" if ends else "")
        raise InputError(f"parallel: {counted} do not divide into {sizes} stages.")
    layers = [slots // count] * count
    layers[0] -= ends // 2
    layers[-1] -= ends // 2
    return _lettered(layers, model)


def layers_of_rank(found: Sequence[str], rank: int, pp: int) -> list[int]:
    """The indexes of the layers that a pipeline rank runs, of the stages that were found."""
    ends = list(itertools.accumulate((letters.count("t") for letters in found), initial=0))
    return [index for stage in range(rank, len(found), pp) for index in range(ends[stage], ends[stage + 1])]


def uneven_layout(model: ModelSpec, count: int) -> str:
    """A layout of `count` stages that is as even as can be. The ends, which have other work, get the fewest layers."""
    layers = [model.layers // count] * count
    for stage in [*range(1, count - 1), 0][: model.layers % count]:
        layers[stage] += 1
    return re.sub(r"t{3,}", lambda run: f"t*{len(run[0])}", "|".join(_lettered(layers, model)))


def _lettered(layers: list[int], model: ModelSpec) -> list[str]:
    return f"E{'|'.join('t' * count for count in layers)}{'m' * model.mtp_layers}L".split("|")


def _explicit(model: ModelSpec, parallel: ParallelSpec, sizes: str) -> list[str]:
    def repeated(match: re.Match[str]) -> str:
        if len(match[1]) * int(match[2]) > _MAX_LAYOUT:
            raise InputError(f"parallel.split: {match[0]} repeats too often.")
        return match[1] * int(match[2])

    text = parallel.split.replace(",", "")
    for pattern in (r"\(([^)]+)\)\*(\d{1,9})", r"(.)\*(\d{1,9})"):
        text = re.sub(pattern, repeated, text) if len(text) <= _MAX_LAYOUT else text
    if not re.fullmatch(r"E[t|]*m*\|*L", text):
        raise InputError(f"parallel.split: cannot read {parallel.split[:80]!r}. {_SYNTAX}")
    found = text.split("|")
    if len(found) != parallel.pp * parallel.vp:
        raise InputError(f"parallel.split has {len(found)} stages, but {sizes} are needed.")
    if (text.count("t"), text.count("m")) != (model.layers, model.mtp_layers):
        raise InputError(
            f"parallel.split places {text.count('t')} layers and {text.count('m')} MTP layers, "
            f"but the model has {model.layers} and {model.mtp_layers}."
        )
    if any("m" in stage for stage in found[: -parallel.pp]):
        raise InputError("parallel.split must place the MTP layers in the last stage of a pipeline rank.")
    return found
