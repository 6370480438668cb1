"""What is said of a fine-tuning run that another tool made."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.config.fields import check_fields
from harness.config.finetune import check_finetuning, with_finetuning
from harness.config.spec import LORA_ONLY, FinetuneSpec, ModelSpec, Spec

# They stand apart from the other keys, since a table's `rank` or `method` column may mean something else.
FINETUNE_KEYS: dict[str, type] = {
    **dict.fromkeys(("finetune.method", "finetune.targets"), str),
    **dict.fromkeys(("finetune.rank", "finetune.example_len"), int),
    **dict.fromkeys(("finetune.alpha", "finetune.example_spread"), float),
}
METHODS = ("sft", "lora")
_SIZES = {"train": ("seq_len", "global_batch", "micro_batch"), "parallel": ("tp", "pp", "vp", "cp", "ep")}


def with_recipe(settings: dict[str, Any], config_dir: str | None) -> dict[str, Any]:
    """The recipe's job under what was typed. Its synthetic lengths are ours, and say nothing of another tool's data."""
    if not (name := settings.get("recipe")):
        return settings
    resized = [f"gpus={settings['gpus']}"] if "gpus" in settings else []
    spec = compose_spec([f"recipe={name}", *resized], config_dir=config_dir)
    if not spec.fine_tunes:
        raise InputError(f"recipe={name} does not fine-tune. State its model, precision, hardware and sizes instead.")
    stated: dict[str, Any] = {"gpus": spec.gpus, "finetune.method": spec.finetune.method}
    for group in ("model", "precision", "hardware"):
        if not {f"{group}.name", f"{group}.source"} & settings.keys():
            stated[group] = getattr(spec, group).name
    for section, names in _SIZES.items():
        stated |= {f"{section}.{key}": size for key in names if (size := getattr(getattr(spec, section), key))}
    if spec.uses_lora and settings.get("finetune.method", "lora") == "lora":
        stated |= {f"finetune.{key}": getattr(spec.finetune, key) for key in LORA_ONLY}
        stated["finetune.targets"] = ",".join(spec.finetune.targets)
    return stated | settings


def fine_tunes(settings: Mapping[str, Any]) -> bool:
    """As in `run`, a `finetune.` setting chooses the workload."""
    workload, method = settings.get("workload"), settings.get("finetune.method")
    own = [key for key in FINETUNE_KEYS if key in settings]
    if workload not in (None, "pretrain", "finetune"):
        raise InputError(f"workload={workload[:40]}: an import takes pretrain or finetune. The file shows any other.")
    if workload == "pretrain" and own:
        raise InputError(f"{own[0]} is for workload=finetune, and this import says pretrain.")
    if workload != "finetune" and not own:
        return False
    if method not in METHODS:
        raise InputError("an import of fine-tuning needs finetune.method=sft or finetune.method=lora.")
    if method != "lora" and (idle := [key for key in own if key.removeprefix("finetune.") in LORA_ONLY]):
        raise InputError(f"{idle[0]} would do nothing: it needs finetune.method=lora.")
    return True


def stated_finetuning(settings: Mapping[str, Any], model: ModelSpec | None) -> dict[str, Any]:
    """The config's section. With a known model the targets are checked, and spelled as a run's are."""
    stated = {key.removeprefix("finetune."): settings[key] for key in FINETUNE_KEYS if key in settings}
    if "targets" in stated:
        stated["targets"] = sorted({name.strip() for name in stated["targets"].strip("[]").split(",")} - {""})
    job = job_like(stated, model, settings.get("train.seq_len"))
    return stated | {"targets": list(job.finetune.targets)} if model and "targets" in stated else stated


def job_like(stated: Mapping[str, Any], model: ModelSpec | None, seq_len: int | None) -> Spec:
    """A job of ours with that fine-tuning, for the checks and the counts. All else in it is a default."""
    job = _default_job()
    known = {key: tuple(value) if key == "targets" else value for key, value in stated.items()}
    if not model:
        known.pop("targets", None)
    train = dataclasses.replace(job.train, seq_len=seq_len or job.train.seq_len)
    job = dataclasses.replace(job, model=model or job.model, train=train, finetune=FinetuneSpec(**known))
    check_fields(job)
    check_finetuning(job)
    return with_finetuning(job, [f"finetune.{key}" for key in known])


@functools.cache
def _default_job() -> Spec:
    return compose_spec(["workload=finetune"])
