"""Which runs did the same work, and which are repeats of one job.

Work is what was asked of the system: the model, what trains, the lengths and the load. How it was done, such as the
precision, the GPUs or the batch, is what a comparison is there to vary.
"""

import json
from collections.abc import Iterable
from typing import Any

from harness.results.finetuning import FINETUNE, examples_file, finetuning_work, unstated_method, without_idle
from harness.results.flags import MAX_LENGTH_GAP, Flag
from harness.results.query import flat_config
from harness.results.record import Result
from harness.results.traffic import from_a_file, settings_by_content, traffic_kind

Work = dict[str, Any]  # by setting; one that the run does not state is absent

_NOT_SHAPE = ("model.name", "model.bench_", "model.weights", "model.revision", "model.source", "model.proxy")
_MODEL_NAMES = ("model.name", "model.source", "infer.served_model")  # the surest first
_TRAINING = ("train.seq_len",)
_OWN_WORK = {
    "pretrain": _TRAINING,
    FINETUNE: _TRAINING,
    "goodput": (*_TRAINING, "train.steps", "faults", "slow.factor", "slow.steps"),
}
_OTHER_LENGTH = {"input_len": {Flag.INPUT_DIFFERS}, "output_len": {Flag.SHORT_OUTPUT, Flag.LONG_OUTPUT}}
_NOT_THE_JOB = (
    "seed", "label", "repeats", "suite", "recipe", "usecase", "budget.", "checkpoint.dir", "infer.api_key_env",
    "infer.ttft_limit_ms", "infer.tpot_limit_ms", "infer.e2e_limit_ms",
)  # fmt: skip
_SETS_SPEED = ("model", "precision", "hardware", "gpus")
_SETS_TRAINING_SPEED = (*_SETS_SPEED, "train.seq_len", "train.global_batch", "train.micro_batch", "parallel")
_SETS_SERVING_SPEED = (*_SETS_SPEED, "infer.input_len", "infer.output_len", "infer.concurrency")


def work_of(result: Result) -> Work:
    config = without_idle(flat_config(result.config), result)
    work = {"workload": result.workload, **{key: config.get(key) for key in _MODEL_NAMES}}
    if work["model.name"] == "hf" or work["model.source"]:
        del work["model.name"]
    work |= {key: value for key, value in config.items() if key.startswith("model.") and not key.startswith(_NOT_SHAPE)}
    work |= {"model.proxy": Flag.PROXY in result.flags, "train.routing": config.get("train.routing")}
    work |= _traffic(result, config) if result.workload == "inference" else {}
    work |= finetuning_work(result) if result.workload == FINETUNE else {}
    work |= {key: config.get(key) for key in _OWN_WORK.get(result.workload, ())}
    return {key: value for key, value in work.items() if value is not None}


def other_work(first: Work, second: Work) -> str | None:
    """A setting that both state, and that makes their work differ."""
    # Two names or folders may hold one model, so each counts only where nothing surer is known of both.
    surest = next((key for key in ("model.name", "model.hidden", *_MODEL_NAMES) if key in first and key in second), "")
    for key, value in first.items():
        if key in second and value != second[key] and (key == surest or key not in _MODEL_NAMES):
            counted = [length for length in (value, second[key]) if isinstance(length, int | float)]
            roughly = key.endswith("_len") and float in map(type, counted) and len(counted) == 2
            if not (roughly and max(counted) <= (1 + MAX_LENGTH_GAP) * min(counted)):
                return key
    return None


def unknown_settings(result: Result) -> list[str]:
    """What sets a run's speed and is not stated, as in an import, a published row or a run against a server."""
    keys = {"inference": _SETS_SERVING_SPEED, **dict.fromkeys(_OWN_WORK, _SETS_TRAINING_SPEED)}.get(result.workload, ())
    work = work_of(result)
    if work.get("model.experts") and result.workload != "inference":
        keys = (*keys, "train.routing")
    unknown = [key for key in keys if not result.setting(key) and key not in work] + unstated_method(result)
    unknown += ["the examples"] * (result.workload == FINETUNE and "data.path" not in work)
    return unknown + ["framework"] * (not result.setting("backend") and not result.system.get("framework"))


def job_of(result: Result) -> dict[str, Any]:
    """What repeats have in common."""
    settings = without_idle(settings_by_content(result), result) | {"basis": result.basis}
    settings |= {"data.path": file} if (file := examples_file(result)) else {}
    settings |= {name: result.system.get(name) for name in ("framework", "framework_version")}
    return {key: value for key, value in settings.items() if value is not None and not key.startswith(_NOT_THE_JOB)}


def why_not_repeats(first: Result, second: Result) -> str | None:
    """A setting that tells their jobs apart."""
    one, other = job_of(first), job_of(second)
    apart = (key for key in one | other if one.get(key) != other.get(key))
    return other_work(work_of(first), work_of(second)) or next(apart, None)


def repeats_among(results: Iterable[Result]) -> list[list[Result]]:
    """The runs of each job. Equal settings can hide other work, where only the counted lengths are known."""
    jobs: dict[str, list[tuple[Work, list[Result]]]] = {}
    for result in results:
        work, alike = work_of(result), jobs.setdefault(json.dumps(job_of(result), sort_keys=True), [])
        if repeats := next((runs for theirs, runs in alike if not other_work(theirs, work)), None):
            repeats.append(result)
        else:
            alike.append((work, [result]))
    return [runs for alike in jobs.values() for _, runs in alike]


def _traffic(result: Result, config: dict[str, Any]) -> Work:
    traffic = traffic_kind(result) | {"infer.output_spread": config.get("infer.output_spread")}
    for name, flags in _OTHER_LENGTH.items():
        asked, counted = config.get(f"infer.{name}"), result.metrics.get(f"{name}_mean")
        use_count = isinstance(counted, int | float) and (not asked or not flags.isdisjoint(result.flags))
        traffic[f"infer.{name}"] = float(counted or 0) if use_count else asked
    if from_a_file(result):  # its first requests are sent, so another count is other prompts
        traffic |= {"infer.input_len": None, "infer.requests": config.get("infer.requests")}
        traffic["infer.duration_s"] = config.get("infer.duration_s") or "unlimited"
    rate, concurrency = config.get("infer.rate"), config.get("infer.concurrency")
    if rate:  # the concurrency is then a cap, which by default is too high to hold a request back
        cap = concurrency if concurrency and concurrency != config.get("infer.requests") else "unlimited"
        return traffic | {"infer.rate": rate, "infer.concurrency": cap, "infer.arrivals": config.get("infer.arrivals")}
    return traffic | ({"infer.rate": "unlimited", "infer.concurrency": concurrency} if concurrency else {})
