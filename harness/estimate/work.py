"""Counts the work of a training step, as seconds at the hardware's quoted peaks. Nothing here is fitted.

The passes over memory and the kernel counts are estimates from the operations in a layer, forward and backward.
"""

import math
from dataclasses import dataclass, field

from harness.architecture.part import Part
from harness.architecture.parts.mlp import activation_passes
from harness.architecture.whole import architecture_of
from harness.config.megatron import megatron_settings
from harness.config.pipeline import stages
from harness.config.spec import Spec
from harness.config.support import loops_over_experts
from harness.estimate.collectives import Fabric, Transfer

BF16 = 2  # bytes
_PRODUCTS = {"none": "bf16", "current": "fp8", "delayed": "fp8", "nvfp4": "fp4"}  # the others are `fp8_blocks`
_OPERAND_BYTES = {"bf16": 2.0, "fp8": 1.0, "fp4": 0.5}
_EAGER_PASSES = 3  # plain torch reads and writes a tensor for each operation that a fused kernel would join
_FP8_ATTENTION_GAIN = 1.25
_ATTENTION_TILE = 256  # positions of work that the causal mask and the softmax's set-up waste on each query
_OPTIMIZER_BYTES = 40  # a parameter: the norm, Adam's reads and writes, the cast and the zeroing
_KERNELS = {"dispatch": 60, "expert": 12, "head": 20}


@dataclass(slots=True)
class Block:
    """One micro-batch through a layer or the output head, forward and backward, on one rank."""

    products_s: float = 0.0  # in the job's format
    bf16_products_s: float = 0.0
    attention_s: float = 0.0
    memory_s: float = 0.0
    kernels: float = 0.0  # that the host launches
    transfers: list[tuple[str, Transfer, bool]] = field(default_factory=list)  # its part, and whether it overlaps


