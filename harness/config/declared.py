"""What is said of a run that another tool made. Nothing has a default: what nobody states is unknown."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.config.catalog import Catalog
from harness.config.declared_finetuning import FINETUNE_KEYS, fine_tunes, stated_finetuning, with_recipe
from harness.config.errors import InputError, suggestion
from harness.config.hardware_names import hardware_named
from harness.config.hf_config import read_model
from harness.config.hf_quantization import checkpoint_format
from harness.config.hub import ModelFiles
from harness.config.secrets import refuse_secrets
from harness.config.spec import HardwareSpec, ModelSpec, PrecisionSpec, from_dict, plain_values
from harness.config.validate import MAX_COUNT, MAX_TEXT
from harness.config.validate_model import check_model

GROUPS = ("model", "precision", "hardware")
KEYS: dict[str, type] = {
    **dict.fromkeys((*GROUPS, "model.name", "model.source", "hardware.name"), str),
    **dict.fromkeys(("framework", "version", "provider", "label", "infer.served_model"), str),
    **dict.fromkeys(("gpus", "model.layers", "train.seq_len", "train.global_batch", "train.micro_batch"), int),
    **dict.fromkeys(("train.warmup", "parallel.tp", "parallel.pp", "parallel.vp", "parallel.cp", "parallel.ep"), int),
    **dict.fromkeys(("infer.input_len", "infer.output_len", "infer.concurrency"), int),
    **dict.fromkeys(("infer.rate", "budget.usd_per_gpu_hour", "step_time_s"), float),
}
# Those of nccl-tests stand apart, since a table's columns may have these names and mean something else.
FABRIC_KEYS: dict[str, type] = {"collective": str, "nodes": int, "nvlink_domains": int, "sharp": str}
_TYPES = KEYS | FABRIC_KEYS | FINETUNE_KEYS | {"workload": str, "recipe": str}
_RENAMED = ("framework", "version", "provider", "label", "infer.served_model")  # the user's word replaces the file's
_OUTSIDE_CONFIG = ("framework", "version", "step_time_s", "workload", *FABRIC_KEYS, *FINETUNE_KEYS)
_UNSPECIFIED_FP8 = "fp8"  # to `run` it is an alias; of another's run it does not say which recipe


@dataclass(frozen=True)
class Declared:
    settings: Mapping[str, Any] = field(default_factory=dict)  # by dotted key
    config_dir: str | None = None

    @classmethod
    def parse(cls, overrides: Sequence[str], config_dir: str | None = None) -> "Declared":
        settings: dict[str, Any] = {}
        for override in overrides:
            key, equals, text = override.lstrip("+").partition("=")
            if not equals:
                raise InputError(f"{override!r} is not an override. Name one file, then KEY=VALUE, such as gpus=8.")
            if key not in _TYPES:
                hint = next((f"Did you mean {known}?" for known in KEYS if known.endswith(f".{key}")), None)
                raise InputError(f"an import has no setting {key}. {hint or suggestion(key, _TYPES)}")
            quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
            settings[key] = checked(key, text[1:-1] if quoted else text)
        refuse_secrets(settings)
        settings = with_recipe(settings, config_dir)
        for group in GROUPS:
            if group in settings:
                if not (name := _option_named(config_dir, group, settings[group])):
                    other = f" {group}.name=TEXT records a name alone." if f"{group}.name" in KEYS else ""
                    hint = suggestion(settings[group], _options(config_dir, group))
                    raise InputError(f"unknown {group} {settings[group]!r}. {hint}{other}")
                settings[group] = name
        return cls(settings, config_dir)

    def get(self, key: str) -> Any:
        return self.settings.get(key)

    def over(self, stated: Mapping[str, Any], where: str) -> "Declared":
        """With what a file states. An override that contradicts it is refused, since one of the two is wrong."""
        known = {key: checked(key, value, f"{where}: ") for key, value in stated.items() if value is not None}
        known |= {g: _option_named(self.config_dir, g, known[g]) or known[g] for g in GROUPS if g in known}
        for key, value in known.items():
            if key not in _RENAMED and self.settings.get(key, value) != value:
                raise InputError(f"{key}={self.settings[key]} contradicts {where}, which gives {value}.")
        if self.settings.get("framework", known.get("framework")) != known.get("framework", self.get("framework")):
            known.pop("version", None)  # it was another program's
        return Declared(known | dict(self.settings), self.config_dir)

    @functools.cached_property
    def model(self) -> ModelSpec | None:
        if source := self.get("model.source"):
            if self.get("model") not in (None, "hf"):
                raise InputError(f"model.source does not go with model={self.get('model')}. Write model=hf.")
            quantized = checkpoint_format(ModelFiles("model.source", source))  # an import needs only the shape
            values = read_model(source, None, "random" if quantized else None)
        elif self.get("model") == "hf":
            raise InputError("model=hf needs model.source, a folder or a Hugging Face id.")
        elif not (values := self._section("model")):
            return None
        try:
            model = from_dict(ModelSpec, values)
        except TypeError:
            raise InputError(f"model={self.get('model')} does not set its whole shape.") from None
        layers = self.get("model.layers") or model.layers
        model = dataclasses.replace(model, layers=layers, proxy=model.proxy or layers != model.layers)
        check_model(model)
        return model

    @functools.cached_property
    def hardware(self) -> HardwareSpec | None:
        return from_dict(HardwareSpec, values) if (values := self._section("hardware")) else None

    @functools.cached_property
    def finetune(self) -> dict[str, Any] | None:
        """What is stated of the fine-tuning, if it was one."""
        return stated_finetuning(self.settings, self.model) if fine_tunes(self.settings) else None

    @property
    def training_workload(self) -> str:
        """No log shows which it was."""
        return "finetune" if self.finetune else "pretrain"

    @property
    def number_format(self) -> str | None:
        return from_dict(PrecisionSpec, values).number_format if (values := self._section("precision")) else None

    def config(self, workload: str) -> dict[str, Any]:
        """Nested as a run's is, with what is unknown left out."""
        config: dict[str, Any] = {"workload": {"name": workload}}
        for group, section in (("model", self.model), ("hardware", self.hardware), ("precision", None)):
            if section or self.get(group):
                config[group] = plain_values(section) if section else {"name": self.get(group)}
        for key, value in self.settings.items():
            group, _, name = key.rpartition(".")
            if key not in (*GROUPS, *_OUTSIDE_CONFIG):
                (config.setdefault(group, {}) if group else config)[name] = value
        if workload == "finetune":
            config["finetune"] = dict(self.finetune or {})
        if "model" in config:
            config["model"].setdefault("name", None)
        return config

    def _section(self, group: str) -> dict[str, Any]:
        name = self.get(group)
        return _option(self.config_dir, group, name) if name and name in _options(self.config_dir, group) else {}


