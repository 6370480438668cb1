"""The job behind a published row. A table gives sizes alone, so the rest is as in the nearest recipe that has a row."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

from harness.config.catalog import Catalog
from harness.config.compose import compose_spec
from harness.config.pipeline import uneven_layout
from harness.config.published import UNSPECIFIED_FP8, Row, finetuning_rows, model_changes, training_rows
from harness.config.spec import ModelSpec, ParallelSpec, Spec, from_dict

_SIZES = ("tp", "pp", "vp", "cp", "ep")
_FUSER = "use_transformer_engine_op_fuser"
_WITH_THE_FUSER = (_FUSER, "fp8_dot_product_attention", "fp8_output_proj", "overlap_moe_expert_parallel_comm")
_LAYER_GRAPHS = {"cuda_graph_impl": "transformer_engine", "cuda_graph_modules": ["attn", "moe_router"]}
# The releases in which Megatron-Bridge's recipes took up the fused grouped MLP: with one CUDA graph, and without.
_ONE_GRAPH_SINCE, _FUSER_SINCE = (26, 6), (26, 8)

catalog = functools.cache(Catalog)


def release(row: Row) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", row["version"])))


def fuses_experts(row: Row) -> bool:
    return _FUSER in _settings(row)


def spec_of(row: Row) -> Spec:
    precision = "fp8ds" if row["precision"] == UNSPECIFIED_FP8 else row["precision"]
    model, sizes = _option("model", row["model"]) | model_changes(row), {name: int(row[name] or 1) for name in _SIZES}
    train: dict[str, Any] = {
        "seq_len": int(row["seq"]),
        "micro_batch": int(row["mbs"]),
        "global_batch": int(row["gbs"]),
    }
    values = {
        "workload": {"name": "pretrain"},
        "backend": {"name": "torch"},
        "model": model,
        "precision": _option("precision", precision),
        "hardware": _option("hardware", row["hardware"]),
        "device": "cuda",
        "gpus": int(row["gpus"]),
        "parallel": sizes | {"fsdp": _shards(row)},
        "train": train | {"compile": True, "recompute": "selective"},  # as in torchtitan's other 8B rows
    }
    job = from_dict(Spec, values)
    if row["framework"] == "torchtitan":
        return job
    recipe = _recipe(row)
    alike = (recipe.model.name, recipe.hardware.name) == (row["model"], row["hardware"])
    return dataclasses.replace(
        job,
        backend=recipe.backend,
        precision=recipe.precision if recipe.precision.name == precision else job.precision,
        parallel=dataclasses.replace(job.parallel, split=_split(job.model, job.parallel, recipe)),
        train=dataclasses.replace(recipe.train, **train, recompute=recipe.train.recompute if alike else "none"),
        megatron=_settings(row),
    )


def finetuning_spec_of(row: Row) -> Spec:
    """The tables give no lengths of examples, so those are the recipe's, or AutoModel's whole packs."""
    precision = "fp8ds" if row["precision"] == UNSPECIFIED_FP8 else row["precision"]
    words = [f"model={row['model']}", f"hardware={row['hardware']}", f"precision={precision}", f"gpus={row['gpus']}"]
    words += [f"train.seq_len={row['seq']}", f"train.global_batch={row['gbs']}", f"train.micro_batch={row['mbs'] or 1}"]
    if row["framework"] == "NeMo AutoModel":
        words += ["workload=finetune", "finetune.method=lora", "finetune.targets=[all]"]
        return compose_spec([*words, f"finetune.example_len={row['example_len']}", "finetune.example_spread=0"])
    columns, tied = ("method", "model", "hardware", "precision"), (each for each in finetuning_rows() if each["recipe"])
    nearest = max(tied, key=lambda each: [each[name] == row[name] for name in columns])
    sizes = (f"parallel.{name}={row[name] or 1}" for name in _SIZES)
    return compose_spec([f"recipe={row['recipe'] or nearest['recipe']}", *words, *sizes])


def _split(model: ModelSpec, parallel: ParallelSpec, recipe: Spec) -> str:
    count = parallel.pp * parallel.vp
    if model == recipe.model and count == recipe.parallel.pp * recipe.parallel.vp:
        return recipe.parallel.split
    if model.layers % count == 0:
        return "even"
    return uneven_layout(model, count) if (model.layers + 2) % count else "ends"


def _settings(row: Row) -> Mapping[str, Any]:
    """The recipe's, less the fusions that came after the row's release."""
    settings = _recipe(row).megatron
    one_graph = settings.get("cuda_graph_impl") == "full_iteration"
    if not settings.get(_FUSER) or release(row) >= (_ONE_GRAPH_SINCE if one_graph else _FUSER_SINCE):
        return settings
    kept = {name: value for name, value in settings.items() if name not in _WITH_THE_FUSER}
    return kept | (_LAYER_GRAPHS if one_graph else {})


def _recipe(row: Row) -> Spec:
    def traits(each: Row) -> tuple[Any, ...]:
        """Those that bear most on a recipe's settings come first."""
        sizes = (int(each[name] or 1) for name in _SIZES)
        return each["model"], int(each["ep"] or 1) > 1, each["hardware"], _shards(each), each["precision"], *sizes

    own, tied = traits(row), (each for each in training_rows() if each["recipe"])
    nearest = max(tied, key=lambda each: [ours == theirs for ours, theirs in zip(own, traits(each), strict=True)])
    return _composed(row["recipe"] or nearest["recipe"])


def _shards(row: Row) -> bool:
    return int(row["fsdp"] or 0) > 0


@functools.cache
def _composed(recipe: str) -> Spec:
    return compose_spec([f"recipe={recipe}"])


@functools.cache
def _option(group: str, name: str) -> dict[str, Any]:
    return catalog().option(group, name)
