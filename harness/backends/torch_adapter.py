"""The `torch` backend: the plain decoder, with its linear layers swapped for quantized ones and its blocks compiled."""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.whole import architecture_of
from harness.backends.cpu_kernels import describe_cpu_kernels, use_cpu_kernels
from harness.backends.latent_kernels import choose_latent_kernel
from harness.backends.proof import passes_through, products_per_linear, quantized_linears, quantized_modules
from harness.backends.sharding import Whole
from harness.backends.step_weights import StepWeights
from harness.backends.transforms import (
    block_forward,
    compile_around_rule,
    compile_whole,
    fuse_rotation,
    keeping_the_stream,
    torch_checkpoint,
)
from harness.backends.window_kernels import use_window_kernels
from harness.config.spec import Spec
from harness.config.support import torch_kernels
from harness.estimate.kept_in_a_step import packs_heads
from harness.measure.trace import attention_kernel, count_operators
from harness.models.decoder import Block, Decoder
from harness.models.delta_net import DeltaNet
from harness.models.delta_rule import fla_delta_rule
from harness.models.mamba import Mamba
from harness.models.mamba_scan import fused_scan
from harness.models.moe import Experts, GroupedLinear
from harness.models.packed_attention import packed_kernel
from harness.precision.delayed import DelayedScales
from harness.precision.grouped import grouped_linear
from harness.precision.grouped_products import group_alignment
from harness.precision.linear import PRODUCT_OPERATORS, QuantizedLinear
from harness.precision.quantizers import E4M3, E5M2
from harness.precision.recipe import Recipe
from harness.precision.sharded_frozen import ShardedFrozenLinear

# Padding keeps every group non-empty: grouped_mm has given garbage weight gradients for empty ones on Blackwell.
_BF16_GROUP_ROWS = 8


