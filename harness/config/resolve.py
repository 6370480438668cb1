"""Fills in what composition left null. It runs after every override, so nothing derived goes stale."""

import dataclasses
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from harness.config.budget import with_counts
from harness.config.catalog import Catalog, Values
from harness.config.errors import InputError
from harness.config.finetune import LORA_LR, with_finetuning
from harness.config.goodput import with_whole_paths
from harness.config.hf_config import read_model
from harness.config.hf_quantization import checkpoint_format, precision_advice
from harness.config.hub import ModelFiles
from harness.config.inference import with_serving_ranks, with_traffic
from harness.config.profile import named_ranks
from harness.config.smoke import shrink, without_target
from harness.config.spec import ModelSpec, ParallelSpec, Spec, from_dict
from harness.config.support import CPU_SCALINGS, check_installed
from harness.config.target import resolve_target
from harness.config.validate import check_values, validate
from harness.config.validate_megatron import check_typed_settings_apply

MIN_DEFAULT_GLOBAL_BATCH = 8  # the same on 1, 2, 4 and 8 ranks, so their losses can be compared
CPU_SEQ_LEN = 128
_NOT_SHAPE = {"name", "source", "revision", "weights", "proxy", "bench_seq_len", "bench_micro_batch", "bench_lr"}


def resolve(values: Values, catalog: Catalog, here: bool, typed: Collection[str] = ()) -> Spec:
    """`typed` holds the keys that the command line set."""
    values = values | {"env": {name: _env_text(value) for name, value in _stated(values["env"]).items()}}
    values["megatron"] = _stated(values["megatron"])
    on_megatron = values["backend"]["name"] == "megatron"
    serves = values["workload"]["name"] == "inference"
    layout = ParallelSpec(fsdp=not on_megatron and not serves)
    values["parallel"] = dataclasses.asdict(layout) | _stated(values["parallel"])
    values["train"] = values["train"] | {"recompute": _recompute(values["train"]["recompute"])}
    values["budget"] = with_counts(values["budget"], serves)
    check_values(values)
    if serves:
        values = with_serving_ranks(values, typed, here)
    values["hardware"] = _named(values, "hardware", catalog)
    asked = {"recipe_gpus": None} | values
    if values["smoke"]:
        values = without_target(values, catalog, typed)
    elif values["smoke_changes"]:
        raise InputError("this config was shrunk by smoke=true. For the full size, run its recipe again.")
    elif asked["recipe_gpus"] and "train.global_batch" not in typed:
        values["train"] |= {"global_batch": _resized_batch(values, asked["recipe_gpus"])}
    values |= resolve_target(values, catalog, here)
    on_gpu = values["device"] == "cuda"
    values["model"] = _model(values, catalog, default="llama32_1b" if on_gpu else "tiny")
    values["precision"] = _precision(values, catalog, default="bf16" if on_gpu else "fp32")
    if not on_gpu and not on_megatron and values["precision"]["emulate"] is None:
        values["precision"] |= {"emulate": values["precision"]["scaling"] not in (None, "none", *CPU_SCALINGS)}
    check_values(values)
    model = from_dict(ModelSpec, values["model"])
    if serves:
        values["train"] = {"compile": on_gpu} | _stated(values["train"])
        values["parallel"] |= {"tp": values["gpus"]}
    else:
        values["train"] = _train(values, model)
    values["data"] = _data(values["data"], model, values["infer"]["dataset"])
    values["checkpoint"] = with_whole_paths(values["checkpoint"])
    values["profile"] = values["profile"] | {"ranks": named_ranks(values["profile"]["ranks"] or (), values["gpus"])}
    spec = from_dict(Spec, values)
    if serves:
        spec = with_traffic(spec, values["infer"])
    elif on_megatron:
        check_typed_settings_apply(spec, typed)
    if spec.smoke:
        spec = shrink(spec, asked, catalog, typed, here)
    if spec.fine_tunes:
        spec = with_finetuning(spec, typed)
    validate(spec)
    _refuse_idle_fusions(spec, typed)
    if here:
        check_installed(spec)
    return spec


def _stated(section: Values) -> Values:
    return {key: value for key, value in section.items() if value is not None}


