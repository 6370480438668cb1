"""The summary of transformers' Trainer: its table, the dict that it prints, or train_results.json."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.metrics.readings import Missing
from harness.results.flags import Flag
from harness.results.importers.draft import begin, positive, warn
from harness.results.importers.printed import Fields, Summary
from harness.results.importers.source import Source
from harness.results.importers.training import record_training, speeds
from harness.results.record import Result

_RUNTIME, _STEPS, _SAMPLES = "train_runtime", "train_steps_per_second", "train_samples_per_second"
_FIELD = re.compile(r"""\b(train_(?:runtime|loss|(?:steps|samples|tokens)_per_second))['"]? *[=:] *['"]?([\w:.+-]+)""")
_ROUNDING = 0.0005  # rates have three decimals
_EXACT_FROM = 0.1  # steps a second, which is then within 0.5%
_SAME_RUN_SHARE = 0.002  # the dict gives four digits of the runtime, and the table two decimals


def recognises(document: dict[str, Any]) -> bool:
    return {_RUNTIME, _STEPS} <= document.keys()


def read(source: Source, documents: Sequence[dict[str, Any]], declared: Declared) -> list[Result]:
    return _read(
        source,
        [_fields(json.dumps({k: v for k, v in run.items() if k.startswith("train_")})) for run in documents],
        declared,
    )


def _fields(line: str) -> Fields:
    return dict(_FIELD.findall(line)) if "train_" in line else {}


def _read(source: Source, runs: list[Fields], declared: Declared) -> list[Result]:
    summaries: list[dict[str, float]] = []
    for run in runs:
        figures = {name: value for name, text in run.items() if (value := _number(text))}
        if _STEPS not in run or _RUNTIME not in figures:
            continue
        if summaries and _same_run(summaries[-1], figures):  # a script prints the dict, and then the table
            summaries[-1] |= figures
        else:
            summaries.append(figures)
    if summaries and declared.get("train.warmup") is not None:
        raise InputError(f"train.warmup would do nothing: {source.path} gives only the time of the whole run.")
    return [_result(source, figures, declared) for figures in summaries]


def _same_run(first: dict[str, float], second: dict[str, float]) -> bool:
    close = math.isclose(first[_RUNTIME], second[_RUNTIME], rel_tol=_SAME_RUN_SHARE, abs_tol=0.011)
    return close and math.isclose(first.get(_SAMPLES, 0), second.get(_SAMPLES, 0), rel_tol=_SAME_RUN_SHARE / 4)


def _number(text: str) -> float | None:
    if match := re.fullmatch(r"(?:(\d{1,4})d)?(\d{1,6}):(\d\d):(\d\d(?:\.\d+)?)", text):
        return positive(sum(float(part or 0) * s for part, s in zip(match.groups(), (86400, 3600, 60, 1), strict=True)))
    return positive(text)


def _result(source: Source, figures: dict[str, float], declared: Declared) -> Result:
    steps_per_s, samples_per_s = figures.get(_STEPS, 0), figures.get(_SAMPLES)
    stated: dict[str, Any] = {"framework": "transformers"}
    if samples_per_s and not declared.get("train.global_batch"):
        stated["train.global_batch"] = _only_whole(samples_per_s - _ROUNDING, samples_per_s + _ROUNDING, steps_per_s)
    declared = declared.over(stated, str(source.path))
    batch, rough = declared.get("train.global_batch"), False
    if steps_per_s >= _EXACT_FROM:
        time_s = 1 / steps_per_s
    elif batch and samples_per_s:
        time_s, rough = batch / samples_per_s, samples_per_s < _EXACT_FROM
    elif steps_per_s:
        time_s, rough = 1 / steps_per_s, True
    else:
        raise InputError(f"{source.path}: {_STEPS} is rounded to 0. Set train.global_batch to use {_SAMPLES}.")
    result = begin(source, "transformers", declared.training_workload, declared, figures)
    metrics = speeds(declared, time_s, None, None)
    metrics |= {"window_s": figures[_RUNTIME], "tokens_per_s_ci95": Missing("the summary gives one figure")}
    # Its own rate of tokens is one device's in some versions and the whole job's in others, so it stays apart.
    record_training(result, declared, metrics, dict(figures))
    result.method["clock"] = "the Trainer's, over the whole run"
    warn(result, Flag.NO_WARMUP, "the times include the warm-up, evaluation and saving. A steady step is faster.")
    if rough:
        way_out = "" if batch else " Set train.global_batch for a closer one."
        warn(result, Flag.ROUNDED, f"the step time comes from a rate with under three digits.{way_out}")
    if batch and samples_per_s and abs(batch / time_s / samples_per_s - 1) > 0.05:
        seen = f"the file gives {samples_per_s * time_s:,.1f} samples a step, and train.global_batch is {batch}"
        result.flag([(Flag.FIGURES_DIFFER, seen)])
    return result


def _only_whole(low: float, high: float, steps_per_s: float) -> int | None:
    """The batch, if only one fits the rounded rates of samples and of steps."""
    if steps_per_s <= _ROUNDING:
        return None
    first, last = math.ceil(low / (steps_per_s + _ROUNDING)), math.floor(high / (steps_per_s - _ROUNDING))
    return first if first == last else None


HF_TRAINER = Summary(_STEPS, _fields, _read)
