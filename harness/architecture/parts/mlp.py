"""The dense MLP, whose two GEMMs are also those of an expert."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from harness.architecture.kernels import Kernels
from harness.architecture.model import ModelSpec
from harness.architecture.part import Activations, Part
from harness.architecture.weights import Rows, Weight, linear, norm

MLP_LAUNCHES = 24
CLAMP = 7.0  # of the clamped activation's gate and of its other half


@dataclass(frozen=True)
class Mlp(Part):
    width: int

    divided: ClassVar = {"tp": ("ffn",)}
    freed_by: ClassVar = {"layernorm": ("input",), "mlp": ("wide", "activation")}

    def declare(self) -> Iterator[Weight]:
        yield from norm("norm", self.model, "post_attention_layernorm")
        yield from up_and_down("", self.model, self.width, "mlp", sized_by="model.ffn")

    def features(self) -> Iterator[str]:
        yield "MLP"
        yield f"{self.model.activation} activation"
        yield from ["clamped activation in a dense MLP"] * (self.model.activation == "clamped_quick_geglu")

    @property
    def prefill_width(self) -> int:
        return 4 * self.width

    @property
    def elementwise_values(self) -> int:
        return activation_passes(self.model) * self.width

    @property
    def launches(self) -> Mapping[str, int]:
        return {"mlp": MLP_LAUNCHES}

    def activations(self, kernels: Kernels) -> Activations:
        model = self.model
        width, activation = self.width / kernels.tp, kernels.input_of("down")
        tensors = {
            "input": kernels.normed_input_of("up") * model.hidden,
            "wide": wide_bytes(model, kernels) * width,
            "activation": activation * width,
        }
        # The activation's gradient takes its place, and the wide one's comes on top.
        gradients = 3 if model.gated else 2
        if kernels.code == "megatron_local" and not kernels.on_gpu:
            gradients *= 2  # its fused function runs uncompiled
        if kernels.code == "eager" and kernels.narrow:
            gradients *= 3  # quantizing the wide gradient takes two fp32 copies of it
        gathered = 2 * kernels.plain * model.hidden * (kernels.sp > 1)
        return Activations(tensors, (gradients * kernels.plain - activation) * width + gathered)


def up_and_down(prefix: str, model: ModelSpec, width: int, source: str, **traits: Any) -> Iterator[Weight]:
    """A gate and the up projection are one GEMM, with the gate first."""
    outer = model.routed_width if traits.get("experts") else model.hidden
    halves = ("gate", "up") if model.gated else ("up",)
    stacked = source.removesuffix(".{}") if traits.get("experts") else None
    for name, sections, columns, split in (
        ("up", [Rows(width, f"{source}.{half}_proj") for half in halves], outer, "rows"),
        ("down", [Rows(outer, f"{source}.down_proj")], width, "columns"),
    ):
        whole = stacked and f"{stacked}.{'_'.join(halves) if name == 'up' else name}_proj"
        yield from linear(
            prefix + name, *sections, columns=columns, bias=model.bias, split=split, stacked_source=whole, **traits
        )


def activation_passes(model: ModelSpec) -> int:
    """How often a feature between the two GEMMs is read or written, forward and backward."""
    return 8 if model.gated else 5


def wide_bytes(model: ModelSpec, kernels: Kernels) -> float:
    """For each feature between an MLP's two GEMMs: the first one's output, and SiLU's where it is not fused."""
    if not model.gated:
        return kernels.plain
    if kernels.code == "eager":  # a clamp also keeps its two halves, and the sigmoid
        return (6 if model.activation == "clamped_quick_geglu" else 3) * kernels.plain
    return 2 * (1 if kernels.fp8_activation_input else kernels.plain)
