"""Fits conf/throughput.json to the newest published rows, and prints the errors that docs/planning.md states."""

import argparse
import functools
import json
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from harness.config.catalog import Catalog
from harness.config.pipeline import uneven_layout
from harness.config.published import training_rows
from harness.config.spec import ModelSpec, Spec, from_dict
from harness.estimate.fit import Sample, error, fit, held_out_errors
from harness.estimate.throughput import FITTED_FILE, KINDS, generation_of, kind_of
from harness.estimate.work import count_work

Row = Mapping[str, str]

# Round guesses at well-tuned kernels, towards which the fit is drawn.
PRIOR = {
    "bf16": 0.75, "fp8": 0.7, "fp8_blocks": 0.65, "fp4": 0.5, "attention": 0.45, "memory": 0.8, "link": 0.7,
    "network": 0.7, "experts": 0.6, "kernels_per_ms": 50.0,
}  # fmt: skip
_ONE_GRAPH_SINCE = (26, 6)
_DROPS_TOKENS = "25.09"  # the release whose MoE figures were measured with token dropping


def fitted_rows() -> list[Row]:
    """The newest row of each model, system and precision, and of a MoE both with and without one graph for its step.

    Megatron-Bridge has no dense row in bf16, so those come from NeMo, which also runs Megatron-Core.
    """
    newest: dict[tuple[Any, ...], Row] = {}
    for row in sorted(filter(_usable, training_rows()), key=_age):
        if row["framework"] == "Megatron-Bridge" or (row["framework"], row["precision"]) == ("NeMo", "bf16"):
            newest[row["model"], row["hardware"], row["precision"], _one_graph(row)] = row
    return [newest[key] for key in sorted(newest)]


def checking_rows() -> dict[str, list[Row]]:
    """Rows that are never fitted, to see how far the model carries."""
    rows, fitted = list(filter(_usable, training_rows())), fitted_rows()
    releases = {(row["model"], row["hardware"], row["version"]) for row in fitted if row["framework"] == "NeMo"}
    larger = [row for row in rows if (row["model"], row["hardware"], row["version"]) in releases and row not in fitted]
    return {
        "NeMo in bf16 on more GPUs": [row for row in larger if row["precision"] == "bf16"],
        "NeMo in FP8, read as delayed scaling": [row for row in larger if row["precision"] == "fp8"],
    }


def torch_rows() -> list[Row]:
    return [row for row in filter(_usable, training_rows()) if row["framework"] == "torchtitan"]


def _usable(row: Row) -> bool:
    """Dropping tokens is other work than ours, and a row needs a layout and a GPU whose peaks are known."""
    stated = all(row[name] for name in ("gbs", "mbs", "seq", "tp", "pp", "tokens_per_s_per_gpu"))
    drops_tokens = row["version"] == _DROPS_TOKENS and int(row["ep"] or 1) > 1
    return stated and not drops_tokens and row["hardware"] in _hardware()


def _release(row: Row) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", row["version"])))


def _age(row: Row) -> tuple[Any, ...]:
    return row["framework"] == "Megatron-Bridge", _release(row), -int(row["gpus"])


def _one_graph(row: Row) -> bool:
    return int(row["ep"] or 1) > 1 and row["hardware"] in ("gb200", "gb300") and _release(row) >= _ONE_GRAPH_SINCE


def _settings(row: Row) -> dict[str, Any]:
    """A table gives sizes alone. The rest is as in the nearest recipe."""
    settings: dict[str, Any] = {"grad_reduce_in_fp32": False, "cross_entropy_loss_fusion": True}
    settings |= dict.fromkeys(("fp8_param_gather", "fp4_param_gather", "tp_comm_overlap"), "auto")
    if int(row["ep"] or 1) == 1:
        graphed = row["model"] == "llama31_8b" and row["hardware"] != "h100"
        return settings | ({"cuda_graph_impl": "full_iteration"} if graphed else {})
    if (row["model"], row["hardware"]) == ("qwen3_235b_a22b", "h100"):
        return settings | {"overlap_moe_expert_parallel_comm": "auto", "tp_comm_overlap": False}
    settings["moe_token_dispatcher_type"] = "flex"
    if _one_graph(row):
        fused = {"cuda_graph_impl": "full_iteration", "use_transformer_engine_op_fuser": True}
        return (
            settings | fused | dict.fromkeys(("fp8_dot_product_attention", "overlap_moe_expert_parallel_comm"), "auto")
        )
    attention = ["attn"] * (row["model"] == "qwen3_235b_a22b" or row["hardware"] == "h100")
    return settings | {"cuda_graph_impl": "transformer_engine", "cuda_graph_modules": [*attention, "moe_router"]}