@dataclass(frozen=True)
class Work:
    products: str  # the constant that applies to `products_s`
    layer: Block  # layers of several kinds count as their mean
    routed: Block  # a layer's routed experts, with the sorting of their tokens
    head: Block
    ranks: tuple[tuple[int, int], ...]  # the layers and heads of each pipeline rank
    chunks: int
    micro_batches: int
    handover: Transfer  # between stages, each micro-batch
    sharding: Transfer  # FSDP's gathers and scatters, each micro-batch
    reduction: Transfer  # gradients and new weights, each step
    optimizer_s: float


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
        self.gradient_bytes = 4 if self.settings.get("grad_reduce_in_fp32", True) else BF16
        self.unfused = _EAGER_PASSES if spec.backend.name == "torch" and not spec.train.compile else 1
        self.fused_experts = bool(self.settings.get("use_transformer_engine_op_fuser"))
        self.local_experts = spec.model.experts / spec.parallel.ep

    def work(self) -> Work:
        parallel, routed = self.parallel, Block()
        letters = stages(self.model, parallel)
        held = ["".join(letters[rank :: parallel.pp]) for rank in range(parallel.pp)]
        ranks = tuple((own.count("t") + own.count("m"), own.count("L") + own.count("m")) for own in held)
        sharding, reduction, optimizer_s = self._data_parallel(max(layers for layers, _ in ranks))
        activations = self.own_tokens * self.model.hidden * BF16
        return Work(
            products=_PRODUCTS.get(self.spec.precision.scaling, "fp8_blocks"),
            layer=self._layer(routed),
            routed=routed,
            head=self._head(),
            ranks=ranks,
            chunks=parallel.vp,
            micro_batches=self.spec.micro_batches,
            handover=self.fabric.send(activations, parallel.pp, self.spec.gpus // parallel.pp).times(2 * parallel.vp),
            sharding=sharding,
            reduction=reduction,
            optimizer_s=optimizer_s,
        )

    def _layer(self, routed: Block) -> Block:
        """The mean layer: each kind of part counts by the share of the layers that have it."""
        block, model, tp = Block(), self.model, self.parallel.tp
        mixer, attention, feed_forward = self._repeats()
        for layer, count in self.whole.counts.items():
            share = count / model.layers
            for part in layer.parts.values():
                repeats = share * (mixer if part is layer.mixer else feed_forward)
                self._dense(block, part, repeats, share * attention if part.kv_width else repeats, share)
                if part.routed:
                    self._experts(block, routed, part, share, feed_forward)
                self._elementwise(block, share * 12 * self.own_tokens * model.hidden * mixer)  # its norm and residual
                block.kernels += share * self._kernels(part) * (mixer + feed_forward) / 2
                if tp > 1 and not all(weight.experts for weight in part.gemms):
                    # It all-gathers and reduce-scatters in both passes, and all-gathers again for the weight gradient.
                    # The all-gathers come after the cast.
                    width = (3 * _OPERAND_BYTES[self.spec.precision.number_format] + 2 * BF16) / 5
                    transfer = self.fabric.gather(self.tokens * model.hidden * width, tp).times(5 * repeats)
                    _add(block, "tensor_parallel", transfer, bool(self.settings.get("tp_comm_overlap")))
        return block

    def _repeats(self) -> tuple[float, float, float]:
        """The work of the mixer, its attention and the feed-forward half, as multiples of that with no recompute."""
        recompute, again = self.spec.train.recompute, 4 / 3
        if recompute == "full":
            if self.settings.get("recompute_method") == "block":
                chunk = self.model.layers / (self.parallel.pp * self.parallel.vp)
                again = 1 + min(self.settings.get("recompute_num_layers", 1) / chunk, 1) / 3
            return again, again, again
        if recompute == "none":
            return 1, 1, 1
        modules = set(self.settings.get("recompute_modules", ["core_attn"])) if self.on_megatron else {"mlp"}
        return 1, again if "core_attn" in modules else 1, again if modules & {"mlp", "moe"} else 1

    def _dense(self, block: Block, part: Part, repeats: float, core_repeats: float, share: float) -> None:
        """All of a part but its routed experts."""
        tp, cp = self.parallel.tp, self.parallel.cp
        for weight in part.gemms:
            if not weight.experts:
                self._product(block, self.tokens, *weight.gemm_sides(tp), repeats)
        self._elementwise(block, repeats * self.tokens * part.elementwise_values / tp)
        core = 6 * self.tokens * part.other_multiply_adds(self.spec.train.seq_len + _ATTENTION_TILE * cp, True) / tp
        gain = _FP8_ATTENTION_GAIN if part.kv_width and self.settings.get("fp8_dot_product_attention") else 1
        block.attention_s += core_repeats * core / gain / self.bf16_peak
        if cp > 1 and part.kv_width:  # keys and values go round in both passes, and their gradients once
            ring = self.fabric.send(self.tokens * part.kv_width / tp * BF16, cp, tp).times(3 * (cp - 1) * share)
            _add(block, "context_parallel", ring, True)

    def _experts(self, block: Block, experts: Block, part: Part, share: float, repeats: float) -> None:
        model, parallel = self.model, self.parallel
        routed, count = self.own_tokens * model.top_k * parallel.etp, share * repeats
        for weight in part.gemms:
            if weight.experts:
                rows, sides = routed / self.local_experts, weight.gemm_sides(parallel.etp)
                self._product(experts, rows, *sides, count * self.local_experts, self.fused_experts)
        if not self.fused_experts:
            self._elementwise(experts, count * activation_passes(model) * routed * model.expert_ffn / parallel.etp)
        flex = self.settings.get("moe_token_dispatcher_type") == "flex"
        sorts = 1 if flex or parallel.ep == 1 else 2  # all-to-all sorts by rank, and then by expert
        self._elementwise(
            experts, count * (8 * sorts * routed * model.routed_width + 40 * self.own_tokens * model.experts)
        )
        if parallel.ep * parallel.etp > 1:
            size = self.own_tokens * model.routed_width * BF16
            transfer = self.fabric.dispatch(size, model.top_k, parallel.ep, parallel.etp, flex)
            transfer = transfer.plus(self.fabric.gather(routed * model.routed_width * BF16, parallel.etp))
            overlaps = bool(self.settings.get("overlap_moe_expert_parallel_comm"))
            _add(block, "expert_parallel", transfer.times(share * (4 + 6 * (repeats - 1))), overlaps)

    def _head(self) -> Block:
        block, columns = Block(), self.model.vocab / self.parallel.tp
        block.bf16_products_s = 6 * self.tokens * self.model.hidden * columns / self.bf16_peak
        block.memory_s = self.model.hidden * columns * 2 * (BF16 + self.gradient_bytes) / self.bandwidth
        fused = self.settings.get("cross_entropy_loss_fusion", not self.on_megatron)
        self._elementwise(block, (7 if fused else 20) * self.tokens * columns)
        block.kernels = 0 if self.settings.get("cuda_graph_impl") == "full_iteration" else _KERNELS["head"]
        return block

    def _product(
        self, block: Block, rows: float, inner: float, columns: float, count: float, fused: bool = False
    ) -> None:
        """A weight's three GEMMs. Their operands' traffic is what makes small ones slow."""
        precision, share = self.spec.precision, self.quantized_share
        flops, weights, activations = 6 * rows * inner * columns * count, inner * columns, rows * (inner + columns)
        block.products_s += share * flops / self.peak
        block.bf16_products_s += (1 - share) * flops / self.bf16_peak
        operand = share * _OPERAND_BYTES[precision.number_format] + (1 - share) * BF16
        traffic = activations * (2 * operand + BF16) + weights * 2 * (operand + self.gradient_bytes)
        # A cast reads its tensor, twice if it first finds the largest value, and writes it by rows and by columns.
        cast = share * self.unfused * (BF16 * (1 + (precision.scaling in ("current", "row", "nvfp4"))) + 2 * operand)
        traffic += cast * ((0 if fused else activations) + (0 if self.on_megatron else weights))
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

    def _data_parallel(self, layers: int) -> tuple[Transfer, Transfer, float]:
        """For the pipeline rank with the most layers, which is taken to hold an embedding too."""
        spec, model, parallel = self.spec, self.model, self.parallel
        gemms = [(weight, count / model.layers) for each, count in self.whole.counts.items() for weight in each.gemms]
        layer = sum(share * weight.size for weight, share in gemms if not weight.experts)
        routed = sum(share * weight.size for weight, share in gemms if weight.experts)
        tables = model.vocab * model.hidden * (1 if model.tied_embeddings or parallel.pp > 1 else 2)
        narrow = self.settings.get("fp8_param") or self.settings.get("fp4_param")
        weight_bytes = 1 if narrow and spec.precision.scaling != "mx" else BF16
        sharding, reduction, updated = Transfer(), Transfer(), 0.0
        for total, cut in ((layers * layer + tables, parallel.tp), (layers * routed, parallel.ep * parallel.etp)):
            if not total:
                continue
            weights, copies = total / cut, spec.gpus // (parallel.pp * cut)
            gradients = weights * self.gradient_bytes
            if parallel.fsdp:
                shards, gathers = copies // parallel.replicas, 1 + parallel.reshard_after_forward
                sharding = sharding.plus(self.fabric.gather(gathers * weights * weight_bytes + gradients, shards, cut))
                reduction = reduction.plus(self.fabric.gather(2 * gradients / shards, parallel.replicas, shards))
            else:  # Megatron shards the optimizer and gathers new weights; the others all-reduce the gradients
                sharded = self.on_megatron and self.settings.get("use_distributed_optimizer", True)
                shards, back = (copies, weights * weight_bytes) if sharded else (1, gradients)
                reduction = reduction.plus(self.fabric.gather(gradients + back, copies, cut))
            updated += weights / shards
        return sharding, reduction, updated * _OPTIMIZER_BYTES / self.bandwidth
