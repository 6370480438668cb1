"""`train.fused_wgrad` and `train.quantize_once`, through the switches that Transformer Engine has for Megatron."""

from collections.abc import Collection
from typing import Any

import transformer_engine
from torch import nn
from torch.torch_version import TorchVersion

from harness.backends.sharding import Whole
from harness.config.spec import Spec
from harness.precision.gradient_sum import GradientSum

# 2.14 looks for `overwrite_main_grad` on a saved copy of the weight, which may lack it, and then adds to what is there.
_OVERWRITES = TorchVersion(transformer_engine.__version__) >= "2.15"


class AcrossPasses:
    def __init__(
        self, linears: Collection[nn.Module], quantized: Collection[nn.Module], weights: Whole, spec: Spec
    ) -> None:
        self._first: bool | None = None  # None outside a step, where every call quantizes for itself
        self._fused: Collection[Any] = linears if spec.fuses_wgrad else ()
        matrices = [each for module in self._fused for each in module.parameters() if each.dim() == 2]
        self._sums: list[tuple[Any, GradientSum]] = [(each, weights.gradient_sum(each)) for each in matrices]
        for module in quantized if spec.quantizes_once else ():
            module.register_forward_pre_hook(self._say_which_pass, with_kwargs=True)

    def before_pass(self, first: bool) -> None:
        self._first = first
        for module in self._fused:
            module.fuse_wgrad_accumulation = True
        for weight, gradients in self._sums:
            weight.main_grad, started = gradients.claim()
            weight.overwrite_main_grad = not started
            if not started and not _OVERWRITES:
                weight.main_grad.zero_()

    def after_step(self) -> None:
        self._first = None
        for module in self._fused:
            module.fuse_wgrad_accumulation = False
        for weight, _ in self._sums:  # the update has taken the sum, whose memory this would hold
            weight.main_grad = None

    def _say_which_pass(self, _: nn.Module, inputs: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return inputs, options | {"is_first_microbatch": self._first}
