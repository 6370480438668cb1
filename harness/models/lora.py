"""LoRA: a low-rank product added to the output of a frozen GEMM, and its starting values."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.lora import DOWN, UP, adapted_gemms, named_blocks
from harness.architecture.weights import Weight
from harness.config.spec import FinetuneSpec, Spec
from harness.models.weights import INIT_STD, RandomWeights, WeightSource


class LoraLinear(nn.Module):
    """`base` may be any backend's linear layer. The adapter's own GEMMs are never quantized."""

    def __init__(self, base: nn.Module, gemm: Weight, finetune: FinetuneSpec) -> None:
        super().__init__()
        self.base, self.scale = base, finetune.alpha / finetune.rank
        self.lora_a = nn.Linear(gemm.columns or 1, finetune.rank, bias=False, device="meta")
        self.lora_b = nn.Linear(finetune.rank, gemm.rows, bias=False, device="meta")

    def forward(self, x: Tensor) -> Tensor:
        narrow = F.linear(x, self.lora_a.weight.to(x.dtype)) * self.scale
        return self.base(x) + F.linear(narrow, self.lora_b.weight.to(x.dtype))


def adapted_modules(spec: Spec) -> dict[str, Weight]:
    """The GEMMs that get an adapter, by their modules' names in the plain decoder."""
    blocks = named_blocks(spec.model) if spec.uses_lora else ()
    gemms = ((block, *gemm) for block, layer in blocks for gemm in adapted_gemms(layer, spec.finetune.targets).items())
    return {f"{block}.{name}": weight for block, name, weight in gemms}


def add_adapters(model: nn.Module, spec: Spec) -> None:
    """To a decoder on `meta`. Only they will train."""
    model.requires_grad_(False)
    for name, gemm in adapted_modules(spec).items():
        model.set_submodule(name, LoraLinear(model.get_submodule(name), gemm, spec.finetune))


def without_wrapper(name: str) -> str:
    """The name that a frozen parameter had before it got an adapter."""
    return name.replace(".base.", ".")


class WithAdapters:
    """Another source's weights, and adapters as NVIDIA starts them: A by Xavier's normal rule, and B at zero."""

    def __init__(self, source: WeightSource, spec: Spec) -> None:
        self._source, self._random, self._rank = source, RandomWeights(spec.model, spec.seed), spec.finetune.rank

    def fill(self, name: str, rows: Tensor, first_row: int) -> None:
        if name.endswith(f".{UP}.weight"):
            rows.zero_()
        elif name.endswith(f".{DOWN}.weight"):
            self._random.fill(name, drawn := torch.empty_like(rows, dtype=torch.float32), first_row)
            rows.copy_(drawn * (math.sqrt(2 / (self._rank + rows.size(1))) / INIT_STD))
        else:
            self._source.fill(name, rows, first_row)
