"""Fits conf/throughput.json to the newest published rows, and prints the errors that docs/planning.md states."""

import argparse
import functools
import json
import math
import statistics
from collections.abc import Sequence
from typing import Any

from published_jobs import catalog, finetuning_spec_of, fuses_experts, release, spec_of

from harness.config.published import Row, finetuning_rows, training_rows
from harness.estimate.fit import Sample, error, fit, held_out_errors
from harness.estimate.throughput import FITTED_FILE, KINDS, Projection, kind_of, project, system_of
from harness.estimate.work import count_work

# Round guesses at well-tuned kernels, towards which the fit is drawn.
PRIOR = {
    "bf16": 0.75, "fp8": 0.7, "fp8_blocks": 0.65, "fp4": 0.5, "attention": 0.45, "memory": 0.8, "link": 0.7,
    "network": 0.7, "scan": 0.35, "experts": 0.6, "kernels_per_ms": 50.0,
}  # fmt: skip
NOISE = 0.08  # of a row's step time: more than a user's own runs have, as the rows come from several releases
BAND_HOLDS = 0.95  # of the left-out rows


def fitted_rows() -> list[Row]:
    """The newest row of each model, system and precision, and of a MoE both with and without fused experts.

    Megatron-Bridge has no dense row in bf16, so those come from NeMo, which also runs Megatron-Core.
    """
    newest: dict[tuple[Any, ...], Row] = {}
    for row in sorted(filter(_usable, training_rows()), key=_age):
        dense_bf16 = row["precision"] == "bf16" and int(row["ep"] or 1) == 1
        if row["framework"] == "Megatron-Bridge" or (row["framework"] == "NeMo" and dense_bf16):
            newest[row["model"], row["hardware"], row["precision"], fuses_experts(row)] = row
    return [newest[key] for key in sorted(newest)]


def checking_rows() -> dict[str, list[Row]]:
    """Rows that are never fitted, to see how far the model carries."""
    rows, fitted = [row for row in training_rows() if row["framework"] == "NeMo" and _usable(row)], fitted_rows()
    releases = {(row["model"], row["hardware"], row["version"]) for row in fitted if row["framework"] == "NeMo"}
    larger = [row for row in rows if (row["model"], row["hardware"], row["version"]) in releases and row not in fitted]
    return {
        "NeMo in bf16 on more GPUs": [row for row in larger if row["precision"] == "bf16"],
        "NeMo in FP8, read as delayed scaling": [row for row in larger if row["precision"] == "fp8"],
        "NeMo's Nemotron-H": [row for row in rows if row["model"] == "nemotronh_56b"],
        "NeMo's DeepSeek-V3": [row for row in rows if row["model"] == "deepseek_v3"],
    }


def finetuning_checks() -> dict[str, list[Row]]:
    """Nothing is fitted to fine-tuning. AutoModel's larger jobs have a tensor parallelism that `torch` lacks."""
    rows = [row for row in finetuning_rows() if row["framework"] != "NeMo AutoModel" or row["gpus"] == "1"]
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(f"{row['method']} with {row['framework']}", []).append(row)
    return groups


def torch_rows() -> list[Row]:
    return [row for row in filter(_usable, training_rows()) if row["framework"] == "torchtitan"]


def _usable(row: Row) -> bool:
    """Dropping tokens is other work than ours, and a row needs a layout and a GPU whose peaks are known."""
    stated = all(row[name] for name in ("gbs", "mbs", "seq", "tp", "pp", "tokens_per_s_per_gpu"))
    return stated and "drops tokens" not in row["notes"] and row["hardware"] in _hardware()


def _age(row: Row) -> tuple[Any, ...]:
    return row["framework"] == "Megatron-Bridge", release(row), -int(row["gpus"])


@functools.cache
def _hardware() -> list[str]:
    return catalog().options("hardware")


def sample_of(row: Row) -> Sample:
    spec = spec_of(row)
    step_s = spec.tokens_per_step / spec.gpus / float(row["tokens_per_s_per_gpu"])
    return Sample(count_work(spec), step_s, system_of(spec.hardware), f"{row['model']} on {row['hardware']}")


