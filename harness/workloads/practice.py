"""The passes outside the measured window, on requests made up for them: warm-up, profile and a look at the logits."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from harness.backends.serving.engine import Engine
from harness.backends.serving.packing import Piece
from harness.config.spec import Spec
from harness.data.prompts import Prompts
from harness.estimate.lengths import longest_prompt, typical_lengths
from harness.metrics.traffic import Request
from harness.workloads.packer import Packer

Outputs = tuple[torch.Tensor, torch.Tensor]  # first tokens, and their logits


class WholePrompts:
    def __init__(self, spec: Spec, engine: Engine, prompts: Prompts, sizes: Sequence[int]) -> None:
        self._infer, self._engine, self._prompts, self._sizes = spec.infer, engine, prompts, sizes

    def of_shape(self, rows: int) -> Outputs:
        return self._prefill(range(rows))

    def before_a_step(self, rows: int) -> int:
        """One pass, into the last of the slots. Gives how many it took."""
        count = max(size for size in self._sizes if size <= rows)
        self._prefill(range(rows - count, rows))
        return count

    def longest(self) -> None:
        """Every prompt is as long as any other."""

    def fill(self, rows: int) -> None:
        while rows and (size := next((size for size in self._sizes if size <= rows), 0)):
            with self._engine.device.range("prefill"):
                self._prefill(range(rows - size, rows))
            rows -= size

    def _prefill(self, slots: range) -> Outputs:
        batch = torch.from_numpy(np.stack([self._prompts.filler(slot, self._infer.input_len) for slot in slots]))
        return self._engine.prefill_both(batch, list(slots), [self._infer.output_len] * len(slots))


class PackedPrompts:
    def __init__(self, spec: Spec, engine: Engine, prompts: Prompts) -> None:
        self._engine, self._prompts, self._slots = engine, prompts, spec.infer.concurrency
        self._packer, self._longest, self._typical = Packer(spec), longest_prompt(spec), typical_lengths(spec)

    def of_shape(self, width: int) -> Outputs:
        length = min(self._longest, width)
        self._queue(range(min(width // length, self._slots)), length, 1)
        outputs = self._take(width)
        self._packer.clear()
        return outputs

    def before_a_step(self, rows: int) -> int:
        count = min(max(self._packer.widths[-1] // self._typical[0], 1), rows)
        self._prefill(range(rows - count, rows), self._typical[0], 2)
        return count

    def longest(self) -> None:
        """Its last chunk takes the most memory."""
        self._prefill([0], self._longest, 1)

    def fill(self, rows: int) -> None:
        self._prefill(range(rows), *self._typical)

    def _prefill(self, slots: Iterable[int], length: int, output_len: int) -> None:
        self._queue(slots, length, output_len)
        while self._packer.waiting:
            with self._engine.device.range("prefill"):
                self._take()

    def _queue(self, slots: Iterable[int], length: int, output_len: int) -> None:
        self._packer.waiting.extend((slot, Request(slot, output_len, None), length) for slot in slots)

    def _take(self, width: int | None = None) -> Outputs:
        narrowest, spans = self._packer.take(width)
        pieces = [
            Piece(s.slot, s.offset, s.start, self._prompts.filler(s.slot, s.length), s.request.output_len * s.ends)
            for s in spans
        ]
        return self._engine.prefill_pieces(pieces, width or narrowest)