_catalog = functools.cache(Catalog)


@functools.cache
def _hardware() -> list[str]:
    return _catalog().options("hardware")


@functools.cache
def _option(group: str, name: str) -> dict[str, Any]:
    return _catalog().option(group, name)


def spec_of(row: Row) -> Spec:
    model, on_torch = _option("model", row["model"]), row["framework"] == "torchtitan"
    sizes = {name: int(row[name] or 1) for name in ("tp", "pp", "vp", "cp", "ep")}
    count, layers = sizes["pp"] * sizes["vp"], model["layers"]
    split = "even" if layers % count == 0 else "ends"
    if split == "ends" and (layers + 2) % count:
        split = uneven_layout(from_dict(ModelSpec, model), count)
    train = {"seq_len": int(row["seq"]), "micro_batch": int(row["mbs"]), "global_batch": int(row["gbs"])}
    values = {
        "workload": {"name": "pretrain"},
        "backend": {"name": "torch" if on_torch else "megatron"},
        "model": model,
        "precision": _option("precision", "fp8ds" if row["precision"] == "fp8" else row["precision"]),
        "hardware": _option("hardware", row["hardware"]),
        "device": "cuda",
        "gpus": int(row["gpus"]),
        "parallel": sizes | {"fsdp": int(row["fsdp"] or 0) > 0, "split": split},
        "train": train | ({"compile": True, "recompute": "selective"} if on_torch else {}),  # as its other 8B rows
        "megatron": {} if on_torch else _settings(row),
    }
    return from_dict(Spec, values)


def sample_of(row: Row) -> Sample:
    spec = spec_of(row)
    step_s = spec.tokens_per_step / spec.gpus / float(row["tokens_per_s_per_gpu"])
    return Sample(count_work(spec), step_s, generation_of(spec.hardware), f"{row['model']} on {row['hardware']}")


def seen_in(rows: Sequence[Row]) -> dict[str, Any]:
    names = {column: sorted({row[column] for row in rows}) for column in ("hardware", "precision")}
    return names | {"largest": {name: max(int(row[name] or 1) for row in rows) for name in ("tp", "cp", "ep")}}


def summary(errors: Sequence[float]) -> dict[str, float]:
    sizes = [abs(value) for value in errors]
    return {"rows": len(sizes), "median": round(statistics.median(sizes), 3), "worst": round(max(sizes), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace the shipped constants")
    write, rows = parser.parse_args().write, fitted_rows()
    samples = [sample_of(row) for row in rows]
    groups = sorted({sample.group for sample in samples})
    constants = {
        group: {name: round(value, 4) for name, value in found.items()}
        for group, found in fit(samples, PRIOR, groups).items()
    }

    def errors(some: Sequence[Sample]) -> list[float]:
        return [error(sample, constants[sample.group]) for sample in some]

    def left_out_by(column: str) -> list[float]:
        return held_out_errors([s._replace(fold=row[column]) for s, row in zip(samples, rows, strict=True)], PRIOR)

    held_out = held_out_errors(samples, PRIOR)
    for row, seen, unseen in zip(rows, errors(samples), held_out, strict=True):
        name = " ".join(row[column] for column in ("model", "hardware", "precision", "framework", "version"))
        print(f"{name:<58} fitted {seen:+6.1%}  held out {unseen:+6.1%}")
    by_model, by_system = left_out_by("model"), left_out_by("hardware")
    band = max(abs(1 / (1 + value) - 1) for value in held_out)
    document = {
        "made_by": "scripts/fit_throughput.py --write",
        "constants": constants,
        "torch_speed": round(1 / (1 + statistics.fmean(errors([sample_of(row) for row in torch_rows()]))), 2),
        "band": round(band, 2),
        "seen": {kind: seen_in([row for row in rows if kind_of(spec_of(row).model) == kind]) for kind in KINDS},
        "most_gpus": max(int(row["gpus"]) for row in rows),
        "errors": {
            "in sample": summary(errors(samples)),
            "a model and system pair left out": summary(held_out),
            "a model left out": summary(by_model),
            "a system left out": summary(by_system),
            **{name: summary(errors([sample_of(row) for row in some])) for name, some in checking_rows().items()},
        },
    }
    print(json.dumps(document))
    if write:
        FITTED_FILE.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    main()
