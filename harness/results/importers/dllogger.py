"""The file of NeMo's DLLogger: a line of JSON for the model's settings, and one for each step."""

from typing import Any

from harness.results.importers.draft import epoch_time, json_after, positive
from harness.results.importers.nemo import NEMO, running_mean_starts, step_of
from harness.results.importers.steps import LogFormat, Step

_MARKER = "DLLL "
_SETTINGS = {
    "cfg/global_batch_size": "train.global_batch",
    "cfg/micro_batch_size": "train.micro_batch",
    "cfg/encoder_seq_length": "train.seq_len",
    "cfg/data/seq_length": "train.seq_len",
    "cfg/tensor_model_parallel_size": "parallel.tp",
    "cfg/pipeline_model_parallel_size": "parallel.pp",
    "cfg/virtual_pipeline_model_parallel_size": "parallel.vp",
    "cfg/context_parallel_size": "parallel.cp",
    "cfg/expert_model_parallel_size": "parallel.ep",
}


def _data(line: str) -> dict[str, Any]:
    data = json_after(line, _MARKER).get("data")
    return data if isinstance(data, dict) else {}


def _step(line: str) -> Step | None:
    return step_of({name: str(value) for name, value in _data(line).items()})


def _settings(line: str) -> dict[str, Any]:
    data = _data(line)
    stated = {key: data[name] for name, key in _SETTINGS.items() if positive(data.get(name))}
    if any(name.startswith("cfg/data/train_ds/") for name in data):  # fine-tuning keeps the base model's length here
        stated.pop("train.seq_len", None)
    if any(name.startswith("cfg/rampup_batch_size") and value not in (None, "None") for name, value in data.items()):
        stated.pop("train.global_batch", None)
    return stated


DLLOGGER = LogFormat(
    "nemo-dllogger",
    _MARKER,
    _step,
    first_step=NEMO.first_step,
    setting_markers=('"PARAMETER"',),
    settings=_settings,
    framework=NEMO.name,
    secondary=True,
    starts=running_mean_starts,
    time=lambda line: epoch_time(positive(json_after(line, _MARKER).get("timestamp"))),
)
