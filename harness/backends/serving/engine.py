"""Greedy generation for requests that each hold a slot. All a step needs lives on the device, so it can be replayed."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from harness.backends.cpu_kernels import describe_cpu_kernels
from harness.backends.latent_kernels import choose_latent_kernel
from harness.backends.proof import prove
from harness.backends.serving.caches import allocate
from harness.backends.serving.loading import load_model
from harness.backends.serving.packed_passes import PackedBlocks
from harness.backends.serving.packing import Packed, Piece
from harness.backends.serving.passes import decode_block, prefill_block
from harness.backends.serving.tensor_parallel import TensorParallel
from harness.backends.trainer import Observation
from harness.backends.transforms import Forward, compile_decode, compile_whole, separate_compile_cache
from harness.backends.window_kernels import use_window_kernels
from harness.config.spec import Spec
from harness.estimate.lengths import packs_prompts, slot_positions
from harness.measure.device import Device
from harness.models.rope import rotation_table
from harness.models.weights import WeightSource

_MOST_COMPILED_SHAPES = 256


class Layers(Protocol):
    """What a backend makes of the plain blocks."""

    quantized_linears: int

    def convert(self, index: int, block: nn.Module) -> None: ...

    def compiled(self, block_pass: Forward) -> Forward: ...

    def context(self) -> contextlib.AbstractContextManager[Any]: ...

    def watch(self, step: Callable[[], object]) -> tuple[int, dict[str, Any]]:
        """Take the step. Gives the number of quantized products that were seen, and which kernels ran."""


class Engine:
    def __init__(self, spec: Spec, device: Device, source: WeightSource, layers: Layers) -> None:
        self.spec, self.device, self._layers = spec, device, layers
        self._ranks = TensorParallel(spec.gpus, device.torch)
        self.model = load_model(spec, device.torch, source, self._ranks, layers.convert)
        self._attention: dict[str, Any] = {"attention_kernel": "packed" if spec.device == "cuda" else "plain"}
        if not packs_prompts(spec.infer):
            self._attention = {**use_window_kernels(self.model, spec.infer.input_len, device.torch)}
            self._attention |= choose_latent_kernel(self.model, spec, device.torch)
        device.forget_peak_memory()  # loading holds copies that serving does not
        positions = slot_positions(spec)
        self.caches = [allocate(spec, self.model.spec, n, device.torch, positions) for n in range(spec.model.layers)]
        self._set_aside: list[Tensor] = []  # of a prompt between its chunks
        # For each slot: the last token, the position that it takes, and how many tokens are still to come.
        self._tokens, self._positions, self._remaining = (
            torch.zeros(spec.infer.concurrency, dtype=torch.long, device=device.torch) for _ in range(3)
        )
        uses_rope = spec.model.position == "rope"
        self._rotations = rotation_table(spec.model, positions, device.torch) if uses_rope else None
        self._first_token = self._ranks.vocabulary(spec.model).start
        self._decodes: dict[int, Callable[[], Tensor]] = {}
        self._graph_logits: dict[int, Tensor] = {}  # where each graph writes them
        self._prefill_block: Forward = prefill_block
        self._decode_block: Forward = decode_block
        self._packed_block = PackedBlocks(layers.compiled if spec.train.compile else lambda part: part, self._ranks.sum)
        if spec.train.compile or self._attention.get("attention_kernel") == "flex":  # which is always compiled
            torch._dynamo.config.recompile_limit = _MOST_COMPILED_SHAPES
        if spec.train.compile:
            separate_compile_cache(spec.train.attention)
            self._prefill_block, self._decode_block = layers.compiled(prefill_block), layers.compiled(decode_block)
            self._embed = compile_whole(self._embed)  # type: ignore[method-assign]
            self._advance = compile_decode(self._advance, spec.infer.tune_kernels)  # type: ignore[method-assign]

    def prefill(self, prompts: Tensor, slots: list[int], output_lens: list[int]) -> Tensor:
        """Start a request in each of the slots. Gives their first tokens."""
        return self.prefill_both(prompts, slots, output_lens)[0]

    def prefill_logits(self, prompts: Tensor, slots: list[int], output_lens: list[int]) -> Tensor:
        """As `prefill`, but gives the logits, over this rank's part of the vocabulary."""
        return self.prefill_both(prompts, slots, output_lens)[1]

    def prefill_both(self, prompts: Tensor, slots: list[int], output_lens: list[int]) -> tuple[Tensor, Tensor]:
        prompts, (places, lengths) = map(self.device.upload, (prompts, torch.tensor([slots, output_lens])))
        with self._running():
            x, rotation = self._embed(prompts.long(), torch.arange(prompts.size(1), device=prompts.device))
            for block, cache in zip(self.model.blocks, self.caches, strict=True):
                x, remembered = self._prefill_block(block, x, rotation, cache, self._ranks.sum)
                cache.store(places, *remembered)
            tokens, logits = self._greedy(x[:, -1])
        self._start(places, tokens, prompts.size(1), lengths)
        return tokens, logits

    def prefill_pieces(
        self, pieces: Sequence[Piece], width: int, carried: tuple[Tensor, dict[int, int]] | None = None
    ) -> tuple[Tensor, Tensor]:
        """One packed pass. Gives the first token and the logits of each prompt that ends in it.

        `carried` is the last pass's tokens, which the host has yet to see, and for places in this pass, which of them.
        """
        packed = Packed(pieces, width, self.device.upload)
        if carried and carried[1]:
            places, rows = self.device.upload(torch.tensor([list(carried[1]), list(carried[1].values())]))
            packed.tokens[places] = carried[0][rows]
        if pieces[0].start:
            for part, kept in zip(self._written_at_rest(pieces[0].slot), self._set_aside, strict=True):
                part.copy_(kept)
        ended = slice(packed.finished)
        with self._running():
            x, rotation = self._embed(packed.tokens[None], packed.positions)
            x = x.where(packed.real, 0)
            for block, cache in zip(self.model.blocks, self.caches, strict=True):
                x = self._packed_block(block, x, rotation, cache, packed)
            tokens, logits = self._greedy(x[0, packed.last_rows[ended]]) if packed.finished else (packed.slots[:0], x)
        self._start(packed.slots[ended], tokens, packed.filled[ended], packed.output_lens[ended])
        # The slot of an unfinished prompt rests through the decode steps before its next chunk, and they write there.
        unfinished = [] if pieces[-1].output_len else self._written_at_rest(pieces[-1].slot)
        self._set_aside = [part.clone() for part in unfinished]
        return tokens, logits[ended]

    def _written_at_rest(self, slot: int) -> list[Tensor]:
        return [part for cache in self.caches for part in cache.written_at_rest(slot)]

    def _start(self, slots: Tensor, tokens: Tensor, filled: Tensor | int, output_lens: Tensor) -> None:
        self._tokens[slots], self._remaining[slots] = tokens, output_lens - 1
        self._positions[slots] = (output_lens > 1) * filled

    def decode(self, rows: int) -> Tensor:
        """The next token of each of the first `rows` slots, and last the number of experts read over all layers."""
        if rows not in self._decodes:
            both, graphed = self._decode_step(rows), self.spec.infer.cuda_graph

            def step() -> Tensor:
                tokens, logits = both()
                if graphed:
                    self._graph_logits[rows] = logits
                return tokens

            self._decodes[rows] = self.device.captured(step) if graphed else step
        return self._decodes[rows]()

    def decode_logits(self, rows: int) -> Tensor:
        """As `decode`, and through the same graph, but gives the logits."""
        if rows not in self._graph_logits:
            return self._decode_step(rows)()[1]
        self._graph_logits[rows].zero_()  # an earlier step's must not pass for those of a replay that writes nothing
        self.decode(rows)
        return self._graph_logits[rows]

    def clear(self) -> None:
        for state in (self._tokens, self._positions, self._remaining):
            state.zero_()

    def release_graphs(self) -> None:
        """NCCL does not close a communicator while a graph that captured it lives."""
        self.device.synchronize()
        self._decodes.clear()
        self._graph_logits.clear()

    def observe(self, rows: int) -> Observation:
        """Count the quantized products of a decode step. A replayed graph makes no calls, so this one is not."""
        counted, kernels = self._layers.watch(self._decode_step(rows))
        readings, method = prove(self.spec, counted, expected=self._layers.quantized_linears)
        kernels |= self._attention
        return readings, method | kernels | describe_cpu_kernels(self.spec, self.model)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with torch.no_grad(), self.device.kernels(self.spec), self._layers.context():
            yield

    def _decode_step(self, rows: int) -> Callable[[], tuple[Tensor, Tensor]]:
        caches = [type(cache)(*(part[:rows] for part in cache)) for cache in self.caches]
        state = self._tokens[:rows], self._positions[:rows], self._remaining[:rows]
        return functools.partial(self._decode, caches, *state)

    def _decode(self, caches: list[Any], tokens: Tensor, positions: Tensor, remaining: Tensor) -> tuple[Tensor, Tensor]:
        with self._running():
            x, rotation = self._embed(tokens[:, None], positions[:, None])
            choices = []
            for block, cache in zip(self.model.blocks, caches, strict=True):
                x, chosen = self._decode_block(block, x, rotation, cache, positions, self._ranks.sum)
                choices += [] if chosen is None else [chosen]
            return self._advance(x, choices, tokens, positions, remaining)

    def _embed(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Any]:
        x = self.model.embedding(tokens)
        if self._rotations is None:
            return x if self.model.positions is None else x + self.model.positions(positions), None
        return x, (self._rotations[0][positions], self._rotations[1][positions])

    def _greedy(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model.head(self.model.norm(x))
        return self._ranks.argmax(logits, self._first_token), logits

    def _advance(
        self, x: Tensor, choices: list[Tensor], tokens: Tensor, positions: Tensor, left: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A slot with nothing left to make rests at position 0, where its attention reads nothing."""
        (new, logits), going_on = self._greedy(x[:, 0]), left > 1
        tokens.copy_(new * going_on)
        positions.copy_((positions + 1) * going_on)
        left.copy_((left - 1) * going_on)
        experts_read = new.new_zeros(len(choices), self.spec.model.experts)
        if choices:
            experts_read = experts_read.scatter(1, torch.stack(choices).flatten(1), 1)
        return torch.cat([new, experts_read.sum()[None]]), logits
