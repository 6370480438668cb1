"""LoRA's frozen weights are quantized once, through the cache that Transformer Engine has for a step's passes."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from harness.config.spec import PrecisionSpec


class CachedWeights:
    def __init__(self, quantized: Iterable[nn.Module], precision: PrecisionSpec) -> None:
        # Delayed scaling starts from a scale of 1, and has one that fits a weight only in the second step.
        self._steps_to_quantize = 2 if precision.scaling == "delayed" else 1
        for module in quantized:
            module.register_forward_pre_hook(self._say_whether_to_quantize, with_kwargs=True)

    def after_step(self) -> None:
        self._steps_to_quantize -= 1

    def _say_whether_to_quantize(
        self, _: nn.Module, inputs: Any, options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        return inputs, options | {"is_first_microbatch": self._steps_to_quantize > 0}