class TorchAdapter:
    def __init__(self, model: Decoder, spec: Spec, device: torch.device) -> None:
        self.layers: dict[str, Any] = {}
        self.products_per_pass = 0
        self._spec, self._kernels = spec, torch_kernels(spec)
        self._grouped = {name for name, module in model.named_modules() if isinstance(module, GroupedLinear)}
        self._handles: dict[QuantizedLinear, Tensor] = {}
        self._step_weights: StepWeights | None = None
        precision = spec.precision
        recipe = Recipe(precision.scaling, E5M2 if precision.gradient_format == "e5m2" else E4M3, self._kernels)
        expert_recipe = dataclasses.replace(recipe, gradient_dtype=E4M3)  # torch's grouped kernels take nothing else
        for module in model.modules():
            if isinstance(module, Experts) and precision.dtype == "bfloat16":
                module.alignment = _BF16_GROUP_ROWS
        linears = quantized_linears(spec)
        for prefix in quantized_modules(spec):
            for name, module in list(model.get_submodule(prefix).named_modules(prefix=prefix)):
                if isinstance(module, Experts):
                    module.alignment = group_alignment(precision.scaling, self._kernels)
                elif isinstance(module, nn.Linear) and name in linears:
                    self._swap(model, name, QuantizedLinear(module.weight, module.bias, recipe), calls=1)
                elif isinstance(module, GroupedLinear):
                    calls = module.experts if self._kernels.grouped == "loop" else 1
                    self._swap(model, name, QuantizedLinear(module.weight, None, expert_recipe), calls)
        self.delayed = None
        if precision.scaling == "delayed":
            self.delayed = DelayedScales(list(self.layers.values()), precision.amax_history, device)
        self._fla_rule = fla_delta_rule(device, precision.dtype) if spec.model.gdn_layers else None
        self._window_kernel = {} if spec.fine_tunes else use_window_kernels(model, spec.train.seq_len, device)
        scan = fused_scan(device, precision.dtype) if spec.model.mamba_layers else None
        self._scan_kernel = scan[0] if scan else "torch"
        self._fused_scan = scan[1] if scan else None
        self._latent_kernel = choose_latent_kernel(model, spec, device)
        use_cpu_kernels(model, spec)
        self._cpu_kernels = describe_cpu_kernels(spec, model)
        if packs_heads(spec):
            fuse_rotation(model)
        self._bind_forwards([module for module in model.modules() if isinstance(module, Block)])

    def plain_parameter(self, name: str) -> tuple[str, int]:
        return name, 0

    def attach(self, weights: Whole) -> None:
        spec = self._spec
        experts = {layer: self._experts_in(name) for name, layer in self.layers.items()}
        for layer, count in experts.items() if spec.fuses_wgrad or spec.quantizes_once else ():
            gradients = weights.gradient_sum(layer.weight)
            self._handles[layer] = gradients.handle
            layer.fuses_wgrad = spec.fuses_wgrad and (gradients.on_triton or not count)
        if spec.quantizes_once and experts:
            self._step_weights = StepWeights(experts, weights, spec.train.compile)

    def quantize_frozen(self) -> None:
        for name, layer in self.layers.items() if self._spec.shards == 1 else ():  # a shard was filled with codes
            layer.step_weight = layer.quantized_for_good(layer.weight, self._experts_in(name))
            if not self._spec.precision.report_error:  # which compares with the weight itself
                layer.weight = nn.Parameter(layer.weight.new_empty(len(layer.weight), 0), requires_grad=False)

    def before_pass(self, first: bool) -> None:
        for layer, handle in self._handles.items() if first else ():
            layer.handle = handle
        if first and self._step_weights:
            self._step_weights.renew()

    def forward_context(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def after_step(self) -> None:
        for layer in self._handles:
            layer.handle = layer.step_weight = None
        if self.delayed:
            self.delayed.update()

    def watch(self, step: Callable[[], object]) -> tuple[int, dict[str, Any]]:
        operators = count_operators(step)
        attention = {"attention_kernel": attention_kernel(operators) or self._unseen_packed_kernel()}
        return quantized_products(operators), self._describe_kernels() | attention | self._window_kernel

    def unquantized_output(self, layer: Any, *inputs: Any) -> Tensor:
        return _exact_output(layer, *inputs)

    def _bind_forwards(self, blocks: list[Any]) -> None:
        train = self._spec.train
        eager = block_forward(train.recompute, torch_checkpoint)
        whole = compile_whole(keeping_the_stream if train.recompute == "none" else eager) if train.compile else eager
        fused: dict[type, Any] = {DeltaNet: self._fla_rule, Mamba: self._fused_scan}
        for block in blocks:
            forward = whole
            if rule := fused.get(type(block.attention)):
                block.attention.rule, forward = rule, eager
                if train.compile:
                    compile_around_rule(block)
            block.forward = functools.partial(forward, block)

    def _describe_kernels(self) -> dict[str, Any]:
        described = self._cpu_kernels | self._latent_kernel
        if self._spec.model.gdn_layers:
            described["delta_rule_kernel"] = "fla" if self._fla_rule else "torch"
        if self._spec.model.mamba_layers:
            described["mamba_kernel"] = self._scan_kernel
        if not self.layers:
            return described
        described["dense_kernel"] = self._kernels.dense
        if self._spec.model.experts:
            described["grouped_kernel"] = self._kernels.grouped
            described["expert_gradient_format"] = "e2m1" if self._spec.precision.scaling == "nvfp4" else "e4m3"
        return described

    def _unseen_packed_kernel(self) -> str | None:
        """FlexAttention and the plain kernel leave no operator of their own to count."""
        spec = self._spec
        attends = spec.fine_tunes and any(part.kv_width for part in architecture_of(spec.model).parts)
        kernel = packed_kernel(spec.device, getattr(torch, spec.precision.dtype), spec.model.attention_sinks)
        return kernel if attends and kernel != "flash" else None

    def _experts_in(self, name: str) -> int:
        return self._spec.model.experts * (name in self._grouped)

    def _swap(self, model: Decoder, name: str, layer: QuantizedLinear, calls: int) -> None:
        if self._spec.shards_frozen_codes:
            layer = ShardedFrozenLinear(layer, self._experts_in(name), self._spec.shards)
        model.set_submodule(name, layer)
        self.layers[name] = layer
        self.products_per_pass += products_per_linear(self._spec) * calls * passes_through(self._spec, name)


def quantized_products(operators: Counter[str]) -> int:
    # With max-autotune, Inductor may put a Triton template in place of the operator.
    templates = sum(count for name, count in operators.items() if name.startswith("triton_tem") and "scaled_mm" in name)
    return templates + sum(operators[name] for name in PRODUCT_OPERATORS)


def _exact_output(layer: QuantizedLinear, x: Tensor, ends: Tensor | None = None) -> Tensor:
    weight = layer.weight.to(x.dtype).float()
    if ends is None:
        return F.linear(x.float(), weight, None if layer.bias is None else layer.bias.float())
    rows = grouped_linear(x.float(), weight.unflatten(0, (len(ends), -1)), ends)
    return torch.where(torch.arange(len(x), device=x.device)[:, None] < ends[-1], rows, 0)
