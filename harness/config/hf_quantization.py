"""The number format of a quantized Hugging Face checkpoint, which each quantizer states in its own way."""

import contextlib
import re
from typing import Any

from harness.config.errors import InputError
from harness.config.hub import ModelFiles
from harness.config.text_files import read_json_object

_PRECISIONS = {"FP8": "fp8", "MXFP8": "fp8mx", "NVFP4": "nvfp4"}
_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}
_MODEL_OPTIMIZER = {"fp8": "fp8cs", "fp8_per_channel_per_token": "fp8row", "mxfp8": "fp8mx", "nvfp4": "nvfp4"}


def checkpoint_format(files: ModelFiles) -> str | None:
    """Such as `FP8` or `4-bit awq`. None for weights that are not quantized."""
    config = read_json_object(files.require("config.json"), max_mib=1)
    stated = config.get("quantization_config") or config.get("compression_config")
    # Model Optimizer may say it in a file of its own. An offline node cannot ask the Hub whether there is one.
    if not stated and files.folder and (path := files.find("hf_quant_config.json")):
        stated = read_json_object(path, max_mib=1).get("quantization")
    return _format_of(_object(stated)) if stated else None


def precision_advice(number_format: str) -> str:
    if precision := _PRECISIONS.get(number_format):
        return f"precision={precision} to match it, or precision=bf16 for the model unquantized"
    return "precision=bf16, precision=fp8 or precision=nvfp4: the harness has no such format"


def _format_of(stated: dict[str, Any]) -> str:
    method = str(stated.get("quant_algo") or stated.get("quant_method") or "an unnamed format")[:40].lower()
    if named := next((name for name in ("MXFP8", "MXFP4", "NVFP4", "FP8") if name.lower() in method), None):
        return named
    group = next(iter(_object(stated.get("config_groups")).values()), None)
    weights = _object(_object(group).get("weights"))
    bits = (
        weights.get("num_bits") or stated.get("bits") or next((n for n in (4, 8) if stated.get(f"load_in_{n}bit")), 0)
    )
    if weights.get("type") == "float" and bits in (4, 8):
        return f"MXFP{bits}" if weights.get("group_size") == 32 else "FP8" if bits == 8 else "NVFP4"
    return f"{bits}-bit {method}" if bits in range(1, 17) else method


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def stored_precision(files: ModelFiles, config: dict[str, Any]) -> tuple[str, bool]:
    """The name of the format that a server runs the checkpoint in, and whether that is quantized.

    Only a format that quantizes the activations too, as ours do, gets the name of one of conf/precision.
    """
    text = _object(config.get("text_config")) | {key: value for key, value in config.items() if value}
    stated = _object(text.get("quantization_config") or text.get("compression_config"))
    if not stated:
        with contextlib.suppress(InputError):  # what an offline node cannot fetch, its server cannot either
            if path := files.find("hf_quant_config.json"):
                stated = _object(read_json_object(path, max_mib=1).get("quantization")) or {"quant_algo": "modelopt"}
    if not stated:
        return _DTYPES.get(str(text.get("dtype") or text.get("torch_dtype")), "unstated"), False
    if algorithm := str(stated.get("quant_algo") or "")[:40].lower():
        return _MODEL_OPTIMIZER.get(algorithm) or _plain(algorithm), True
    number_format = _format_of(stated)
    groups = [_object(group) for group in _object(stated.get("config_groups")).values()]
    if len({_format_of(stated | {"config_groups": {"only": group}}) for group in groups}) > 1:
        return "mixed", True
    if groups and not all(group.get("input_activations") for group in groups):
        return f"{_plain(number_format)}_weights_only", True
    if number_format != "FP8":
        return _PRECISIONS.get(number_format) or _plain(number_format), True
    strategy = _object(groups[0].get("weights")).get("strategy") if groups else None
    if stated.get("weight_block_size") or strategy == "block":
        return "fp8block", True
    return "fp8row" if strategy == "channel" or stated.get("quant_method") == "fbgemm_fp8" else "fp8cs", True


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower())
