"""A mixture of experts: a router, the routed experts, and perhaps one that every token passes through."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from harness.architecture.kernels import Kernels
from harness.architecture.part import Activations, Part
from harness.architecture.parts.mlp import MLP_LAUNCHES, activation_passes, up_and_down, wide_bytes
from harness.architecture.weights import Rows, Weight, linear, norm

BIAS_UPDATE_RATE = 1e-3  # DeepSeek-V3's, and Megatron's default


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
        small: dict[str, Any] = {"quantized": False, "in_flops": False}
        yield from norm("norm", model, "post_attention_layernorm")
        yield from linear("router", Rows(model.experts, "mlp.gate"), columns=model.hidden, bias=model.bias, **small)
        routed = {"experts": model.experts, "active_experts": model.top_k, "sized_by": "model.expert_ffn"}
        for weight in up_and_down("experts.", model, model.expert_ffn, "mlp.experts.{}", **routed):
            if weight.columns is None:  # the grouped GEMMs take no bias, so the module around them holds it
                name, stacked = weight.name.replace(".bias", "_bias"), f"{weight.stacked_source}_bias"
                weight = dataclasses.replace(weight, name=name, stacked_source=stacked)
            yield weight
        if latent := model.moe_latent:
            named: dict[str, Any] = {"sized_by": "model.moe_latent"}
            yield from linear("to_latent", Rows(latent, "mlp.fc1_latent_proj"), columns=model.hidden, **named)
            yield from linear("latent_out", Rows(model.hidden, "mlp.fc2_latent_proj"), columns=latent, **named)
        if width := model.shared_expert_ffn:
            source = "mlp.shared_expert" if model.shared_expert_gate else "mlp.shared_experts"
            yield from up_and_down("shared.", model, width, source, sized_by="model.shared_expert_ffn")
            if model.shared_expert_gate:
                yield from linear("shared.gate", Rows(1, "mlp.shared_expert_gate"), columns=model.hidden, **small)

    def buffers(self) -> Iterator[Weight]:
        if self.model.router_expert_bias:
            yield Weight("router.expert_bias", (Rows(self.model.experts, "mlp.gate.e_score_correction_bias"),))

    def features(self) -> Iterator[str]:
        model, sigmoid = self.model, self.model.router_score == "sigmoid"
        yield from ("routed experts", f"{model.activation} activation")
        optional = {
            "shared expert": model.shared_expert_ffn,
            "biased experts": model.bias,
            "latent experts": model.moe_latent,
            "balancing bias": model.router_expert_bias,
            "balancing bias on softmax scores": model.router_expert_bias and not sigmoid,
            # Megatron normalizes sigmoid scores if and only if a token has several experts.
            "free choice of norm_topk_prob on sigmoid scores": sigmoid and model.norm_topk_prob != (model.top_k > 1),
            "free choice of router_group_scores": model.group_scores != max(model.top_k // model.router_group_top_k, 1),
        }
        yield from (name for name, present in optional.items() if present)

    def problems(self) -> Iterator[str]:
        model = self.model
        if not 1 <= model.top_k <= model.experts:
            yield f"model: top_k={model.top_k} must be between 1 and experts={model.experts}."
        if not model.expert_ffn or model.expert_ffn % 8 or model.routed_width % 8:
            outer = "moe_latent" if model.moe_latent else "hidden"
            yield (
                f"model: grouped GEMMs need {outer}={model.routed_width} and expert_ffn={model.expert_ffn} "
                "to be positive multiples of 8."
            )
        if model.activation == "gelu":
            yield "model: experts cannot have activation=gelu. Try swiglu."
        if model.bias and (model.moe_latent or model.shared_expert_ffn):
            yield "model: experts with a bias can have no moe_latent and no shared expert."
        in_group, spare = divmod(model.experts, model.router_groups)
        reach = in_group * model.router_group_top_k
        if spare or not model.top_k <= reach <= model.experts or model.group_scores > in_group:
            yield (
                f"model: router_groups={model.router_groups} must divide experts={model.experts}, and "
                f"router_group_top_k={model.router_group_top_k} of those groups must hold top_k={model.top_k}."
            )

    def unquantized(self) -> Mapping[str, str]:
        gated = "shared.gate.weight" in self.weights
        gate = {"shared.gate": "one row is too narrow for a quantized GEMM"} if gated else {}
        return {"router": "small errors would change the choice of experts"} | gate

    @property
    def prefill_width(self) -> int:
        model = self.model
        return 4 * model.shared_expert_ffn + model.top_k * (3 * model.routed_width + 4 * model.expert_ffn)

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
        # Megatron clamps a copy of the first GEMM's output, and keeps both.
        clamps = model.activation == "clamped_quick_geglu" and kernels.megatron and not kernels.fused_experts
        routing = (16 if kernels.megatron and not kernels.fused_router else 4) * model.experts + 32 * model.top_k
        normed = kernels.input_of("shared.up", "to_latent") if kernels.frozen else plain  # else the router keeps it
        operand, latent = kernels.input_of("experts"), kernels.input_of("experts") + kernels.input_of("latent_out")
        tensors = {
            "input": (normed * hidden + routing) / kernels.sp,
            "rows": rows * operand * model.routed_width + latent * model.moe_latent / kernels.sp,
            "wide": rows * wide_bytes(model, kernels) * width,
            "activation": rows * (operand + unweighted + 2 * plain * clamps) * width,
        }
        if shared:
            inner = (wide_bytes(model, kernels) + kernels.input_of("shared.down")) * shared / kernels.tp
            gated = plain * model.shared_expert_gate  # the gate's gradient needs the output
            tensors["shared_experts"] = inner + (gated + kernels.narrow_copy) * hidden / kernels.sp
        copies = 1 if kernels.code == "compiled" else 2
        if kernels.code == "eager" and kernels.narrow:
            copies += 3  # as in an MLP
        return Activations(tensors, rows * plain * max(copies * model.routed_width, 2 * width))
