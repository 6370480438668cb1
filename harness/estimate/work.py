"""Counts the work of a training step, as seconds at the hardware's quoted peaks. Nothing here is fitted.

The passes over memory and the kernel counts are estimates from the operations in a layer, forward and backward.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.architecture.part import Layer, Part
from harness.architecture.parts.mlp import activation_passes
from harness.architecture.whole import architecture_of
from harness.config.megatron import megatron_settings
from harness.config.pipeline import stages
from harness.config.spec import Spec
from harness.config.support import loops_over_experts
from harness.estimate.collectives import Fabric, Transfer
from harness.estimate.expected_packs import known_packs
from harness.estimate.finetuning import flops_per_weight
from harness.estimate.update import bytes_of_gradient, count_update

BF16 = 2  # bytes
_PRODUCTS = {"none": "bf16", "current": "fp8", "delayed": "fp8", "nvfp4": "fp4"}  # the others are `fp8_blocks`
_OPERAND_BYTES = {"bf16": 2.0, "fp8": 1.0, "fp4": 0.5}
_EAGER_PASSES = 3  # plain torch reads and writes a tensor for each operation that a fused kernel would join
_FP8_ATTENTION_GAIN = 1.25
_ATTENTION_TILE = 256  # positions of work that the causal mask and the softmax's set-up waste on each query
_SOFTMAX_WIDTH = 128  # a score's softmax takes as long as so many multiply-adds
_FULL_HEAD_WIDTH = 256  # a score's multiply-adds in a head of 128, from which attention kernels reach their best
_NORM_PASSES = 12  # of a part's norm and residual
_BIAS_PASSES = 3  # an expert's bias is added by itself, and its gradient summed
_RECOMPUTED_GEMMS = {"mla_up_proj": ("q_up.", "kv_up."), "shared_experts": ("shared.",)}  # by Megatron's module
_AGAIN = 4 / 3  # a second forward pass
_KERNELS = {"dispatch": 60, "expert": 12, "head": 20, "adapter": 9}
_ADAPTER_SUM_PASSES = 2  # over its GEMM's input and output, to add its own output and input gradient to them


@dataclass(slots=True)
class Block:
    """One micro-batch through a layer or the output head, forward and backward, on one rank."""

    products_s: float = 0.0  # in the job's format
    bf16_products_s: float = 0.0
    attention_s: float = 0.0
    memory_s: float = 0.0
    kernels: float = 0.0  # that the host launches
    transfers: list[tuple[str, Transfer, bool]] = field(default_factory=list)  # its part, and whether it overlaps
    scan_s: float = 0.0  # a recurrence's FLOPs and traffic


class LayerKind(NamedTuple):
    layer: Block
    routed: Block
    counts: tuple[int, ...]  # on each pipeline rank


@dataclass(frozen=True)
class Work:
    products: str  # the constant that applies to `products_s`
    layer: Block  # the model's first kind of layer
    routed: Block  # a layer's routed experts, with the sorting of their tokens
    head: Block
    ranks: tuple[tuple[int, int], ...]  # the layers of that kind and the heads of each pipeline rank
    chunks: int
    micro_batches: int
    handover: Transfer  # between stages, each micro-batch
    sharding: Transfer  # FSDP's gathers and scatters, each micro-batch
    reduction: Transfer  # gradients and new weights, each step
    optimizer_s: float
    others: tuple[LayerKind, ...] = ()

    @property
    def kinds(self) -> tuple[LayerKind, ...]:
        return LayerKind(self.layer, self.routed, tuple(layers for layers, _ in self.ranks)), *self.others


def count_work(spec: Spec) -> Work:
    return _Counter(spec).work()


def _add(block: Block, name: str, transfer: Transfer, overlaps: bool) -> None:
    """A block has one transfer of each name."""
    earlier = next((each for other, each, _ in block.transfers if other == name), Transfer())
    block.transfers = [each for each in block.transfers if each[0] != name] + [(name, earlier.plus(transfer), overlaps)]


class _Counter:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.model, self.parallel, self.fabric = spec, spec.model, spec.parallel, Fabric(spec)
        self.whole = architecture_of(spec.model)
        self.on_megatron = spec.backend.name == "megatron"
        self.settings = megatron_settings(spec) if self.on_megatron else {}
        self.tokens = spec.train.micro_batch * spec.train.seq_len / spec.parallel.cp
        self.own_tokens = self.tokens / spec.parallel.tp
        self.bandwidth = (spec.hardware.memory_gb_per_s or math.nan) * 1e9
        self.bf16_peak = (spec.hardware.bf16_tflops or math.nan) * 1e12
        self.peak = (spec.hardware.peak_tflops(spec.precision.number_format) or math.nan) * 1e12
        self.quantized_share = len(spec.quantized_layers) / spec.model.layers
        self.frozen, self.flops_per_weight = spec.uses_lora, flops_per_weight(spec)
        self.gradient_bytes = 0 if self.frozen else bytes_of_gradient(self.settings)
        self.packs = known_packs(spec) if spec.fine_tunes else None
        self.unfused = _EAGER_PASSES if spec.backend.name == "torch" and not spec.train.compile else 1
        self.fused_experts = bool(self.settings.get("use_transformer_engine_op_fuser"))
        self.local_experts = spec.model.experts / spec.parallel.ep
        selective = self.on_megatron and spec.train.recompute == "selective"
        self.recomputed = set(self.settings.get("recompute_modules", ["core_attn"]) if selective else ())

    def work(self) -> Work:
        parallel, whole = self.parallel, self.whole
        held: list[Counter[Layer]] = [Counter() for _ in range(parallel.pp)]
        mtp, heads, start = [0] * parallel.pp, [0] * parallel.pp, 0
        for stage, letters in enumerate(stages(self.model, parallel)):
            rank, end = stage % parallel.pp, start + letters.count("t")
            held[rank].update(whole.layers[start:end])
            mtp[rank] += letters.count("m")
            heads[rank] += letters.count("m") + letters.count("L")
            start = end
        kinds = [LayerKind(*self._layer(layer), tuple(own[layer] for own in held)) for layer in whole.counts]
        if any(mtp):
            kinds.append(LayerKind(*self._mtp_layer(), tuple(mtp)))
        for own, passes in zip(held, mtp, strict=True):
            own[whole.mtp_layer] += min(passes, whole.mtp_copies)
        fullest = max(held, key=lambda own: sum(count * layer.parameters for layer, count in own.items()))
        update, activations = (
            count_update(self.spec, self.settings, fullest),
            self.own_tokens * self.model.hidden * BF16,
        )
        return Work(
            products=_PRODUCTS.get(self.spec.precision.scaling, "fp8_blocks"),
            layer=kinds[0].layer,
            routed=kinds[0].routed,
            head=self._head(),
            ranks=tuple(zip(kinds[0].counts, heads, strict=True)),
            chunks=parallel.vp,
            micro_batches=self.spec.micro_batches,
            handover=self.fabric.send(activations, parallel.pp, self.spec.gpus // parallel.pp).times(2 * parallel.vp),
            sharding=update.sharding,
            reduction=update.reduction,
            optimizer_s=update.optimizer_s,
            others=tuple(kinds[1:]),
        )

    def _layer(self, layer: Layer) -> tuple[Block, Block]:
        """All of a layer but its routed experts, and those."""
        block, routed, model, tp = Block(), Block(), self.model, self.parallel.tp
        for part in layer.parts.values():
            repeats = self._repeats(part, part is layer.feed_forward)
            self._dense(block, part, repeats)
            if part.routed:
                self._experts(block, routed, part, repeats)
            norm_passes = _NORM_PASSES * repeats + 2 * self._recomputes(part, "layernorm")
            self._elementwise(block, norm_passes * self.own_tokens * model.hidden)
            block.kernels += self._kernels(part) * repeats
            if tp > 1 and not all(weight.experts for weight in part.gemms):
                # It all-gathers and reduce-scatters in both passes, and all-gathers again for the weight gradient.
                # The all-gathers come after the cast.
                count = 4 if self.frozen else 5
                width = ((count - 2) * _OPERAND_BYTES[self.spec.precision.number_format] + 2 * BF16) / count
                transfer = self.fabric.gather(self.tokens * model.hidden * width, tp)
                transfer = transfer.times(count * self._gemm_repeats(repeats))
                _add(block, "tensor_parallel", transfer, bool(self.settings.get("tp_comm_overlap")))
        return block, routed

    def _mtp_layer(self) -> tuple[Block, Block]:
        """Its block, after three norms and a projection. Its pass through the head counts as one more head."""
        block, routed = self._layer(self.whole.mtp_layer)
        self._product(block, self.tokens, *self.whole.mtp_join["projection.weight"].gemm_sides(self.parallel.tp), 1)
        self._elementwise(block, 3 * _NORM_PASSES * self.own_tokens * self.model.hidden)
        return block, routed

    def _recomputes(self, part: Part, module: str) -> bool:
        return module in self.recomputed and module in part.freed_by

    def _repeats(self, part: Part, is_feed_forward: bool) -> float:
        """A whole part's work, as a multiple of that without activation checkpointing."""
        recompute = self.spec.train.recompute
        if recompute == "full" and self.settings.get("recompute_method") == "block":
            chunk = self.model.layers / (self.parallel.pp * self.parallel.vp)
            return 1 + min(self.settings.get("recompute_num_layers", 1) / chunk, 1) * (_AGAIN - 1)
        selected = self._recomputes(part, "mlp") or self._recomputes(part, "moe")
        by_ours = recompute == "selective" and is_feed_forward and not self.on_megatron
        return _AGAIN if recompute == "full" or selected or by_ours else 1

    def _gemm_repeats(self, repeats: float) -> float:
        """A second forward pass adds a third to a weight's three GEMMs, and a half to a frozen one's two."""
        return 1 + 1.5 * (repeats - 1) if self.frozen else repeats

    def _dense(self, block: Block, part: Part, repeats: float) -> None:
        """All of a part but its routed experts."""
        tp = self.parallel.tp
        again = tuple(
            name for module, names in _RECOMPUTED_GEMMS.items() if self._recomputes(part, module) for name in names
        )
        for weight in part.gemms:
            if not weight.experts:
                count = _AGAIN if weight.name.startswith(again) else repeats
                self._product(block, self.tokens, *weight.gemm_sides(tp), self._gemm_repeats(count))
                if weight.name.removesuffix(".weight") in self.spec.finetune.targets:
                    self._adapter(block, sum(weight.gemm_sides(tp)), count)
        values = (_AGAIN if again else repeats) * self.tokens * part.elementwise_values / tp
        packs, seq_len = self.packs, self.spec.train.seq_len
        weightless = packs.other_multiply_adds(part) if packs else part.other_multiply_adds(seq_len, True)
        flops = 6 * self.tokens * weightless / tp
        if flops and not part.kv_width:
            block.scan_s += repeats * flops / self.bf16_peak + values * BF16 / self.bandwidth
            return
        self._elementwise(block, values)
        if flops:
            self._attention(block, part, flops, _AGAIN if self._recomputes(part, "core_attn") else repeats)

    def _adapter(self, block: Block, features: float, repeats: float) -> None:
        """Its six GEMMs are so thin that their time is that of passing over the `features` on its two sides."""
        block.bf16_products_s += repeats * 6 * self.tokens * features * self.spec.finetune.rank / self.bf16_peak
        block.memory_s += repeats * (3 + _ADAPTER_SUM_PASSES) * self.tokens * features * BF16 / self.bandwidth
        block.kernels += repeats * _KERNELS["adapter"] * (self.settings.get("cuda_graph_impl") != "full_iteration")

    def _attention(self, block: Block, part: Part, flops: float, repeats: float) -> None:
        tp, cp = self.parallel.tp, self.parallel.cp
        for_each_key = part.other_multiply_adds(1, False)
        flops += 6 * self.tokens * for_each_key * _ATTENTION_TILE / 2 * cp / tp
        slowing = max(
            (1 + _SOFTMAX_WIDTH * self.model.heads / for_each_key) / (1 + _SOFTMAX_WIDTH / _FULL_HEAD_WIDTH), 1
        )
        gain = _FP8_ATTENTION_GAIN if self.settings.get("fp8_dot_product_attention") else 1
        block.attention_s += repeats * flops * slowing / gain / self.bf16_peak
        if cp > 1:  # keys and values go round in both passes, and their gradients once
            ring = self.fabric.send(self.tokens * part.kv_width / tp * BF16, cp, tp).times(3 * (cp - 1))
            _add(block, "context_parallel", ring, True)

    def _experts(self, block: Block, experts: Block, part: Part, repeats: float) -> None:
        model, parallel = self.model, self.parallel
        routed = self.own_tokens * model.top_k * parallel.etp
        for weight in part.gemms:
            if weight.experts:
                rows, sides = routed / self.local_experts, weight.gemm_sides(parallel.etp)
                count = self._gemm_repeats(repeats) * self.local_experts
                self._product(experts, rows, *sides, count, self.fused_experts)
                if model.bias and not self.fused_experts:
                    self._elementwise(experts, repeats * _BIAS_PASSES * routed * sides[0])
        if not self.fused_experts:
            passes = activation_passes(model) * (_AGAIN if self._recomputes(part, "moe_act") else repeats)
            self._elementwise(experts, passes * routed * model.expert_ffn / parallel.etp)
        flex = self.settings.get("moe_token_dispatcher_type") == "flex"
        sorts = 1 if flex or parallel.ep == 1 else 2  # all-to-all sorts by rank, and then by expert
        self._elementwise(
            experts, repeats * (8 * sorts * routed * model.routed_width + 40 * self.own_tokens * model.experts)
        )
        if parallel.ep * parallel.etp > 1:
            size = self.own_tokens * model.routed_width * BF16
            transfer = self.fabric.dispatch(size, model.top_k, parallel.ep, parallel.etp, flex)
            transfer = transfer.plus(self.fabric.gather(routed * model.routed_width * BF16, parallel.etp))
            overlaps = bool(self.settings.get("overlap_moe_expert_parallel_comm"))
            _add(block, "expert_parallel", transfer.times(4 + 6 * (repeats - 1)), overlaps)

    def _head(self) -> Block:
        block, columns = Block(), self.model.vocab / self.parallel.tp
        if self.settings.get("fp8_output_proj"):
            self._product(block, self.tokens, self.model.hidden, columns, 1)
        else:
            block.bf16_products_s = self.flops_per_weight * self.tokens * self.model.hidden * columns / self.bf16_peak
            block.memory_s = self.model.hidden * columns * 2 * (BF16 + self.gradient_bytes) / self.bandwidth
        fused = self.settings.get("cross_entropy_loss_fusion", not self.on_megatron)
        self._elementwise(block, (7 if fused else 20) * self.tokens * columns)
        block.kernels = 0 if self.settings.get("cuda_graph_impl") == "full_iteration" else _KERNELS["head"]
        return block

    def _product(
        self, block: Block, rows: float, inner: float, columns: float, count: float, fused: bool = False
    ) -> None:
        """A weight's three GEMMs, or a frozen one's two. Their operands' traffic is what makes small ones slow."""
        precision, share = self.spec.precision, self.quantized_share
        flops = self.flops_per_weight * rows * inner * columns * count
        weights, activations = inner * columns, rows * (inner + columns)
        reads = 1 if self.frozen else 2  # of the input, and of the output's gradient
        block.products_s += share * flops / self.peak
        block.bf16_products_s += (1 - share) * flops / self.bf16_peak
        operand = share * _OPERAND_BYTES[precision.number_format] + (1 - share) * BF16
        traffic = activations * (reads * operand + BF16) + weights * 2 * (operand + self.gradient_bytes)
        # A cast reads its tensor, twice if it first finds the largest value, and writes it for each GEMM that takes it.
        read = BF16 * (1 + (precision.scaling in ("current", "row", "nvfp4")))
        casts = 0 if fused else activations * (read + reads * operand)
        casts += 0 if self.on_megatron or self.spec.quantizes_frozen_once else weights * (read + 2 * operand)
        traffic += share * self.unfused * casts
        block.memory_s += count * traffic / self.bandwidth

    def _elementwise(self, block: Block, values: float) -> None:
        block.memory_s += values * BF16 * self.unfused / self.bandwidth

    def _kernels(self, part: Part) -> float:
        graphs = self.settings.get("cuda_graph_impl", "none")
        if graphs == "full_iteration":
            return 0
        parts: dict[str, float] = dict(part.launches)
        if part.routed:  # Transformer Engine launches each expert's GEMMs by themselves, unless they are fused
            grouped = self.fused_experts or (self.spec.backend.name == "torch" and not loops_over_experts(self.spec))
            parts["moe"] = _KERNELS["dispatch"] + _KERNELS["expert"] * (2 if grouped else self.local_experts)
        captured = () if graphs == "none" else self.settings.get("cuda_graph_modules") or parts
        count = sum(kernels for name, kernels in parts.items() if name not in captured)
        return count * (1 + self.quantized_share / 2)
