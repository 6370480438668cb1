"""Finds the published training figure for a job: the same model, system, precision and sequence length.

A fine-tuning job gets only a row of its own method and adapters.

It reads plain settings and loads no Hydra, because a listing asks it about thousands of runs.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.config.published import UNSPECIFIED_FP8, Row, finetuning_rows, training_rows

SPLITS = ("tp", "pp", "vp", "cp", "ep")
_LAYOUT = (*SPLITS, "fsdp")
_SECTIONS = ("model", "hardware", "precision", "train", "parallel")
_MAKERS = ("NeMo", "Megatron-Bridge")  # NVIDIA's own, the later one last
_LESS_WORK = ("drops tokens", "may not have run")  # in a row's notes
_PRETRAINING, _ANY_LORA = "pretraining", "any adapters"
Layout = tuple[Any, ...]  # a value for each of _LAYOUT, or None where the job does not state it


@dataclass(frozen=True)
class Match:
    row: Row
    layout: str | None  # how the job's layout departs from the row's, if it does

    @property
    def tokens_per_s_per_gpu(self) -> float:
        return float(self.row["tokens_per_s_per_gpu"])

    @property
    def title(self) -> str:
        row = self.row
        return f"{row['framework']} {row['version']}".strip() + f" on {row['gpus']} GPU{'s' * (row['gpus'] != '1')}"


def published_match(config: Mapping[str, Any]) -> Match | None:
    """Prefers a row that a recipe has in this layout, then NVIDIA's newest in any layout, then the fastest."""
    return _best(config, _training_of(config))


def why_unlike_published(config: Mapping[str, Any]) -> str | None:
    """For a LoRA job with no match: the nearest figure that has other adapters, if there is one."""
    if not _training_of(config).startswith("lora") or not (match := _best(config, _ANY_LORA)):
        return None
    row = match.row
    why = row["other_adapters"] or f"it has finetune.rank={row['rank']} finetune.targets=[{row['targets']}]"
    return f"{match.title} has {match.tokens_per_s_per_gpu:,.0f} tokens/s per GPU, but {why}"


def _training_of(config: Mapping[str, Any]) -> str:
    """What the job trains, as `_trainings_of` spells it."""
    if section_of(config, "workload").get("name") != "finetune":
        return _PRETRAINING
    method, rank, targets = map(section_of(config, "finetune").get, ("method", "rank", "targets"))
    if method != "lora":
        return "sft" if method == "sft" else "unknown"
    return f"lora {rank} {' '.join(map(str, targets)) if isinstance(targets, list | tuple) else None}"


def _trainings_of(row: Row) -> list[str]:
    if (method := row.get("method", _PRETRAINING)) != "lora":
        return [method]
    return [_ANY_LORA] if row["other_adapters"] else [_ANY_LORA, f"lora {row['rank']} {row['targets']}"]


def _best(config: Mapping[str, Any], training: str) -> Match | None:
    model, hardware, precision, train, parallel = [section_of(config, name) for name in _SECTIONS]
    if model.get("source"):
        return None
    work = training, model.get("name"), hardware.get("name"), precision.get("name"), train.get("seq_len")
    try:
        return _match(work, config.get("gpus"), *map(parallel.get, (*_LAYOUT, "etp")))
    except TypeError:  # an edited config has a list in a setting's place
        return None


def section_of(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """A stored config may lack any section, or hold something else in its place."""
    return section if type(section := config.get(name)) is dict else {}


@functools.cache
def _match(work: tuple[Any, ...], gpus: int | None, *splits: Any) -> Match | None:
    rows = _rows_by_work().get((*work[:-1], str(work[-1])), [])
    layout, splits_experts = splits[:-1], splits[-1] not in (None, 1)

    def same_layout(row: Row) -> bool:
        return not splits_experts and all(ours in (None, its) for ours, its in zip(layout, _layout(row), strict=True))

    def distance(row: Row) -> int:
        return abs(int(row["gpus"]) - gpus) if isinstance(gpus, int) else 0

    def standing(row: Row) -> tuple[Any, ...]:
        maker = _MAKERS.index(row["framework"]) if row["framework"] in _MAKERS else -1
        release = [int(part) for part in re.findall(r"\d+", row["version"])] if maker >= 0 else []
        return maker, release, -distance(row), same_layout(row), float(row["tokens_per_s_per_gpu"])

    if None not in layout and (tied := [row for row in rows if row["recipe"] and same_layout(row)]):
        return Match(min(tied, key=distance), None)
    if not rows:
        return None
    row = max(rows, key=standing)
    if not same_layout(row):
        ours = _layout_text(layout) + f" etp={splits[-1]}" * splits_experts
        return Match(row, f"another layout: {ours} here, {_layout_text(_layout(row))} there")
    unstated = f"the run does not state its whole layout, and the figure's is {_layout_text(_layout(row))}"
    return Match(row, unstated if None in layout else None)


@functools.cache
def _rows_by_work() -> dict[tuple[str, ...], list[Row]]:
    """Without the rows that did less work than they name, or that rest on one line of a log."""
    rows: dict[tuple[str, ...], list[Row]] = {}
    for row in (*training_rows(), *finetuning_rows()):
        lighter = row["model_changes"] or any(words in row["notes"] for words in _LESS_WORK)
        if row["kind"] == "table" and row["precision"] not in (UNSPECIFIED_FP8, "") and not lighter:
            for training in _trainings_of(row):
                rows.setdefault((training, row["model"], row["hardware"], row["precision"], row["seq"]), []).append(row)
    return rows


def _layout(row: Row) -> Layout:
    return (*(int(row[name] or 1) for name in SPLITS), int(row["fsdp"] or 0) > 1)


def _layout_text(layout: Layout) -> str:
    parts = [f"{name}={size}" for name, size in zip(SPLITS, layout, strict=False) if size not in (None, 1)]
    return " ".join(parts + ["fsdp"] * bool(layout[-1])) or "data parallel"