def _as_stored(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _resized_batch(values: Values, recipe_gpus: int) -> int | None:
    """The global batch that keeps the recipe's batch per GPU."""
    batch, gpus = values["train"]["global_batch"], values["gpus"]
    if batch is None or gpus is None:
        return batch
    if batch * gpus % recipe_gpus:
        raise InputError(
            f"gpus={gpus} with the recipe's {batch} sequences for {recipe_gpus} GPUs gives a batch of "
            f"{batch * gpus / recipe_gpus:g}. Try a multiple of {recipe_gpus // math.gcd(batch, recipe_gpus)} GPUs, "
            "or set train.global_batch."
        )
    return batch * gpus // recipe_gpus


def _env_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _recompute(value: str | None) -> str | None:
    return {"True": "full", "False": "none"}.get(value or "", value)


def _named(values: Values, group: str, catalog: Catalog) -> Values:
    """The section, named after its own file where it would otherwise inherit the name of the file it extends."""
    section, choice = values[group], values["chosen"].get(group)
    if choice and choice not in (section["name"], "auto") and section["name"] in (None, *catalog.options(group)):
        return section | {"name": catalog.option(group, choice)["name"]}
    return section


def _precision(values: Values, catalog: Catalog, default: str) -> Values:
    precision = _named(values, "precision", catalog)
    if precision["name"]:
        return precision
    source, revision = values["model"].get("source"), values["model"].get("revision")
    if source and (quantized := checkpoint_format(ModelFiles("model.source", source, revision))):
        raise InputError(
            f"model.source: the checkpoint in {source} is {quantized} by its quantization_config, "
            f"and the default precision is {default}. Add {precision_advice(quantized)}."
        )
    return catalog.option("precision", default) | _stated(precision)


def _model(values: Values, catalog: Catalog, default: str) -> Values:
    asked = _stated(_named(values, "model", catalog))
    choice = values["chosen"].get("model") or asked.get("name") or ("hf" if "source" in asked else default)
    if "source" in asked:
        if choice != "hf" and choice in catalog.options("model") and not catalog.option("model", choice)["source"]:
            raise InputError(f"model.source does not go with model={choice}. Write model=hf.")
        original = read_model(asked["source"], asked.get("revision"), asked.get("weights"))
        asked |= {"source": original["source"], "revision": original["revision"]}
    elif choice == "hf":
        raise InputError("model=hf needs model.source, a folder or a Hugging Face id.")
    elif values["chosen"].get("model") or "name" not in asked:
        original = _stated(catalog.option("model", choice))
    else:
        original = asked  # a stored config states the whole model
    model = original | asked
    fields = dataclasses.fields(ModelSpec)
    if absent := [f.name for f in fields if f.default is dataclasses.MISSING and f.name not in model]:
        raise InputError(f"model={choice} does not set {', '.join(absent)}.")
    shape = [field for field in fields if field.name not in _NOT_SHAPE]
    changed = any(
        _as_stored(model.get(f.name, f.default)) != _as_stored(original.get(f.name, f.default)) for f in shape
    )
    return model | {"proxy": bool(model.get("proxy")) or changed}


def _train(values: Values, model: ModelSpec) -> Values:
    train, parallel, on_gpu = values["train"], values["parallel"], values["device"] == "cuda"
    ranks = max(values["gpus"] // (parallel["tp"] * parallel["pp"] * parallel["cp"]), 1)
    steps = train["steps"] or (30 if on_gpu else 20)
    batch = train["global_batch"]
    micro_batch = train["micro_batch"] or math.gcd(
        model.bench_micro_batch, max((batch or MIN_DEFAULT_GLOBAL_BATCH) // (ranks * parallel["pp"]), 1)
    )
    one_pass = micro_batch * ranks * parallel["pp"]  # enough micro-batches to fill the pipeline
    defaults = {
        "steps": steps,
        "warmup": min(10 if on_gpu else 3, steps // 2),
        "seq_len": model.bench_seq_len if on_gpu else min(model.bench_seq_len, CPU_SEQ_LEN),
        "micro_batch": micro_batch,
        "global_batch": math.ceil(MIN_DEFAULT_GLOBAL_BATCH / one_pass) * one_pass,
        "compile": on_gpu and values["backend"]["name"] != "megatron",
        "lr": max(model.bench_lr, LORA_LR) if values["finetune"]["method"] == "lora" else model.bench_lr,
    }
    return defaults | _stated(train)


def _refuse_idle_fusions(spec: Spec, typed: Collection[str]) -> None:
    alone = "gpus=1 and backend=torch or te"
    fusions = {
        "fused_wgrad": (spec.fuses_wgrad, alone),
        "quantize_once": (spec.quantizes_once, f"a quantized precision, several micro-batches a step, {alone}"),
    }
    if spec.uses_lora:
        fusions = {
            "fused_wgrad": (False, "weights that train, and LoRA freezes them"),
            "quantize_once": (spec.quantizes_frozen_once, "a quantized precision, and backend=torch or no FSDP"),
        }
    for name, (acts, needs) in fusions.items():
        if f"train.{name}" in typed and getattr(spec.train, name) and not acts:
            raise InputError(f"train.{name}=true would do nothing: it needs {needs}.")


def _data(data: Values, model: ModelSpec, dataset: str | None) -> Values:
    if data["path"] is None and dataset is None:
        if data["tokenizer"] is not None:
            raise InputError("data.tokenizer needs data.path; synthetic data uses no tokenizer.")
        return data
    tokenizer = data["tokenizer"] or model.source
    if tokenizer is None:
        needing = "infer.dataset" if dataset else "data.path"
        raise InputError(f"{needing} needs data.tokenizer: a tokenizer.json, its folder or a Hugging Face id.")
    if (local := Path(tokenizer).expanduser()).exists():
        tokenizer = str(local.absolute())
    return data | {"path": data["path"] and str(Path(data["path"]).expanduser().absolute()), "tokenizer": tokenizer}
