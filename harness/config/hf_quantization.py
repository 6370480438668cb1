"""The number format of a quantized Hugging Face checkpoint, which each quantizer states in its own way."""

from typing import Any

from harness.config.hub import ModelFiles
from harness.config.text_files import read_json_object

_PRECISIONS = {"FP8": "fp8", "MXFP8": "fp8mx", "NVFP4": "nvfp4"}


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
