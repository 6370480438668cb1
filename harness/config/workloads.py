"""Which workload a job is, and which settings each workload takes. `workloads/table.py` has the rest of each entry."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from harness.config.errors import InputError, suggestion
from harness.config.spec import (
    GOODPUT_SECTIONS,
    IN_PROCESS_ONLY,
    SERVE_SETTINGS,
    SERVER_ONLY,
    SUITE_KEYS,
    TRAIN_FOR_INFERENCE,
    Spec,
    WorkloadSpec,
)

BENCH = "bench"  # the system benchmark's name
_STORED_FOR_BENCH = ("hardware", "device", "gpus", "env", "label", "provider")
_FOR_BENCH = (*_STORED_FOR_BENCH, "cluster", "store", "repeats")
_FOR_A_SERVER = (
    "workload", "infer", "usecase", "budget", "model", "precision", "hardware", "gpus", "data.tokenizer", "seed",
    "repeats", "label", "provider", "store", "data.path", "data.text_key",
)  # fmt: skip


@dataclass(frozen=True)
class Settings:
    """The settings that one workload takes."""

    name: str  # as `workload=` and a result spell it
    own_sections: tuple[str, ...] = ()  # typing one of these chooses the workload
    extends_recipes: bool = False  # whether that also holds on top of a pretraining recipe
    why_idle: Callable[[str], str | None] = lambda key: None  # why a setting would do nothing, if it would
    stored: Callable[[dict[str, Any]], dict[str, Any]] = dict  # the part of a job's config that its result keeps
    has_model: bool = True  # whether it builds a model here, which must fit and can be planned or rehearsed


def bench_config(config: dict[str, Any]) -> dict[str, Any]:
    """Keeps the settings that bear on the system benchmark, which has no model."""
    return {"workload": {"name": BENCH}} | {
        key: config[key] for key in (*_STORED_FOR_BENCH, *SUITE_KEYS) if key in config
    }


def _idle_in_process(key: str) -> str | None:
    section, _, name = key.partition(".")
    if section == "infer" and name.partition(".")[0] in SERVER_ONLY and name not in ("endpoint", "serve"):
        return "it needs infer.serve" if name in SERVE_SETTINGS else "it needs infer.endpoint or infer.serve"
    if section == "train" and name not in TRAIN_FOR_INFERENCE:
        return "inference is sized by infer.input_len, output_len, concurrency and requests"
    return None


def _idle_with_own_server(key: str) -> str | None:
    section, _, name = key.partition(".")
    if section in ("env", "device", "cluster") or name in SERVE_SETTINGS or not _idle_against_a_server(key):
        return None
    return "the server of infer.serve runs the model. infer.serve_args adds to its command"


def _idle_against_a_server(key: str) -> str | None:
    section, _, name = key.partition(".")
    if section == "infer" and name in SERVE_SETTINGS:
        return "it needs infer.serve"
    if (section == "infer" and name in IN_PROCESS_ONLY) or not {section, key}.intersection(_FOR_A_SERVER):
        return "the server at infer.endpoint runs the model"
    return None


def _idle_in_finetuning(key: str) -> str | None:
    return {
        "data.text_key": "finetune.prompt_key and finetune.answer_key name the fields of an example",
        "model.aux_loss_coeff": "fine-tuning does not balance the routers",
    }.get(key)


def _idle_in_bench(key: str) -> str | None:
    if key.partition(".")[0] in ("workload", *_FOR_BENCH):
        return None
    return f"the system benchmark runs no model. It takes {', '.join(_FOR_BENCH)}"


PRETRAIN = Settings("pretrain")
FINETUNE = Settings("finetune", ("finetune",), why_idle=_idle_in_finetuning)
INFERENCE = Settings("inference", ("infer", "usecase"), why_idle=_idle_in_process)
SERVER = Settings("inference", why_idle=_idle_against_a_server, has_model=False)  # infer.endpoint chooses it
OWN_SERVER = Settings("inference", why_idle=_idle_with_own_server, has_model=False)  # infer.serve does
GOODPUT = Settings("goodput", GOODPUT_SECTIONS, extends_recipes=True)
SYSTEM_BENCH = Settings(BENCH, why_idle=_idle_in_bench, stored=bench_config, has_model=False)
_BY_NAME = {settings.name: settings for settings in (PRETRAIN, FINETUNE, INFERENCE, GOODPUT, SYSTEM_BENCH)}


def settings_of(config: Mapping[str, Any]) -> Settings:
    """Chooses the workload of a config, as composed or as stored. Nothing else makes this choice."""
    if (name := config["workload"]["name"]) not in _BY_NAME:
        raise InputError(f"workload.name: unknown value {name!r}. {suggestion(str(name), _BY_NAME)}")
    if name == SERVER.name and config.get("infer", {}).get("serve") is not None:
        return OWN_SERVER
    on_server = name == SERVER.name and config.get("infer", {}).get("endpoint") is not None
    return SERVER if on_server else _BY_NAME[name]


def with_workload(values: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """A setting that only one workload has chooses that workload, unless another was named."""
    for owner in _BY_NAME.values():
        key = next((key for key in sorted(typed) if key.partition(".")[0] in owner.own_sections), None)
        if key and (name := values["workload"]["name"]) != owner.name:
            if "workload" in typed or name != PRETRAIN.name or (values["recipe"] and not owner.extends_recipes):
                raise InputError(f"{key} is for workload={owner.name}, and this job is {name}.")
            values = values | {"workload": {"name": owner.name}}
    refuse_idle(settings_of(values), typed)
    return values


def takes(settings: Settings, key: str) -> bool:
    """Whether a job of this workload can be given the setting, and stay of that workload."""
    section = key.partition(".")[0]
    others = (each for each in _BY_NAME.values() if each.name != settings.name)
    return not settings.why_idle(key) and not any(section in other.own_sections for other in others)


def refuse_idle(settings: Settings, typed: Collection[str]) -> None:
    for key in sorted(typed):
        if why := settings.why_idle(key):
            raise InputError(f"{key} would do nothing: {why}.")


def with_bench_flag(spec: Spec, bench: bool) -> Spec:
    """Earlier releases stated the system benchmark as a pretraining Spec with a `bench` flag beside it."""
    return dataclasses.replace(spec, workload=WorkloadSpec(name=BENCH)) if bench else spec
