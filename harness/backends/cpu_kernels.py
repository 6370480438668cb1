"""Faster kernels for fp32 training on a CPU. Small jobs, which are there to try a GPU's code, get none of them."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.config.spec import Spec
from harness.measure.system import cpu_name
from harness.models.decoder import Attention, Decoder

_STRIP = 128
_STRIP_LENGTHS = range(2 * _STRIP, 8 * _STRIP + 1, _STRIP)
_LEAST_HIDDEN, _LEAST_TOKENS = 256, 1024


def use_cpu_kernels(model: Decoder, spec: Spec) -> list[str]:
    """Gives the names of those that the job gains from."""
    train = spec.train
    used: list[str] = []
    large = spec.model.hidden >= _LEAST_HIDDEN and train.micro_batch * train.seq_len >= _LEAST_TOKENS
    if spec.device != "cpu" or spec.precision.dtype != "float32" or not large:
        return used
    if train.seq_len in _STRIP_LENGTHS:
        used.append("attention_strips")
        for attention in [module for module in model.modules() if isinstance(module, Attention)]:
            attention.core = StripAttention()
    if blas_is_slow():
        used.append("onednn_products")
        model.head.cross_entropy = functools.partial(model.head.cross_entropy, product=onednn_product)
        for module in model.modules():
            if type(module) is nn.Linear and module.bias is None:
                module.__class__ = OneDnnLinear
    return used


class StripAttention(nn.Module):
    """SDPA's CPU kernel skips masked keys only 512 at a time. Here a strip of queries gets just the keys up to it."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        length, key_heads = k.shape[1:3]
        group = q.size(2) // key_heads
        rows = q.unflatten(2, (key_heads, group)).transpose(1, 2).flatten(2, 3)  # a group's heads share its products
        k, v = k.transpose(1, 2), v.transpose(1, 2)
        # The last strip's mask. Every other strip's is its right-hand part.
        positions = torch.arange(_STRIP * group)[:, None] // group + length - _STRIP
        mask = torch.where(torch.arange(length) > positions, -torch.inf, 0)
        strips = [
            F.scaled_dot_product_attention(strip, k[:, :, :end], v[:, :, :end], mask[:, -end:])
            for strip, end in zip(rows.split(_STRIP * group, dim=2), range(_STRIP, length + 1, _STRIP), strict=True)
        ]
        return torch.cat([strip.unflatten(2, (_STRIP, group)).transpose(1, 2) for strip in strips], dim=1).flatten(2)


def blas_is_slow() -> bool:
    """torch multiplies fp32 with MKL, which is slower than oneDNN on AMD's processors with AVX-512."""
    built_in = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return built_in and "AMD" in cpu_name() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def onednn_product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    product = _linear(a, b.T)
    return product if out is None else out.copy_(product)


class OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight)


@torch.library.custom_op("harness::onednn_linear", mutates_args=())
def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


@_linear.register_fake
def _shape(x: Tensor, weight: Tensor) -> Tensor:
    return x.new_empty(*x.shape[:-1], len(weight))


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
    x, weight = ctx.saved_tensors
    # oneDNN would first copy a transposed left operand, which makes the weight's gradient slower there.
    return _linear(gradient, weight.T), gradient.flatten(0, -2).T @ x.flatten(0, -2)


_linear.register_autograd(_backward, setup_context=_save)
