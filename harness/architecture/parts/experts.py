"""A mixture of experts: a router, the routed experts, and perhaps one that every token passes through."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from harness.architecture.kernels import Kernels
from harness.architecture.part import Activations, Part
from harness.architecture.parts.mlp import MLP_LAUNCHES, activation_passes, up_and_down, wide_bytes
from harness.architecture.weights import Rows, Weight, linear, norm


class Experts(Part):
    divided: ClassVar = {"tp": ("shared_expert_ffn",), "ep": ("experts",), "etp": ("expert_ffn",)}
    freed_by: ClassVar = {
        "layernorm": ("input",),
        "moe_act": ("activation",),
        "shared_experts": ("shared_experts",),
        "moe": ("rows", "wide", "activation", "shared_experts"),
    }

    def declare(self) -> Iterator[Weight]:
        model = self.model
        yield from norm("norm", model, "post_attention_layernorm")
        yield Weight("router.weight", (Rows(model.experts, "mlp.gate.weight"),), model.hidden)
        routed = {"experts": model.experts, "active_experts": model.top_k, "sized_by": "model.expert_ffn"}
        yield from up_and_down("experts.", model, model.expert_ffn, "mlp.experts.{}", **routed)
        if width := model.shared_expert_ffn:
            yield from up_and_down("shared.", model, width, "mlp.shared_expert", sized_by="model.shared_expert_ffn")
            gate = Rows(1, "mlp.shared_expert_gate")
            yield from linear("shared.gate", gate, columns=model.hidden, quantized=False, in_flops=False)

    def features(self) -> Iterator[str]:
        yield "routed experts"
        yield from ["shared expert"] * bool(self.model.shared_expert_ffn)

    def problems(self) -> Iterator[str]:
        model = self.model
        if not 1 <= model.top_k <= model.experts:
            yield f"model: top_k={model.top_k} must be between 1 and experts={model.experts}."
        if not model.expert_ffn or model.expert_ffn % 8 or model.hidden % 8:
            yield (
                f"model: grouped GEMMs need hidden={model.hidden} and expert_ffn={model.expert_ffn} "
                "to be positive multiples of 8."
            )
        if model.activation != "swiglu" or model.bias:
            yield "model: experts are SwiGLU, and have no bias."

    def unquantized(self) -> Mapping[str, str]:
        gate = {"shared.gate": "one row is too narrow for a quantized GEMM"} if self.model.shared_expert_ffn else {}
        return {"router": "small errors would change the choice of experts"} | gate

    @property
    def prefill_width(self) -> int:
        model = self.model
        return 4 * model.shared_expert_ffn + model.top_k * (3 * model.hidden + 4 * model.expert_ffn)

    @property
    def elementwise_values(self) -> int:
        return activation_passes(self.model) * self.model.shared_expert_ffn

    @property
    def launches(self) -> Mapping[str, int]:
        return {"moe_router": 60, "mlp": MLP_LAUNCHES * bool(self.model.shared_expert_ffn)}

    def activations(self, kernels: Kernels) -> Activations:
        model = self.model
        plain, hidden, shared = kernels.plain, model.hidden, model.shared_expert_ffn
        rows, width = model.top_k * kernels.rows_factor * kernels.etp / kernels.sp, model.expert_ffn / kernels.etp
        # A row is weighted inside its expert. Only our eager code keeps it from before that too.
        unweighted = plain if kernels.code == "eager" and not kernels.megatron else 0
        routing = (16 if kernels.megatron and not kernels.fused_router else 4) * model.experts + 32 * model.top_k
        tensors = {
            "input": (plain * hidden + routing) / kernels.sp,
            "rows": rows * kernels.operand * hidden,
            "wide": rows * wide_bytes(model, kernels) * width,
            "activation": rows * (kernels.operand + unweighted) * width,
        }
        if shared:
            inner = (wide_bytes(model, kernels) + kernels.operand) * shared / kernels.tp
            tensors["shared_experts"] = inner + (plain + (kernels.narrow or 0)) * hidden / kernels.sp
        copies = 1 if kernels.code == "compiled" else 2
        if kernels.code == "eager" and kernels.narrow:
            copies += 3  # as in an MLP
        return Activations(tensors, rows * plain * max(copies * hidden, 2 * width))
