"""What Megatron's own layers lack without Transformer Engine, on a GPU as on a CPU."""

import copy
import functools
import importlib
import importlib.util
from typing import Any

import torch
import torch.nn.functional as F
from megatron.core.models.backends import WrappedTorchNorm
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import multi_latent_attention, multi_token_prediction
from megatron.core.transformer.moe import moe_layer, moe_utils
from megatron.core.transformer.spec_utils import ModuleSpec
from torch import Tensor, nn


class _ZeroCentredRmsNorm(nn.RMSNorm):
    zero_centered_gamma = True

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight + 1, self.eps)


def _norm(_: type, config: Any, hidden_size: int, eps: float = 1e-5, **__: Any) -> nn.Module:
    """Megatron's wrapper of torch's norms refuses sequence parallelism and zero-centred weights."""
    kind = nn.LayerNorm if config.normalization == "LayerNorm" else nn.RMSNorm
    norm = (_ZeroCentredRmsNorm if config.layernorm_zero_centered_gamma else kind)(hidden_size, eps=eps)
    for parameter in norm.parameters():
        parameter.sequence_parallel = config.sequence_parallel  # type: ignore[attr-defined]
    return norm


class _UnsplitLinear(nn.Linear):
    """The experts' latent projections, which every tensor-parallel rank holds whole."""

    def __init__(self, inputs: int, outputs: int, config: Any, bias: bool, **_: Any) -> None:
        super().__init__(inputs, outputs, bias, dtype=config.params_dtype)
        for parameter in self.parameters():
            parameter.sequence_parallel = config.sequence_parallel  # type: ignore[attr-defined]

    def forward(self, x: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return super().forward(x), None


@functools.cache
def complete_local_layers() -> None:
    WrappedTorchNorm.__new__ = _norm  # type: ignore[assignment, method-assign]
    vars(moe_utils).setdefault("te_general_gemm", None)  # 0.16 leaves the name undefined
    vars(moe_layer).update(HAVE_TE=True, TELinear=_UnsplitLinear)  # it asks only before the latent projections
    # 0.21 asks isinstance of classes that are mocks without Transformer Engine.
    vars(multi_token_prediction)["is_inference_column_parallel_linear"] = lambda _: False
    vars(multi_latent_attention)["HAVE_TE"] = False  # its imports of those mocks succeed
    vars(multi_latent_attention)["QuantizedTensor"] = ()  # no tensor is one


def allow_expert_biases(chunk: nn.Module) -> None:
    """An expert adds its bias in place, which autograd forbids on the view that a layer returns without EP."""
    for name, module in chunk.named_modules():
        if ".local_experts." in name and isinstance(module, RowParallelLinear) and module.bias is not None:
            module.register_forward_hook(lambda _module, _inputs, outputs: (outputs[0].clone(), outputs[1]))


def has_fla() -> bool:
    return torch.cuda.is_available() and importlib.util.find_spec("fla") is not None


@functools.cache
def allow_delta_net_without_fla() -> None:
    """Megatron has the recurrence in plain torch, but will not build the layer unless fla imports."""
    package = importlib.import_module("megatron.core.ssm.gated_delta_net")
    module: Any = getattr(package, "common", package)
    module.HAVE_FLA = True
    module.l2norm = lambda x, dim=-1, eps=1e-6: x * torch.rsqrt(x.square().sum(dim, keepdim=True) + eps)
    layer: Any = package.GatedDeltaNet
    build = layer.__init__

    def build_in_plain_torch(self: Any, config: Any, *arguments: Any, **options: Any) -> None:
        # `deterministic_mode` selects that code. Set for the whole model, it would also slow attention down.
        own = copy.copy(config)
        own.deterministic_mode, own.gdn_kernel_backend = True, "torch"
        build(self, own, *arguments, **options)

    layer.__init__ = build_in_plain_torch


def with_local_delta_net(layer: ModuleSpec) -> ModuleSpec:
    """Megatron's spec for this layer exists only for Transformer Engine."""
    from megatron.core.ssm.gated_delta_net import GatedDeltaNet, GatedDeltaNetSubmodules

    layer = copy.deepcopy(layer)
    parts = GatedDeltaNetSubmodules(in_proj=ColumnParallelLinear, out_norm=WrappedTorchNorm, out_proj=RowParallelLinear)
    layer.submodules.self_attention = ModuleSpec(module=GatedDeltaNet, submodules=parts)  # type: ignore[attr-defined]
    return layer
