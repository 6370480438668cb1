"""The requests of an in-process run. A dataset is tokenized, and a trace read, before any rank starts."""

import dataclasses
import itertools
import json
import mmap
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.config.errors import InputError
from harness.config.spec import InferSpec, Spec
from harness.data.chat_template import ANSWER, find_chat_template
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
    tokens: memoryview | None = None  # a dataset's: what each request adds to its conversation, end to end

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / _REQUESTS).write_text(json.dumps([vars(request) for request in self.requests]))
        if self.tokens is not None:
            (folder / _TOKENS).write_bytes(self.tokens)

    @classmethod
    def load(cls, folder: Path) -> "Traffic":
        rows, tokens = json.loads((folder / _REQUESTS).read_text()), folder / _TOKENS
        requests = [Request(**row | {"shared": tuple(map(tuple, row["shared"])), "messages": ()}) for row in rows]
        if not tokens.exists():
            return cls(requests)
        with tokens.open("rb") as file:  # the ranks of a host share its pages
            return cls(requests, memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("I"))


def read_traffic(spec: Spec) -> Traffic:
    requests = load_requests(spec.infer, spec.seed)
    if not spec.infer.dataset:
        return Traffic(requests)
    tokens, sized = array("I"), []
    for request, ids in zip(requests, _tokenized(spec, requests), strict=True):
        if not ids:
            raise InputError(f"infer.dataset: data.tokenizer makes no token of request {request.index + 1}.")
        if len(tokens) + len(ids) > MAX_DATASET_TOKENS:
            raise InputError(f"infer.dataset: the prompts pass {MAX_DATASET_TOKENS:,} tokens. Lower infer.requests.")
        tokens.extend(ids)
        sized.append(dataclasses.replace(request, input_len=len(ids), messages=()))
    return Traffic(sized, memoryview(tokens))


def with_request_lengths(spec: Spec) -> Spec:
    """The job with the lengths that size its KV cache and its passes, where the settings alone do not state them."""
    if not spec.serves or not packs_prompts(spec.infer) or isinstance(spec, CountedSpec):
        return spec
    return counted(spec, read_traffic(spec).requests)


def _tokenized(spec: Spec, requests: Sequence[Request]) -> Iterator[list[int]]:
    files = tokenizer_files(spec)
    tokenizer, template = open_tokenizer(files), find_chat_template(files)
    conversation: list[tuple[str, str]] = []
    for request in requests:
        conversation = [*conversation, ("assistant", ANSWER)] if request.turn else []
        conversation += request.messages
        if template:  # which writes the special tokens itself
            text = template.new_text(conversation, request.index + 1)
        else:
            text = "\n" * (request.turn > 0) + "\n".join(said for _, said in request.messages)
        ids = tokenizer.encode_batch([text], add_special_tokens=not (template or request.turn))[0].ids
        check_vocabulary(spec, tokenizer, ids)
        yield ids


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
