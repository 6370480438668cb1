"""Serving on the `torch` backend: linear layers are frozen in their precision, and each block compiles whole."""

import contextlib
from collections.abc import Callable
from typing import Any

from torch import nn

from harness.backends.proof import absorbed_linears, quantized_linears
from harness.backends.serving.cpu_layers import for_cpu
from harness.backends.serving.passes import decode_block
from harness.backends.torch_adapter import quantized_products
from harness.backends.transforms import Forward, compile_decode
from harness.config.spec import Spec
from harness.config.support import torch_kernels
from harness.measure.trace import count_operators
from harness.models.moe import Experts, GroupedLinear
from harness.precision.frozen import FrozenLinear
from harness.precision.grouped_products import group_alignment
from harness.precision.quantizers import E4M3
from harness.precision.recipe import Recipe


class TorchLayers:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._recipe = Recipe(spec.precision.scaling, E4M3, torch_kernels(spec))
        self._linears, self._absorbed = quantized_linears(spec), absorbed_linears(spec)
        self.quantized_linears = 0

    def convert(self, index: int, block: nn.Module) -> None:
        for name, module in list(block.named_modules()):
            if f"blocks.{index}.{name}" in self._absorbed:
                continue
            if index not in self._spec.quantized_layers:
                if self._spec.cpu_kernels and (faster := for_cpu(module)) is not module:
                    block.set_submodule(name, faster)
                continue
            if isinstance(module, Experts):
                module.alignment = group_alignment(self._recipe.scaling, self._recipe.kernels)
                continue
            if isinstance(module, GroupedLinear):
                frozen = FrozenLinear(module.weight.unflatten(0, (module.experts, -1)), None, self._recipe)
            elif isinstance(module, nn.Linear) and f"blocks.{index}.{name}" in self._linears:
                frozen = FrozenLinear(module.weight, module.bias, self._recipe)
            else:
                continue
            block.set_submodule(name, frozen)
            self.quantized_linears += 1

    def compiled(self, block_pass: Forward) -> Forward:
        return compile_decode(block_pass, tuned=self._spec.infer.tune_kernels and block_pass is decode_block)

    def context(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def watch(self, step: Callable[[], object]) -> tuple[int, dict[str, Any]]:
        kernels = {"dense_kernel": self._recipe.kernels.dense}
        kernels |= {"grouped_kernel": self._recipe.kernels.grouped} if self._spec.model.experts else {}
        return quantized_products(count_operators(step)), kernels if self.quantized_linears else {}
