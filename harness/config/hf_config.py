"""A Hugging Face model as settings, read by the family that its config.json names."""

from typing import Any

from harness.architecture.family import known_families
from harness.architecture.hf import HfConfig, UnsupportedConfig
from harness.config.errors import InputError
from harness.config.hf_quantization import checkpoint_format, precision_advice
from harness.config.hub import ModelFiles
from harness.config.text_files import read_json_object

FAMILIES = tuple(name for name, family in known_families().items() if family.read_config)
_ALWAYS_STATED = {"qk_norm": False, "bias": False}
_FINE_TUNING_LR = 2e-5  # a pretraining rate would wreck trained weights in the first steps


def read_model(source: str, revision: str | None, weights: str | None) -> dict[str, Any]:
    files = ModelFiles("model.source", source, revision)
    path = files.require("config.json")
    config = read_json_object(path, max_mib=1)
    try:
        shape = model_settings(config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    weights = weights or ("pretrained" if files.has_weights() else "random")
    if weights == "pretrained":
        if quantized := checkpoint_format(files):
            raise InputError(
                f"model.source: {source} holds quantized weights ({quantized}), which cannot be loaded. "
                f"Add model.weights=random, and {precision_advice(quantized)}."
            )
        shape["bench_lr"] = _FINE_TUNING_LR
    folder = files.folder
    commit = None if folder else path.parent.name  # the Hub's cache names a snapshot after its commit
    return shape | {"name": "hf", "source": str(folder or source), "revision": commit, "weights": weights}


def model_settings(config: dict[str, Any]) -> dict[str, Any]:
    if text_only := isinstance(text_model := config.get("text_config"), dict):
        config = {key: config.get(key) for key in ("model_type", "tie_word_embeddings")} | text_model
    model_type = config.get("model_type")
    for name, family in known_families().items():
        if family.read_config and model_type in (name, *family.other_model_types):
            try:
                settings = family.read_config(fields := HfConfig(config))
            except UnsupportedConfig as error:
                raise InputError(str(error)) from None
            return (
                _ALWAYS_STATED | settings | {"family": name, "text_only": text_only, "ignored": tuple(fields.ignored)}
            )
    raise InputError(f"model_type is {model_type!r}; the supported ones are {', '.join(FAMILIES)}.")
