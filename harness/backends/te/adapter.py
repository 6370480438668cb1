"""The `te` backend: what differs from plain PyTorch when the decoder runs on Transformer Engine."""

import contextlib
import copy
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed as dist
import transformer_engine.pytorch as te
from torch import Tensor, nn
from transformer_engine.pytorch.quantization import get_align_size_for_quantization

from harness.backends.proof import products_per_linear
from harness.backends.sharding import Whole
from harness.backends.te.across_passes import AcrossPasses
from harness.backends.te.frozen import CachedWeights
from harness.backends.te.layers import GroupedExperts, convert_block, plain_parameter
from harness.backends.te.products import counting_products
from harness.backends.transforms import Forward, block_forward, compile_whole
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.measure.trace import count_operators
from harness.models.decoder import Attention, Block, Decoder, Mlp
from harness.models.router import Router
from harness.precision.te_recipes import require_support, te_recipe

LINEARS_IN: dict[type, int] = {te.Linear: 1, te.LayerNormLinear: 1, te.LayerNormMLP: 2}
# Transformer Engine's modules cannot be compiled whole, so the plain code between them is compiled piece by piece.
_BETWEEN_MODULES: dict[type, tuple[str, ...]] = {
    Attention: ("split_heads",),
    Mlp: ("activate",),
    Router: ("forward", "choose"),
    GroupedExperts: ("dispatch", "activate", "combine"),
}


class TeAdapter:
    def __init__(self, model: Decoder, spec: Spec) -> None:
        require_support(spec.precision)
        _choose_attention(spec)
        self._spec, self._recipe = spec, te_recipe(spec.precision)
        self.layers: dict[str, nn.Module] = {}
        self.products_per_pass = 0
        self._model = model
        self._across_passes: AcrossPasses | None = None
        self._frozen: CachedWeights | None = None
        forward = block_forward(spec.train.recompute, _checkpoint)
        for index, block in enumerate(model.blocks):
            recipe = self._recipe if index in spec.quantized_layers else None
            assert isinstance(block, Block)
            alignment = get_align_size_for_quantization(recipe) if recipe else 1
            convert_block(block, spec.model, alignment, spec.finetune.targets)
            in_its_precision = forward if recipe else functools.partial(in_bf16, forward)
            block.forward = functools.partial(in_its_precision, block)  # type: ignore[method-assign]
            for name, module in block.named_modules(prefix=f"blocks.{index}") if recipe else ():
                if linears := module.num_gemms if type(module) is te.GroupedLinear else LINEARS_IN.get(type(module)):
                    self.layers[name] = module
                    self.products_per_pass += products_per_linear(spec) * linears
        if spec.train.compile:
            compile_between_modules(model)

    def plain_parameter(self, name: str) -> tuple[str, int]:
        return plain_parameter(name, self._spec.model)

    def attach(self, weights: Whole) -> None:
        linears = [each for each in self._model.modules() if type(each) in (*LINEARS_IN, te.GroupedLinear)]
        self._across_passes = AcrossPasses(linears, self.layers.values(), weights, self._spec)

    def quantize_frozen(self) -> None:
        self._frozen = CachedWeights(self.layers.values(), self._spec.precision)

    def before_pass(self, first: bool) -> None:
        if self._across_passes:
            self._across_passes.before_pass(first)

    @contextlib.contextmanager
    def forward_context(self) -> Iterator[None]:
        group = dist.group.WORLD if self._spec.gpus > 1 else None
        try:
            with te.autocast(enabled=self._recipe is not None, recipe=self._recipe, amax_reduction_group=group):
                yield
        except ValueError as error:
            if "No dot product attention backend" not in str(error):
                raise
            raise InputError(
                f"Transformer Engine has no fused kernel for train.attention={self._spec.train.attention} on this "
                "model and GPU; flash needs the flash-attn package. env.NVTE_DEBUG=1 env.NVTE_DEBUG_LEVEL=2 says why."
            ) from None

    def after_step(self) -> None:
        """Transformer Engine updates its delayed scales by itself, after each pass."""
        if self._across_passes:
            self._across_passes.after_step()
        if self._frozen:
            self._frozen.after_step()

    def watch(self, step: Callable[[], object]) -> tuple[int, dict[str, Any]]:
        with counting_products() as tally:
            operators = count_operators(step)
        recipe = {"te_recipe": repr(self._recipe)} if self._recipe else {}
        return tally.products, recipe | {"attention_kernel": _attention_kernel(operators)}

    def unquantized_output(self, layer: Any, *inputs: Any) -> Tensor:
        # A module remembers whether its last call was quantized, and recomputation goes by that. A copy takes the call.
        return in_bf16(copy.copy(layer).forward, *inputs)


def _checkpoint(function: Forward, *inputs: Any) -> Any:
    """Transformer Engine's own, which recomputes with the scales of the first forward pass."""
    return te.checkpoint(function, *inputs, use_reentrant=False)  # type: ignore[arg-type]  # its hint is wrong


def in_bf16(forward: Forward, *inputs: Any) -> Any:
    with te.autocast(enabled=False):
        return forward(*inputs)


def compile_between_modules(model: nn.Module) -> None:
    for kind, methods in _BETWEEN_MODULES.items():
        for method in methods:
            compiled = compile_whole(getattr(kind, method))
            for module in model.modules():
                if isinstance(module, kind):
                    setattr(module, method, functools.partial(compiled, module))


def _choose_attention(spec: Spec) -> None:
    """These switches are its only interface for this. The unfused kernel would report a fraction of the real speed."""
    if spec.device == "cuda":
        os.environ.setdefault("NVTE_UNFUSED_ATTN", "0")
    if spec.train.attention != "auto":
        os.environ["NVTE_FUSED_ATTN"] = str(int(spec.train.attention == "cudnn"))
        os.environ["NVTE_FLASH_ATTN"] = str(int(spec.train.attention == "flash"))


def _attention_kernel(operators: Counter[str]) -> str | None:
    kernels = {"FusedAttnFunc": "cudnn", "FlashAttnFunc": "flash"}
    return next((kernel for function, kernel in kernels.items() if any(function in name for name in operators)), None)
