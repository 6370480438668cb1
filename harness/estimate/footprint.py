"""What a training rank holds at one moment of a step."""

from typing import NamedTuple

from harness.config.spec import Spec

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "uint8": 1}
_BLOCK_SCALED_BYTES = {"mx": 1 + 1 / 32, "nvfp4": 0.5 + 1 / 16}


class Footprint(NamedTuple):
    weights: float
    gradients: float
    optimizer: float
    activations: float = 0
    logits: float = 0
    buffers: float = 0


def quantized_bytes(scaling: str) -> float:
    """Of one value, with its share of the scales. FP8's other scales add next to nothing."""
    return _BLOCK_SCALED_BYTES.get(scaling, 1)


def te_layouts(spec: Spec) -> int:
    """Of a quantized weight. Only Blackwell multiplies by the transpose of a tensor with one scale without a copy."""
    one_scale = spec.precision.scaling in ("current", "delayed")
    return 1 if one_scale and (spec.hardware.compute_capability or 0) >= 10 else 2
