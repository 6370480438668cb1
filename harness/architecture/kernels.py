"""How a layer is computed, as far as that decides which activations it keeps."""

from dataclasses import dataclass
from typing import Literal

from harness.architecture.model import ModelSpec


@dataclass(frozen=True, kw_only=True)
class Kernels:
    code: Literal["eager", "compiled", "te", "megatron_te", "megatron_local"]
    on_gpu: bool
    plain: int  # bytes of an unquantized value
    narrow: float | None = None  # bytes of a value that a quantized GEMM keeps
    tp: int = 1
    sp: int = 1  # ranks that share out the tokens between the tensor-parallel regions
    etp: int = 1
    seq_len: int = 0  # read only by unfused attention
    rows_factor: float = 1  # the experts' rows, over top-k for each token
    fp8_attention: bool = False
    fp8_activation_input: bool = False
    quantizes_output_again: bool = False  # the attention's projection keeps its plain input, and no quantized copy
    packs_heads: bool = False  # RoPE writes q, k and v to one new tensor, and the projection is freed
    fused_router: bool = False
    fused_experts: bool = False  # their GEMM and activation are one kernel
    keeps_both_layouts: bool = False  # of a quantized input that it must all-gather again: by rows and by columns
    packed: bool = False  # attention stays inside each example of a row
    frozen: bool = False  # the model's own weights have no gradient
    adapted: tuple[str, ...] = ()  # the GEMMs that have a LoRA adapter
    rank: int = 0  # of the adapters

    @property
    def operand(self) -> float:
        return self.narrow or self.plain

    @property
    def normed_input(self) -> float:
        """The bytes that this rank keeps for each feature of a token's input to the GEMM after a norm."""
        return self.operand * (2 if self.keeps_both_layouts and self.sp > 1 else 1) / self.sp

    def input_of(self, *gemms: str) -> float:
        """The bytes kept for a value that those GEMMs read. A frozen one needs none, and an adapter the plain value."""
        if not self.frozen:
            return self.operand
        return self.plain * any(name in self.adapted for name in gemms)

    def normed_input_of(self, *gemms: str) -> float:
        return self.input_of(*gemms) / self.sp if self.frozen else self.normed_input

    @property
    def narrow_copy(self) -> float:
        """What a quantized GEMM keeps for each value of an input that is kept plain anyway."""
        return 0 if self.frozen else self.narrow or 0

    @property
    def megatron(self) -> bool:
        return self.code.startswith("megatron")


def norm_bytes(model: ModelSpec, kernels: Kernels, width: int) -> float:
    """A fused norm keeps its input. On a CPU torch composes RMSNorm, which keeps two fp32 tensors.

    The second is for the weight's gradient alone.
    """
    if model.norm == "layernorm" or kernels.code not in ("eager", "megatron_local"):
        return kernels.plain * width
    if not kernels.on_gpu:
        return (4 if kernels.frozen else 8) * width
    return (4 if model.zero_centered_norm and not kernels.megatron else kernels.plain) * width
