"""LoRA on Megatron's linear layers, local or Transformer Engine's. Each keeps its class, and gains an adapter.

An adapter's wide side is split as its GEMM's is, and the other weight is whole on every rank. So tensor-parallel ranks
exchange only the narrow product between the two.
"""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from megatron.core import parallel_state, tensor_parallel
from torch import Tensor, nn

from harness.architecture.lora import DOWN, UP
from harness.architecture.weights import Weight
from harness.backends.megatron.weights import plain_gemm
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.models.lora import adapted_modules
from harness.models.weights import WeightSource


class Adapter(nn.Module):
    def __init__(self, name: str, gemm: Weight, base: Any, spec: Spec, config: Any) -> None:
        super().__init__()
        rank, ranks = spec.finetune.rank, config.tensor_model_parallel_size
        self.name, self.scale, self.ran = name, spec.finetune.alpha / rank, False
        self._by_tokens: bool = config.sequence_parallel
        rows, columns = base.weight.shape
        # Local layers split latent attention's down-projections too.
        self._split = None if ranks == 1 else gemm.split or ("rows" if rows < gemm.rows else None)
        own_rows = gemm.rows // ranks if self._split == "rows" else gemm.rows
        self._spare_rows = rows - own_rows  # a DeltaNet's projection ends with `ba`, which takes no adapter
        like = {"dtype": config.params_dtype, "device": torch.cuda.current_device()}
        self.down = nn.Parameter(torch.empty(rank, columns, **like))
        self.up = nn.Parameter(torch.empty(own_rows, rank, **like))
        for weight, side, dimension in ((self.down, "columns", 1), (self.up, "rows", 0)):
            split = self._split == side
            tensor_parallel.set_tensor_model_parallel_attributes(weight, split, dimension if split else -1, 1)
            vars(weight)["sequence_parallel"] = self._by_tokens and not split  # Megatron then sums the ranks' gradients

    @torch.no_grad()
    def fill(self, source: WeightSource) -> None:
        """B starts at zero, so Megatron's order of rows does not matter."""
        ranks = parallel_state.get_tensor_model_parallel_world_size() if self._split == "columns" else 1
        down = torch.empty(len(self.down), self.down.size(1) * ranks, device=self.down.device)
        source.fill(f"{self.name}.{DOWN}.weight", down, 0)
        self.down.copy_(down.chunk(ranks, dim=1)[parallel_state.get_tensor_model_parallel_rank() % ranks])
        source.fill(f"{self.name}.{UP}.weight", self.up, 0)

    def forward(self, x: Tensor, frozen: Tensor) -> Tensor:
        self.ran = True
        narrow = self._exchanged(F.linear(x, self.down) * self.scale)
        up = F.pad(self.up, (0, 0, 0, self._spare_rows)) if self._spare_rows else self.up
        return torch.addmm(frozen.flatten(0, -2), narrow.flatten(0, -2), up.T).view_as(frozen)

    def _exchanged(self, narrow: Tensor) -> Tensor:
        if self._split == "rows" and self._by_tokens:
            return tensor_parallel.gather_from_sequence_parallel_region(narrow)
        if self._split == "rows":
            return tensor_parallel.copy_to_tensor_model_parallel_region(narrow)
        if self._split == "columns" and self._by_tokens:
            return tensor_parallel.reduce_scatter_to_sequence_parallel_region(narrow)
        return tensor_parallel.reduce_from_tensor_model_parallel_region(narrow) if self._split else narrow


def add_adapters(chunk: Any, spec: Spec, config: Any, source: WeightSource) -> None:
    """To a frozen chunk."""
    gemms = adapted_modules(spec)
    for own_name, module in list(chunk.named_modules()):
        if (name := plain_gemm(chunk, own_name)) and name in gemms:
            module.adapter = Adapter(name, gemms[name], module, spec, config)
            module.adapter.fill(source)
            if hasattr(module, "return_layernorm_output"):  # the norm is fused in, and the adapter reads its output
                module.return_layernorm_output = True
            module.register_forward_hook(_add_adapters_product, prepend=True)
    if hasattr(chunk, "embedding"):
        chunk.embedding.register_forward_hook(_require_gradient)


def _add_adapters_product(linear: Any, inputs: tuple[Tensor, ...], outputs: tuple[Any, ...]) -> tuple[Tensor, Any]:
    x, (frozen, bias, *normed) = inputs[0], outputs
    if isinstance(frozen, tuple):  # Megatron takes Transformer Engine's pair for the output, where it expects no bias
        frozen, *normed = frozen
    return linear.adapter(normed[0] if normed else x, frozen), bias


def _require_gradient(_module: nn.Module, _inputs: Any, embedded: Tensor) -> Tensor:
    """So the first layer runs backward as the others do. It is a copy, as a pipeline cannot free a leaf's memory."""
    return embedded.detach().requires_grad_().clone()


def check_adapters(chunks: Iterable[nn.Module]) -> None:
    """After a step. A fused path of Megatron's could pass an adapter by, and its wrappers make weights anew."""
    for name, module in (named for chunk in chunks for named in chunk.named_modules()):
        if isinstance(module, Adapter):
            if not module.ran:
                raise InputError(f"Megatron ran {module.name} without its adapter. Take it out of finetune.targets.")
        elif any(weight.requires_grad for weight in module.parameters(recurse=False)):
            raise InputError(f"Megatron did not leave {name} frozen. Try parallel.fsdp=false, or backend=te.")
