"""The published figures as Results, so that they list, compare and plot like runs."""

import dataclasses
import functools
from typing import Any

from harness.config.catalog import Catalog
from harness.config.errors import InputError, suggestion
from harness.config.published import (
    UNSPECIFIED_FP8,
    Row,
    finetuning_rows,
    inference_rows,
    model_changes,
    states_micro_batch,
    training_rows,
)
from harness.config.spec import HardwareSpec, ModelSpec, from_dict
from harness.estimate.flops import FLOP_CONVENTION, flops_per_token
from harness.metrics.readings import Missing, Readings
from harness.metrics.throughput import utilisation
from harness.results.finetuning import FINETUNE, PARTS_OF_PACKS
from harness.results.flags import Flag
from harness.results.record import Result

_NOT_PUBLISHED = Missing("the source does not give it")
_OF_A_RUN = ("peak_memory_bytes", "power_w", "energy_j", "losses")
_THEIR_CONVENTIONS = {
    "causal": "the weights, and causal attention over the whole pack",
    "no_attention": "the weights, and no attention",
    "two_thirds_no_attention": "2/3 of the weights, and no attention",
    "two_thirds_unmasked_per_example": "2/3 of the weights on real tokens, and unmasked attention in each example",
    "two_thirds_causal": "2/3 of the weights and of causal attention",
}
_FORMATS = {"bf16": "bf16", "fp8": "fp8", "nvfp4": "fp4"}


def published_results() -> list[Result]:
    catalog = Catalog()
    known = catalog.options("hardware")
    model = functools.cache(lambda name: from_dict(ModelSpec, catalog.option("model", name)))
    hardware = functools.cache(
        lambda name: from_dict(HardwareSpec, catalog.option("hardware", name) if name in known else {"name": name})
    )
    trained = [_training(row, model(row["model"]), hardware(row["hardware"])) for row in training_rows()]
    return trained + [_inference(row) for row in inference_rows()] + [_finetuning(row) for row in finetuning_rows()]


def find_published(reference: str) -> Result:
    """By id, or by a start of one that is unique."""
    results = {result.id: result for result in published_results()}
    matches = [reference] if reference in results else [name for name in results if name.startswith(reference)]
    if len(matches) > 1:
        raise InputError(f"{reference!r} matches {len(matches)} published rows. See `harness list --published`.")
    if not matches:
        raise InputError(f"no published row {reference!r}. {suggestion(reference, results)}")
    return results[matches[0]]


def _begin(row: Row, workload: str, sections: dict[str, Any]) -> Result:
    named = {group: {"name": row[group]} for group in ("model", "precision", "hardware") if row[group]}
    result = Result(
        id=row["id"],
        workload=workload,
        started_at="",
        basis="published",
        config={"workload": {"name": workload}, **named, "gpus": int(row["gpus"]), **sections},
        method={"source": row["source"], "notes": row["notes"] or None},
        system={"framework": row["framework"], "framework_version": row["version"] or None},
    )
    if row["precision"] in (UNSPECIFIED_FP8, ""):
        result.flag(
            [(Flag.PRECISION_UNSPECIFIED, f"the source says {row['precision'].upper() or 'nothing'} and no more")]
        )
    return result


def _sizes(row: Row) -> dict[str, Any]:
    train = {"seq_len": int(row["seq"]), "global_batch": int(row["gbs"])}
    train |= {"micro_batch": int(row["mbs"])} if states_micro_batch(row) else {}
    parallel: dict[str, Any] = {name: int(row[name]) for name in ("tp", "pp", "vp", "cp", "ep") if row[name]}
    parallel |= {"fsdp": int(row["fsdp"]) > 1} if row["fsdp"] else {}
    return {"train": train, "parallel": parallel}


def _rates(row: Row) -> Readings:
    rate, gpus = float(row["tokens_per_s_per_gpu"]), int(row["gpus"])
    step_time_s = int(row["seq"]) * int(row["gbs"]) / (rate * gpus)
    return {"tokens_per_s": rate * gpus, "tokens_per_s_per_gpu": rate, "step_time_s": step_time_s}


def _training(row: Row, model: ModelSpec, hardware: HardwareSpec) -> Result:
    result = _begin(row, "pretrain", _sizes(row))
    result.config["model"] |= model_changes(row)  # so that a comparison sees other work
    model = dataclasses.replace(model, **model_changes(row))
    rate, flops = float(row["tokens_per_s_per_gpu"]), flops_per_token(model, int(row["seq"]))
    number_format = next((kind for start, kind in _FORMATS.items() if row["precision"].startswith(start)), None)
    tflops = rate * flops / 1e12
    metrics = _rates(row) | {
        "flops_per_token": flops,
        "model_tflops_per_gpu": tflops,
        "mfu": utilisation(tflops, hardware, number_format or row["precision"] or "stated format's"),
        "mfu_bf16": utilisation(tflops, hardware, "bf16"),
    }
    result.record(metrics | dict.fromkeys(_OF_A_RUN, _NOT_PUBLISHED))
    result.method |= {
        "flop_convention": FLOP_CONVENTION,
        "mfu_format": number_format,
        "mfu_peak_tflops": hardware.peak_tflops(number_format or ""),
        "mfu_bf16_peak_tflops": hardware.bf16_tflops,
    }
    if row["kind"] != "table":
        result.flag([(Flag.FEW_STEPS, "the figure is one line of a sample log")])
    return result


def _finetuning(row: Row) -> Result:
    """Our count of FLOPs needs the examples' lengths and the adapters, and no source has both as we do."""
    stated: dict[str, Any] = {"method": row["method"]} | {key: int(row[key]) for key in ("rank", "alpha") if row[key]}
    stated |= {"targets": row["targets"].split()} if row["targets"] else {}
    stated |= {"example_len": int(row["example_len"]), "example_spread": 0} if row["example_len"] else {}
    result = _begin(row, FINETUNE, _sizes(row) | {"finetune": stated})
    tflops, counted = float(row["model_tflops_per_gpu"]), _THEIR_CONVENTIONS[row["convention"]]
    why = row["other_adapters"] if row["example_len"] else "the source does not give its examples' lengths"
    uncounted: Readings = dict.fromkeys(("flops_per_token", "mfu", "mfu_bf16"), Missing(why))
    uncounted["model_tflops_per_gpu"] = Missing(f"{why}; by its own convention ({counted}) it has {tflops:,.0f}")
    result.record(_rates(row) | uncounted | dict.fromkeys((*_OF_A_RUN, *PARTS_OF_PACKS), _NOT_PUBLISHED))
    result.method["notes"] = "; ".join(filter(None, (row["other_adapters"], row["notes"]))) or None
    result.method["reported"] = {"tflops_per_gpu": tflops, "flop_convention": counted}
    return result


def _inference(row: Row) -> Result:
    lengths = {"input_len": int(row["isl"]), "output_len": int(row["osl"])}
    result, rate = _begin(row, "inference", {"infer": lengths}), float(row["output_tokens_per_s"])
    metrics: Readings = {"output_tokens_per_s": rate, "output_tokens_per_s_per_gpu": rate / int(row["gpus"])}
    metrics |= {f"{name}_mean": length for name, length in lengths.items()}
    result.record(metrics | dict.fromkeys(("ttft_ms", "tpot_ms", "e2e_ms", "power_w", "energy_j"), _NOT_PUBLISHED))
    return result
