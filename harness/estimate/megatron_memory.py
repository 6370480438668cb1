"""The peak of a step on the `megatron` backend, on its fullest pipeline rank. A GPU is taken to have TE."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from harness.architecture import part
from harness.architecture.kernels import Kernels, norm_bytes
from harness.architecture.whole import architecture_of
from harness.config.megatron import megatron_settings
from harness.config.pipeline import layers_of_rank, stages
from harness.config.spec import Spec
from harness.estimate.activations import Layer, for_workload, layer_activations, mtp_bytes
from harness.estimate.footprint import DTYPE_BYTES, Footprint, quantized_bytes, te_layouts
from harness.estimate.in_flight import peak_in_flight
from harness.estimate.megatron_state import Held, gradient_bytes, held_parameters, least_state, orthogonalizing_bytes

_OVERLAP_BUFFERS = 9  # that TE registers for tensor-parallel overlap, each the size of a layer's whole input


def megatron_footprint(spec: Spec) -> Footprint:
    return _fullest(spec)[1]


def dispatcher_bytes(spec: Spec) -> int:
    """A flex dispatcher has room for every token of its group to come here, outside torch's allocator."""
    parallel = spec.parallel
    if spec.backend.name != "megatron" or megatron_settings(spec).get("moe_token_dispatcher_type") != "flex":
        return 0
    tokens = spec.train.micro_batch * spec.train.seq_len * parallel.ep * parallel.etp // (parallel.cp * parallel.tp)
    return tokens * (2 * spec.model.routed_width + 4 * spec.model.experts)


def fullest_stage(spec: Spec) -> int:
    return _fullest(spec)[0]


def _fullest(spec: Spec) -> tuple[int, Footprint]:
    return max(_Pipeline(spec).moments(), key=lambda moment: sum(moment[1]))


