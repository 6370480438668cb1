"""One rank's batches, made ahead of the step on a thread."""

import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from harness.config.spec import Spec
from harness.data.batch import Batch, Packing
from harness.data.packs import PackSource, lay_out
from harness.data.sequences import Sequences

_BYTES_PER_FILL = 8 << 20
_MAX_STEPS_PER_FILL = 64
_BOUNDARIES_MULTIPLE = 4  # so that each pass's are aligned to 16 bytes, as compiled code and cuDNN want
B = TypeVar("B", Tensor, Batch)


class Prefetcher(Generic[B]):
    """Many steps are made in one fill, so that the thread seldom takes the interpreter from the training loop."""

    def __init__(self, spec: Spec, rank: int, device: torch.device, first_step: int, token_bytes: int) -> None:
        self._spec, self._rank, self._device = spec, rank, device
        step_bytes = token_bytes * spec.tokens_per_step // spec.data_ranks
        self._steps_per_fill = max(min(_BYTES_PER_FILL // step_bytes, _MAX_STEPS_PER_FILL), 1)
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="loader")
        self._ready: deque[B] = deque()
        self._next_step = first_step
        self._filling: Future[Iterable[B]] = self._start_fill()
        self.waited_s = 0.0

    def next(self) -> B:
        """The next step's, on the device."""
        if not self._ready:
            asked = time.perf_counter()
            self._ready.extend(self._filling.result())
            self._filling = self._start_fill()
            self.waited_s += time.perf_counter() - asked
        return self._ready.popleft().to(self._device, non_blocking=True)

    def _fill(self, steps: range) -> Iterable[B]:
        raise NotImplementedError

    def _start_fill(self) -> Future[Iterable[B]]:
        steps = range(self._next_step, self._next_step + self._steps_per_fill)
        self._next_step = steps.stop
        return self._thread.submit(self._fill, steps)

    def _own_rows(self, step: int) -> range:
        rows, share = (
            step_rows(self._spec, range(step, step + 1)),
            self._spec.train.global_batch // self._spec.data_ranks,
        )
        return rows[self._rank * share : (self._rank + 1) * share]

    def _pinned(self, values: B) -> B:
        if self._device.type != "cuda":
            return values
        with torch.cuda.device(self._device):  # a new thread would otherwise make a context on GPU 0
            return values.pin_memory()


def step_rows(spec: Spec, steps: range) -> range:
    """The numbers of the sequences or packs that all the ranks take in those steps, which count from 0."""
    return range(steps.start * spec.train.global_batch, steps.stop * spec.train.global_batch)


class Loader(Prefetcher[Tensor]):
    """Gives whole sequences, as [micro-batch, sequence, seq_len + 1]."""

    def __init__(self, sequences: Sequences, spec: Spec, rank: int, device: torch.device, first_step: int = 0) -> None:
        self._sequences = sequences
        super().__init__(spec, rank, device, first_step, token_bytes=8)

    def _fill(self, steps: range) -> Tensor:
        spec, train = self._spec, self._spec.train
        numbers = (number for step in steps for number in self._own_rows(step))
        tokens = torch.from_numpy(np.stack([self._sequences.sequence(number) for number in numbers]))
        return self._pinned(tokens.view(len(steps), spec.micro_batches, train.micro_batch, train.seq_len + 1))


class PackLoader(Prefetcher[Batch]):
    def __init__(self, source: PackSource, spec: Spec, rank: int, device: torch.device) -> None:
        self.source = source
        super().__init__(spec, rank, device, first_step=0, token_bytes=28)

    def _fill(self, steps: range) -> list[Batch]:
        return [self._pinned(self._batch(step)) for step in steps]

    def _batch(self, step: int) -> Batch:
        spec, train, packs = self._spec, self._spec.train, self.source.packs
        *columns, starts = zip(*(lay_out(self.source, number) for number in self._own_rows(step)), strict=True)
        shape = spec.micro_batches, train.micro_batch, train.seq_len
        tokens, targets, trained, positions = (torch.from_numpy(np.stack(rows).reshape(shape)) for rows in columns)
        # Every rank knows every pack's counts, so the step's mean needs no collective.
        mean_trained = packs.trained_tokens(step_rows(spec, range(step, step + 1))) / spec.data_ranks
        mask = torch.from_numpy(trained.numpy() * np.float32(spec.micro_batches / mean_trained))
        width = (train.micro_batch * packs.most_spans // _BOUNDARIES_MULTIPLE + 1) * _BOUNDARIES_MULTIPLE
        boundaries = np.full((spec.micro_batches, width), train.micro_batch * train.seq_len, np.int32)
        for index, filled in enumerate(boundaries):
            rows = starts[index * train.micro_batch : (index + 1) * train.micro_batch]
            joined = np.concatenate([each + row * train.seq_len for row, each in enumerate(rows)])
            filled[: len(joined)] = joined
        packing = Packing(positions, torch.from_numpy(boundaries), boundaries, packs.longest)
        return Batch(tokens, targets, mask, packing, packs.trained_tokens(self._own_rows(step)) / mean_trained)
