"""The tokens that each request of an in-process run adds to its conversation."""

import itertools

import numpy as np

from harness.config.spec import InferSpec
from harness.data.engine_traffic import Layout, Traffic
from harness.data.sequences import Sequences, Tokens
from harness.metrics.traffic import Request


class Prompts:
    def __init__(self, infer: InferSpec, traffic: Traffic, sequences: Sequences) -> None:
        self._dataset, self._sequences, self._layout = traffic.tokens, sequences, Layout(infer, traffic.requests)
        self._starts = list(itertools.accumulate(self._layout.own, initial=0))

    def new_tokens(self, request: Request) -> Tokens:
        """What it adds to its conversation: all of a first turn."""
        layout, index = self._layout, request.index
        if self._dataset is not None:
            return np.array(self._dataset[self._starts[index] : self._starts[index + 1]], dtype=np.int64)
        parts = [(layout.block_firsts[block], length) for block, length in request.shared]
        parts.append((layout.firsts[index], layout.own[index]))
        return np.concatenate([self.filler(first, length) for first, length in parts if length])

    def filler(self, first: int, length: int) -> Tokens:
        numbers = range(first, first + -(-length // self._layout.window))
        return np.concatenate([self._sequences.sequence(number)[:-1] for number in numbers])[:length]