def checked(key: str, value: Any, where: str = "") -> Any:
    """The value as its setting's type."""
    kind, lowest = _TYPES[key], 0 if key == "train.warmup" else 1
    if kind is str:
        if not 0 < len(str(value)) <= MAX_TEXT:
            raise InputError(f"{where}{key} must be 1 to {MAX_TEXT} characters of text.")
        return str(value)
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if key == "finetune.example_spread":
        if not 0 <= number <= 1:
            raise InputError(f"{where}{key}={str(value)[:40]} must be a number from 0 to 1.")
        return number
    if kind is float and 0 < number <= MAX_COUNT:
        return number
    if kind is int and lowest <= number <= MAX_COUNT and number.is_integer():
        return int(number)
    wanted = f"a whole number from {lowest}" if kind is int else "a number above 0 and up"
    raise InputError(f"{where}{key}={str(value)[:40]} must be {wanted} to {MAX_COUNT}.")


def _option_named(config_dir: str | None, group: str, text: str) -> str | None:
    """Our name for it, however it is spelled: `Llama 3.1 8B` is llama31_8b."""
    if group == "hardware":
        name = hardware_named(text, config_dir)
    else:
        options = {_letters(option): option for option in _options(config_dir, group)}
        name = text if text in _options(config_dir, group) else options.get(_letters(text))
    if name is None or name in (_UNSPECIFIED_FP8, "hf"):
        return name
    return _option(config_dir, group, name)["name"]


def _letters(name: str) -> str:
    return re.sub(r"^nvidia|[\W_]", "", name.lower())


@functools.cache
def _options(config_dir: str | None, group: str) -> list[str]:
    return [name for name in Catalog(config_dir).options(group) if name != "auto"]


@functools.cache
def _option(config_dir: str | None, group: str, name: str) -> dict[str, Any]:
    return Catalog(config_dir).option(group, name)
