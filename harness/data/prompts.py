"""The requests of an in-process run and the tokens of their prompts. Files are read before any rank starts."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from harness.config.errors import InputError
from harness.config.spec import InferSpec, Spec
from harness.data.chat_template import ANSWER, find_chat_template
from harness.data.sequences import Sequences, Tokens
from harness.data.tokenize import check_vocabulary, open_tokenizer, tokenizer_files
from harness.data.traffic import load_requests
from harness.estimate.lengths import CountedSpec, counted, packs_prompts
from harness.metrics.traffic import Request

MAX_DATASET_TOKENS = 500_000_000
_TRACE_WINDOW = 512
_REQUESTS, _TOKENS = "requests.json", "dataset_tokens"


@dataclasses.dataclass(frozen=True)
class Traffic:
    requests: list[Request]  # each has its `input_len`, unless that is `infer.input_len`
    tokens: np.ndarray | None = None  # a dataset's: what each request adds to its conversation, end to end

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / _REQUESTS).write_text(json.dumps([vars(request) for request in self.requests]))
        if self.tokens is not None:
            self.tokens.tofile(folder / _TOKENS)

    @classmethod
    def load(cls, folder: Path) -> "Traffic":
        rows, tokens = json.loads((folder / _REQUESTS).read_text()), folder / _TOKENS
        requests = [Request(**row | {"shared": tuple(map(tuple, row["shared"])), "messages": ()}) for row in rows]
        return cls(requests, np.memmap(tokens, dtype=np.uint32, mode="r") if tokens.exists() else None)


def read_traffic(spec: Spec) -> Traffic:
    requests = load_requests(spec.infer, spec.seed)
    if not spec.infer.dataset:
        return Traffic(requests)
    tokens, total = [], 0
    for request, ids in zip(requests, _tokenized(spec, requests), strict=True):
        if not len(ids):
            raise InputError(f"infer.dataset: data.tokenizer makes no token of request {request.index + 1}.")
        if (total := total + len(ids)) > MAX_DATASET_TOKENS:
            raise InputError(f"infer.dataset: the prompts pass {MAX_DATASET_TOKENS:,} tokens. Lower infer.requests.")
        tokens.append(ids)
    sized = (dataclasses.replace(r, input_len=len(ids), messages=()) for r, ids in zip(requests, tokens, strict=True))
    return Traffic(list(sized), np.concatenate(tokens))


def with_request_lengths(spec: Spec) -> Spec:
    """The job with the lengths that size its KV cache and its passes, where the settings alone do not state them."""
    if not spec.serves or not packs_prompts(spec.infer) or isinstance(spec, CountedSpec):
        return spec
    return counted(spec, read_traffic(spec).requests)


def _tokenized(spec: Spec, requests: Sequence[Request]) -> Iterator[np.ndarray]:
    files = tokenizer_files(spec)
    tokenizer, template = open_tokenizer(files), find_chat_template(files)
    conversation: list[tuple[str, str]] = []
    known: dict[tuple[str, bool], np.ndarray] = {}  # a short file is read again and again
    for request in requests:
        conversation = [*conversation, ("assistant", ANSWER)] if request.turn else []
        conversation += request.messages
        if template:  # which writes the special tokens itself
            key = template.new_text(conversation, request.index + 1), False
        else:
            key = "\n" * (request.turn > 0) + "\n".join(text for _, text in request.messages), not request.turn
        if key not in known:
            ids = tokenizer.encode_batch([key[0]], add_special_tokens=key[1])[0].ids
            check_vocabulary(spec, tokenizer, ids)
            known[key] = np.array(ids, dtype=np.uint32)
        yield known[key]


def window_length(infer: InferSpec) -> int:
    """Of the sequences from which prompts are cut."""
    return _TRACE_WINDOW if infer.trace else infer.input_len


class Layout:
    """Gives each shared block, and then each request's own part, its run of numbered sequences."""

    def __init__(self, infer: InferSpec, requests: Sequence[Request]) -> None:
        self.window, blocks = window_length(infer), dict[int, int]()
        for block, length in itertools.chain.from_iterable(request.shared for request in requests):
            blocks[block] = max(length, blocks.get(block, 0))
        self.own = [(r.input_len or infer.input_len) - sum(length for _, length in r.shared) for r in requests]
        runs = (-(-length // self.window) for length in (*blocks.values(), *self.own))
        *firsts, sequences = itertools.accumulate(runs, initial=0)
        self.block_firsts, self.firsts = dict(zip(blocks, firsts, strict=False)), firsts[len(blocks) :]
        self.tokens = sequences * self.window


class Prompts:
    def __init__(self, infer: InferSpec, traffic: Traffic, sequences: Sequences) -> None:
        self._dataset, self._sequences, self._layout = traffic.tokens, sequences, Layout(infer, traffic.requests)
        self._starts = list(itertools.accumulate(self._layout.own, initial=0))

    def new_tokens(self, request: Request) -> Tokens:
        """What it adds to its conversation: all of a first turn."""
        layout, index = self._layout, request.index
        if self._dataset is not None:
            return self._dataset[self._starts[index] : self._starts[index + 1]].astype(np.int64)
        parts = [(layout.block_firsts[block], length) for block, length in request.shared]
        parts.append((layout.firsts[index], layout.own[index]))
        return np.concatenate([self.filler(first, length) for first, length in parts if length])

    def filler(self, first: int, length: int) -> Tokens:
        numbers = range(first, first + -(-length // self._layout.window))
        return np.concatenate([self._sequences.sequence(number)[:-1] for number in numbers])[:length]
