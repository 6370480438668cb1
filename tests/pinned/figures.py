"""Figures that a change of the code's structure must not move.

After a correction, `python -m tests.pinned.figures` writes them again. Commit them with that correction alone.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.config.catalog import Catalog
from harness.config.compose import compose_spec
from harness.estimate.plan import plan_metrics
from harness.metrics.readings import split_missing
from tests.support.training import QUICK, train

FOLDER = Path(__file__).parent
_FIGURES = (
    "params_total", "params_active", "flops_per_token", "memory_parts_bytes", "step_parts_s", "tokens_per_s_per_gpu",
    "max_concurrency", "output_tokens_per_s_bound", "ttft_ms_bound", "tpot_ms_bound",
)  # fmt: skip
_MODELS = ("llama32_1b", "gpt3_175b model.layers=4 model.max_positions=4096", "qwen3_30b_a3b", "qwen3_next_80b_a3b")
_WAYS = (
    "gpus=1", "gpus=16 precision=fp8cs train.recompute=selective", "gpus=1 train.compile=false train.recompute=full",
    "gpus=8 backend=megatron parallel.tp=2 parallel.pp=2 parallel.cp=2 precision=fp8cs",
    "usecase=chat infer.concurrency=8", "usecase=generation parallel.tp=8 precision=fp8cs precision.last_layers_bf16=1",
)  # fmt: skip
_ON_TE = ("model=llama31_8b gpus=1 precision=fp8ds", "model=qwen3_30b_a3b gpus=8 precision=fp8block")
TRAINED = ("model=tiny", "model=tiny_moe", "model=tiny_next")


def planned_jobs() -> Iterator[str]:
    yield from (f"recipe={name}" for name in Catalog().options("recipe"))
    yield from (f"model={model} hardware=h100 {way}" for model in _MODELS for way in _WAYS)
    yield from (f"{job} hardware=h100 backend=te" for job in _ON_TE)


def planned(job: str) -> dict[str, float]:
    metrics, _ = split_missing(plan_metrics(compose_spec(job.split()), None, None))
    figures: dict[str, Any] = {}
    for name in _FIGURES:
        value = metrics.get(name)
        figures |= value if isinstance(value, dict) else {name: value}
    return {name: float(f"{value:.9g}") if type(value) is float else value for name, value in figures.items() if value}


def losses(job: str) -> list[float]:
    return [round(loss, 5) for loss in train(compose_spec([*job.split(), "device=cpu", QUICK]))[:, 0].tolist()]


def _write(name: str, figures: dict[str, Any]) -> None:
    lines = ",\n".join(f"{json.dumps(job)}: {json.dumps(values)}" for job, values in figures.items())
    (FOLDER / name).write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    _write("plans.json", {job: planned(job) for job in planned_jobs()})
    _write("losses.json", {job: losses(job) for job in TRAINED})
