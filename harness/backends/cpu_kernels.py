"""The kernels that only a CPU has, which `cpu_kernels=true` turns on, and their names for a result's `method`.

They make a CPU faster with the same arithmetic. A smoke test leaves them off, since it is there to try a GPU's code.
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.backends.serving.cpu_layers import CpuExperts, TiledLinear
from harness.config.spec import Spec
from harness.measure.cpu_bf16 import widens_bf16
from harness.measure.system import cpu_name
from harness.models.decoder import Attention, CausalAttention, Decoder

_STRIP = 128
_STRIP_LENGTHS = range(2 * _STRIP, 8 * _STRIP + 1, _STRIP)


def use_cpu_kernels(model: Decoder, spec: Spec) -> list[str]:
    """Swaps the kernels for fp32 training into the model, if the job asks for them, and gives their names."""
    if not spec.cpu_kernels or spec.precision.dtype != "float32":
        return []
    if spec.train.seq_len in _STRIP_LENGTHS and not spec.fine_tunes:
        for attention in [module for module in model.modules() if isinstance(module, Attention)]:
            if isinstance(attention.core, CausalAttention):
                attention.core = StripAttention()
    if blas_is_slow():
        model.head.cross_entropy = functools.partial(model.head.cross_entropy, product=onednn_product)
        for module in model.modules():
            if type(module) is nn.Linear and module.bias is None:
                module.__class__ = OneDnnLinear
    return _names(model)


def describe_cpu_kernels(spec: Spec, model: nn.Module | None = None) -> dict[str, Any]:
    """The entry of `method` for a job that asks for them. Its list is empty where none suits the job or the CPU."""
    if not spec.cpu_kernels:
        return {}
    return {"cpu_kernels": ([] if model is None else _names(model)) + ["bf16_gemms_in_fp32"] * widens_bf16(spec)}


def _names(model: nn.Module) -> list[str]:
    names = {
        StripAttention: "attention_strips",
        OneDnnLinear: "onednn_products",
        TiledLinear: "tiled_weights",
        CpuExperts: "expert_lookup",
    }
    present = {type(module) for module in model.modules()}
    return [name for kind, name in names.items() if kind in present]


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
