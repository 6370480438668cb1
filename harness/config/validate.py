"""Refuses what cannot run, naming the setting, the numbers and the way out."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from harness.bounds import MAX_COUNT
from harness.config.backend_parts import check_backend_parts
from harness.config.errors import InputError
from harness.config.fields import MAX_TEXT, check_fields
from harness.config.finetune import check_finetuning
from harness.config.goodput import check_goodput
from harness.config.inference import check_inference
from harness.config.paths import check_folder
from harness.config.profile import check_profile
from harness.config.schema import OUTSIDE_SPEC
from harness.config.secrets import looks_secret
from harness.config.spec import Spec
from harness.config.support import check_precision
from harness.config.validate_layout import check_layout
from harness.config.validate_megatron import check_megatron, check_megatron_values
from harness.config.validate_model import check_family, check_model
from harness.config.validate_windows import check_windows

__all__ = ["MAX_COUNT", "MAX_TEXT", "check_values", "looks_secret", "validate"]
_SET_BY_LAUNCHER = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}


def check_values(values: Mapping[str, Any]) -> None:
    """Check each value by itself, before anything is derived from it."""
    check_fields(Spec, values)
    for name, section in OUTSIDE_SPEC.items():
        if dataclasses.is_dataclass(section):
            check_fields(section, values.get(name) or {}, f"{name}.")
    if (store := values.get("store")) is not None:
        check_folder("store", store)
    if family := values["model"].get("family"):
        check_family(family)
    check_megatron_values(values["megatron"])
    for name, value in values["env"].items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _SET_BY_LAUNCHER:
            raise InputError(f"env.{name}: that variable cannot be set here.")
        if "\0" in str(value):
            raise InputError(f"env.{name} holds a NUL character.")


def validate(spec: Spec) -> None:
    """Check the settings against each other."""
    check_model(spec.model)
    check_backend_parts(spec)
    if spec.serves:
        check_inference(spec)
    else:
        check_layout(spec)
        _check_training(spec)
    if spec.train.routing == "balanced" and not spec.model.experts:
        raise InputError(f"train.routing=balanced needs a model with experts, and {spec.model.name} is dense.")
    check_profile(spec)
    if spec.cpu_kernels and spec.device != "cpu":
        raise InputError("cpu_kernels=true is for a CPU, and this job is for a GPU. Drop it, or set device=cpu.")
    if spec.fine_tunes:
        check_finetuning(spec)
    if spec.recovers:
        check_goodput(spec)
    check_precision(spec)
    check_megatron(spec)
    check_windows(spec)


def _check_training(spec: Spec) -> None:
    train, model = spec.train, spec.model
    if train.warmup >= train.steps:
        raise InputError(
            f"train.warmup={train.warmup} leaves none of train.steps={train.steps} to measure. "
            f"Steps include the warm-up: try train.steps={train.warmup + 10}."
        )
    if model.position == "learned" and train.seq_len > (model.max_positions or 0):
        raise InputError(f"train.seq_len={train.seq_len} is past the {model.max_positions} positions of {model.name}.")
    if train.seq_len <= model.mtp_layers:
        raise InputError(f"train.seq_len={train.seq_len} leaves no target for model.mtp_layers={model.mtp_layers}.")
    if train.attention != "auto" and (spec.device == "cpu" or spec.precision.dtype == "float32"):
        raise InputError(f"train.attention={train.attention} needs a GPU and a precision other than fp32.")