def planned_error(row: Row) -> float:
    """Of a fine-tuning row, as `plan` projects it."""
    projection = project(finetuning_spec_of(row))
    assert isinstance(projection, Projection)
    return projection.tokens_per_s_per_gpu / float(row["tokens_per_s_per_gpu"]) - 1


def seen_in(rows: Sequence[Row]) -> dict[str, Any]:
    whole = [row for row in rows if not row["recipe_departs"]]  # the others keep many GEMMs in wider formats
    names = {
        "hardware": sorted({row["hardware"] for row in rows}),
        "precision": sorted({r["precision"] for r in whole}),
    }
    return names | {"largest": {name: max(int(row[name] or 1) for row in rows) for name in ("tp", "cp", "ep")}}


def summary(errors: Sequence[float]) -> dict[str, float]:
    sizes = [abs(value) for value in errors]
    return {"rows": len(sizes), "median": round(statistics.median(sizes), 3), "worst": round(max(sizes), 3)}


def fitted_constants(samples: Sequence[Sample]) -> dict[str, dict[str, float]]:
    """Of each system, and of each generation for its other systems."""
    groups = sorted({name for sample in samples for name in (sample.group, sample.group.partition("/")[0])})
    found = fit(samples, PRIOR, groups, NOISE)
    return {group: {name: round(value, 4) for name, value in found[group].items()} for group in groups}


def band_of(errors: Sequence[float]) -> float:
    """The least whole percentage about a projection that holds enough of the true rates."""
    gaps = sorted(map(_gap, errors))
    return math.ceil(100 * gaps[math.ceil(BAND_HOLDS * len(gaps)) - 1]) / 100


def held_by_band(samples: Sequence[Sample], errors: Sequence[float]) -> int:
    """The rows that lie within a band which is set without their pair's errors."""
    pairs = list(zip((sample.fold for sample in samples), errors, strict=True))
    return sum(_gap(value) <= band_of([each for other, each in pairs if other != fold]) for fold, value in pairs)


def _gap(value: float) -> float:
    return abs(1 / (1 + value) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace the shipped constants")
    write, rows = parser.parse_args().write, fitted_rows()
    samples = [sample_of(row) for row in rows]
    constants = fitted_constants(samples)

    def errors(some: Sequence[Sample]) -> list[float]:
        return [
            error(sample, constants.get(sample.group) or constants[sample.group.partition("/")[0]]) for sample in some
        ]

    def left_out_by(column: str) -> list[float]:
        refolded = [sample._replace(fold=row[column]) for sample, row in zip(samples, rows, strict=True)]
        return held_out_errors(refolded, PRIOR, NOISE)

    held_out = held_out_errors(samples, PRIOR, NOISE)
    for row, seen, unseen in zip(rows, errors(samples), held_out, strict=True):
        name = " ".join(row[column] for column in ("model", "hardware", "precision", "framework", "version"))
        print(f"{name:<62} fitted {seen:+6.1%}  held out {unseen:+6.1%}")
    for row in (row for some in finetuning_checks().values() for row in some):
        print(f"{row['id']:<82} never fitted {planned_error(row):+6.1%}")
    by_model, by_system = left_out_by("model"), left_out_by("hardware")
    document = {
        "made_by": "scripts/fit_throughput.py --write",
        "constants": constants,
        "torch_speed": round(1 / (1 + statistics.fmean(errors([sample_of(row) for row in torch_rows()]))), 2),
        "band": band_of(held_out),
        "rows_in_band": held_by_band(samples, held_out),
        "seen": {kind: seen_in([row for row in rows if kind_of(spec_of(row).model) == kind]) for kind in KINDS},
        "most_gpus": max(int(row["gpus"]) for row in rows),
        "errors": {
            "in sample": summary(errors(samples)),
            "a model and system pair left out": summary(held_out),
            "a model left out": summary(by_model),
            "a system left out": summary(by_system),
            **{name: summary(errors([sample_of(row) for row in some])) for name, some in checking_rows().items()},
            **{name: summary(list(map(planned_error, some))) for name, some in finetuning_checks().items()},
        },
    }
    print(json.dumps(document))
    if write:
        FITTED_FILE.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    main()
