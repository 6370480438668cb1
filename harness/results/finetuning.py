"""What a result says of its fine-tuning: the method, the adapters and the examples. A stored config may be damaged."""

from typing import Any

from harness.config.spec import LORA_ONLY, SYNTHETIC_ONLY
from harness.results.record import Result, flat_config

FINETUNE = "finetune"
PARTS_OF_PACKS = ("real_tokens_per_s", "trained_tokens_per_s", "packing_efficiency")
_TITLES = {"sft": "SFT", "lora": "LoRA"}
_ADAPTERS = ("finetune.rank", "finetune.targets")  # alpha scales a product, and changes no work
_LENGTHS = tuple(f"finetune.{name}" for name in SYNTHETIC_ONLY)
_HASH_DIGITS = 12


def method_title(result: Result) -> str | None:
    """None for any other workload."""
    if result.workload != FINETUNE:
        return None
    return _TITLES.get(str(result.setting("finetune.method")), "fine-tuning")


def method_text(result: Result) -> str | None:
    """With the adapters, as far as they are stated."""
    if not _uses_lora(result):
        return method_title(result)
    rank, targets = result.setting("finetune.rank"), _joined(result.setting("finetune.targets"))
    return "LoRA" + f", rank {rank}" * bool(rank) + f" on {targets}" * bool(targets)


def without_idle(settings: dict[str, Any], result: Result) -> dict[str, Any]:
    """Its flat settings, less those that a fine-tuning config holds though they do nothing in this job."""
    if result.workload != FINETUNE:
        return settings
    idle = ["model.aux_loss_coeff", *(f"finetune.{name}" for name in (() if _uses_lora(result) else LORA_ONLY))]
    idle += _LENGTHS if settings.get("data.path") else ()
    return {key: value for key, value in settings.items() if key not in idle}


def examples_file(result: Result) -> str | None:
    """By its hash where that is known, so that a moved file is the same and a changed one is not."""
    if result.workload != FINETUNE or not (path := result.setting("data.path")):
        return None
    return str(digest)[:_HASH_DIGITS] if (digest := result.method.get("data_sha256")) else str(path)


def finetuning_work(result: Result) -> dict[str, Any]:
    """A setting that the result does not state is None."""
    settings = without_idle(flat_config(result.config), result)
    work = {key: _joined(settings.get(key)) for key in ("finetune.method", *_ADAPTERS, *_LENGTHS)}
    if result.basis == "published" and _uses_lora(result):  # or it would pass for any adapters
        work["finetune.targets"] = work["finetune.targets"] or "unverified"
    return work | {"data.path": examples_file(result) or ("none" if work["finetune.example_len"] else None)}


def unstated_method(result: Result) -> list[str]:
    """The settings that say what a fine-tuning job trained, and that this one lacks."""
    keys = ("finetune.method", *(_ADAPTERS if _uses_lora(result) else ())) if result.workload == FINETUNE else ()
    return [key for key in keys if not result.setting(key)]


def _uses_lora(result: Result) -> bool:
    return result.workload == FINETUNE and result.setting("finetune.method") == "lora"


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) or None if isinstance(value, list | tuple) else value
