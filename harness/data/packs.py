"""Fine-tuning's examples, laid out in packs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from harness.config.spec import Spec
from harness.data.examples import ANSWERS_FILE, TOKENS_FILE, load_packs
from harness.data.sequences import SyntheticSequences, Tokens
from harness.metrics.packing import Packs, synthetic_packs


class ExampleTokens(NamedTuple):
    tokens: Tokens
    answers: NDArray[np.bool_]  # which of them the loss covers


class PackSource(Protocol):
    packs: Packs

    def examples(self, number: int) -> Sequence[ExampleTokens]:
        """Those of `packs.of(number)`, in its order."""


class SyntheticPacks:
    """Pretraining's language, cut into examples. The lengths come round again, and the tokens never do."""

    def __init__(self, spec: Spec) -> None:
        self.packs = synthetic_packs(spec)
        self._sequences = SyntheticSequences(spec.model.vocab, spec.train.seq_len, spec.seed)

    def examples(self, number: int) -> list[ExampleTokens]:
        examples = self.packs.of(number)
        pieces = np.split(self._sequences.sequence(number), np.cumsum([example.length for example in examples]))
        return [
            ExampleTokens(tokens, np.arange(length) >= length - trained)
            for tokens, (length, trained, _) in zip(pieces, examples, strict=False)
        ]


class FilePacks:
    """What `write_examples` left in a folder. The ranks of a host share its pages."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        self.packs = load_packs(spec, folder)
        self._tokens = np.memmap(folder / TOKENS_FILE, np.uint32, "r")
        self._answers = np.memmap(folder / ANSWERS_FILE, np.bool_, "r")
        self._starts = np.cumsum([0, *(example.length for example in self.packs.examples)])

    def examples(self, number: int) -> list[ExampleTokens]:
        places = (slice(*self._starts[index : index + 2]) for index in self.packs.indices(number))
        return [ExampleTokens(self._tokens[place].astype(np.int64), self._answers[place]) for place in places]


class Row(NamedTuple):
    """Padding is token 0, and a target that the loss does not cover is too."""

    tokens: Tokens
    targets: Tokens
    trained: NDArray[np.bool_]
    positions: Tokens
    starts: Tokens  # of its spans


def lay_out(source: PackSource, number: int) -> Row:
    spans, seq_len = np.array(source.packs.spans(number)), source.packs.seq_len
    starts = spans.cumsum() - spans
    tokens, answers = np.zeros(seq_len, np.int64), np.zeros(seq_len, np.bool_)
    for start, example in zip(starts.tolist(), source.examples(number), strict=False):
        end = start + len(example.tokens)
        tokens[start:end], answers[start + 1 : end] = example.tokens, example.answers[1:]
    trained = np.roll(answers, -1)
    return Row(tokens, np.roll(tokens, -1) * trained, trained, np.arange(seq_len) - starts.repeat(spans), starts)