class _Pipeline:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.settings, self.whole = spec, megatron_settings(spec), architecture_of(spec.model)
        self.tokens = spec.train.micro_batch * spec.train.seq_len / spec.parallel.cp
        self.plain = DTYPE_BYTES[spec.precision.dtype]
        self.kernels = for_workload(self._kernels(), spec)
        self.stream = self.tokens * self.plain * spec.model.hidden / self.kernels.sp
        self._layer = functools.cache(self._one_layer)

    def moments(self) -> Iterator[tuple[int, Footprint]]:
        """Each pipeline rank, with each moment of a step at which it can be fullest."""
        spec, settings, pp = self.spec, self.settings, self.spec.parallel.pp
        found, chunks, working, first = stages(spec.model, spec.parallel), [], [], 0
        for letters in found:
            kept, most = self._stage(letters, first)
            chunks.append(kept)
            working.append(most)
            first += letters.count("t")
        if settings.get("overlap_moe_expert_parallel_comm"):  # a forward pass fills one layer as a backward one empties
            filling = max(self._layer(kind, spec.precision.quantized, False).kept for kind in self.whole.counts)
            working = [most + filling for most in working]
        group, seen = settings.get("microbatch_group_size_per_vp_stage") or pp, set()
        for rank in range(pp):
            if (own := tuple(found[rank::pp])) in seen and len(self.whole.counts) == 1 and not spec.precision.quantized:
                continue  # an earlier rank has the same work, and more of it in flight
            seen.add(own)
            letters = "".join(own)
            held = held_parameters(spec, letters, layers_of_rank(found, rank, pp))
            state, buffers = self._state(held), self._buffers(held)
            buffers += ("L" in letters) * self._head_narrow * spec.model.vocab * spec.model.hidden / spec.parallel.tp
            logits, loss_working = self._logits() if "L" in letters else (0, 0)
            sizes = chunks[rank::pp]
            sizes[-1] += logits
            kept = peak_in_flight(sizes, rank, pp, spec.micro_batches, group)
            gathered, unreduced = self._fsdp_buffers(held, letters)
            yield rank, Footprint(*state, kept - logits, logits + loss_working, buffers + gathered)
            yield rank, Footprint(*state, kept - logits + max(working[rank::pp]), 0, buffers + gathered + unreduced)
            # The update reads the gradients in fp32.
            widens = gradient_bytes(spec, settings) < 4 and not settings.get("use_precision_aware_optimizer")
            updating = buffers + orthogonalizing_bytes(settings, held)
            yield rank, Footprint(state[0], state[1] + 4 * held.trained.shard * widens, state[2], 0, 0, updating)

    def _kernels(self) -> Kernels:
        spec, settings, parallel = self.spec, self.settings, self.spec.parallel
        rows_factor = settings.get("moe_expert_rank_capacity_factor") or 1
        if settings.get("moe_paged_stash"):  # it packs the fixed buffers' rows, and leaves a margin
            rows_factor = settings.get("moe_paged_stash_buffer_size_factor_cuda", 1.1)
        fused = spec.device == "cuda" and settings.get("transformer_impl") != "local"
        return Kernels(
            code="megatron_te" if fused else "megatron_local",
            on_gpu=spec.device == "cuda",
            plain=self.plain,
            tp=parallel.tp,
            sp=parallel.tp if settings["sequence_parallel"] else 1,
            etp=parallel.etp,
            seq_len=spec.train.seq_len,
            rows_factor=rows_factor,
            fused_router=bool(settings.get("moe_router_fusion")),
            fused_experts=bool(settings.get("use_transformer_engine_op_fuser")),
        )

    def _one_layer(self, layer: part.Layer, quantized: bool, whole: bool) -> Layer:
        kernels, settings = self.kernels, self.settings
        if quantized:
            kernels = replace(
                kernels,
                narrow=quantized_bytes(self.spec.precision.scaling),
                # MXFP8 attention keeps a copy scaled by rows and one by columns, and so saves nothing.
                fp8_attention=bool(settings.get("fp8_dot_product_attention")) and self.spec.precision.scaling != "mx",
                fp8_activation_input=bool(settings.get("activation_func_fp8_input_store")),
                quantizes_output_again=self.spec.precision.scaling != "delayed",
                keeps_both_layouts=self.spec.precision.scaling == "nvfp4",
            )
        selective = settings.get("recompute_granularity") == "selective"
        modules = (settings.get("recompute_modules") or ["core_attn"]) if selective else []
        modules = [*modules, *(f"offloaded {name}" for name in settings.get("offload_modules", ()))]
        kept, working = layer_activations(layer, kernels, ["full"] if whole else modules)
        kept += self._graph_outputs() if layer.routed_parameters else 0
        return Layer(self.tokens * kept, self.tokens * working)

    def _graph_outputs(self) -> float:
        """For each token. A layer's graph that ends by sorting tokens for an all-to-all keeps the sorted copy."""
        settings, model = self.settings, self.spec.model
        sorts = "moe_preprocess" in settings.get("cuda_graph_modules", ())
        if not sorts or settings.get("moe_token_dispatcher_type", "alltoall") != "alltoall":
            return 0
        return model.top_k * self.plain * model.routed_width / self.kernels.sp

    def _stage(self, letters: str, first: int) -> Layer:
        model, settings, count = self.spec.model, self.settings, letters.count("t")
        full = settings.get("recompute_granularity") == "full"
        group = settings.get("recompute_num_layers") or 1
        by_block = settings.get("recompute_method") == "block"
        recomputed = (group if by_block else count) if full else 0
        quantized = self.spec.quantized_layers
        layers = [
            self._layer(self.whole.layers[index], index in quantized, index - first < recomputed)
            for index in range(first, first + count)
        ]
        layers += [
            self._layer(self.whole.mtp_layer, bool(quantized), full and not by_block) for _ in range(letters.count("m"))
        ]
        sizes = [layer.kept for layer in layers]
        # A recomputed layer is at its height only once the later ones, which were kept whole, have gone.
        kept, working, later = sum(sizes), 0.0, 0.0
        for layer in reversed(layers):
            working, later = max(working, layer.working - later), later + layer.kept
        if full and not by_block and group > 1:  # a group keeps one input, and is recomputed all at once
            kept, working = kept / group, working * min(group, count)
        if settings.get("cpu_offloading") and settings.get("cpu_offloading_activations", True):
            # TE makes a layer wait until an earlier one has left, so no more than the others are ever present.
            kept -= sum(sizes[: min(settings.get("cpu_offloading_num_layers", 0), count - 1)])
        kept += letters.count("m") * self.tokens * mtp_bytes(model, self.kernels)
        if "L" in letters:
            kept += self.tokens * norm_bytes(model, self.kernels, model.hidden) / self.kernels.sp + self.stream
        elif not self.kernels.on_gpu:  # a GPU frees a stage's output once it is sent
            kept += self.stream * (1 + ("E" not in letters))
        return Layer(kept, working)

    def _logits(self) -> tuple[float, float]:
        """Whole logits for each head, kept for the backward pass, and the copies that the loss and the head make."""
        model, settings = self.spec.model, self.settings
        values = self.tokens * model.vocab / self.kernels.tp
        by_te = self.kernels.code == "megatron_te" and settings.get("cross_entropy_fusion_impl") == "te"
        if by_te and settings.get("cross_entropy_loss_fusion", True):  # it writes the gradient over the logits
            return values * self.plain * (1 + model.mtp_layers), self.stream + values * self._head_narrow
        return values * 4 * (1 + model.mtp_layers), values * (self.plain + self._head_narrow)

    @property
    def _head_narrow(self) -> float:
        """A quantized head keeps its weight, and then the logits' gradient, scaled by rows and by columns."""
        return 2 * quantized_bytes(self.spec.precision.scaling) if self.settings.get("fp8_output_proj") else 0

    def _state(self, held: Held) -> tuple[float, float, float]:
        spec, settings = self.spec, self.settings
        _, gradients, optimizer, *_ = least_state(spec, settings, held)
        share = len(spec.quantized_layers) / spec.model.layers
        narrow = quantized_bytes(spec.precision.scaling) * te_layouts(spec)
        if settings.get("fp8_param") or settings.get("fp4_param"):
            narrow -= self.plain  # they take the plain weights' place
        weights = self.plain * held.tables + held.layers * (self.plain + share * narrow)
        weights += self.plain * held.adapters.layers if held.adapters else 0
        if spec.parallel.fsdp and spec.parallel.reshard_after_forward:
            weights *= held.shard / max(held.layers + held.tables, 1)
        return weights, gradients, optimizer

    def _fsdp_buffers(self, held: Held, letters: str) -> tuple[float, float]:
        """Whole weights and whole gradients: of the layer in use, of one in transit, and of the tables."""
        spec = self.spec
        if not spec.parallel.fsdp:
            return 0, 0
        count, trained = max(letters.count("t") + letters.count("m"), 1), held.trained
        layers = 2 * held.layers / count
        weight = quantized_bytes(spec.precision.scaling) if self.settings.get("fp8_param") else self.plain
        gathered = (weight * layers + self.plain * held.tables) * spec.parallel.reshard_after_forward
        return gathered, gradient_bytes(spec, self.settings) * (2 * trained.layers / count + trained.tables)

    def _buffers(self, held: Held) -> float:
        settings, model, parallel = self.settings, self.spec.model, self.spec.parallel
        whole_input = self.stream * self.kernels.sp
        table = model.vocab * model.hidden / parallel.tp * bool(held.tables)
        # A weight's gradient exists in its own type before it is added to the main one. TE keeps one for each shape.
        shapes = sum(weight.size_of_one for each in self.whole.parts for weight in each.gemms) / parallel.tp
        total = 0 if self.spec.uses_lora else self.plain * (table + shapes)
        if parallel.pp > 1:
            total += 2 * self.stream
        if self.kernels.sp > 1:
            total += whole_input * (1 + _OVERLAP_BUFFERS * bool(settings.get("tp_comm_overlap")))
        if settings.get("moe_paged_stash"):  # the fixed buffers of a layer's forward pass and of a backward one
            rows = self.stream * model.top_k * model.routed_width / model.hidden
            total += 2 * rows * (settings.get("moe_expert_rank_capacity_factor") or 1)
        if parallel.cp > 1:  # the ring holds every rank's keys and values for one layer, and their gradients in fp32
            kv_width = max(each.kv_width for each in self.whole.parts)
            total += self.tokens * kv_width / parallel.tp * (self.plain * parallel.cp + 8)
        return total
