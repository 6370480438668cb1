"""Packs the examples of `data.path` before any rank starts, reading no more of it than the run needs."""

import functools
import hashlib
import json
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.data.example_rows import Chat, Pair, read_examples
from harness.data.example_tokens import ExampleTokenizer, Tokenized
from harness.data.tokenize import TokenFile
from harness.metrics.packing import Example, Packs, kept_tokens, pack_examples, span_multiple

MAX_EXAMPLES = 10_000_000  # of one run: every rank holds their lengths
TOKENS_FILE, ANSWERS_FILE, _PACKS_FILE = "tokens", "answers", "packs.json"
_BATCH_EXAMPLES, _BATCH_CHARACTERS = 256, 1 << 20


def read_packs(spec: Spec) -> Packs:
    """The packs that a run would take. It tokenizes the file, so keep what it returns."""
    return _pack(spec, lambda _: None)


def write_examples(spec: Spec, folder: Path) -> TokenFile:
    """Leaves the tokens as uint32 values, a byte of the mask for each, and the packs."""
    folder.mkdir(exist_ok=True)
    digests: list[bytes] = []
    with (folder / TOKENS_FILE).open("wb") as tokens, (folder / ANSWERS_FILE).open("wb") as answers:

        def keep(example: Tokenized) -> None:
            tokens.write(ids := array("I", example.ids).tobytes())
            answers.write(example.answers)
            digests.append(hashlib.sha256(ids + example.answers).digest())

        packs = _pack(spec, keep)
    (folder / _PACKS_FILE).write_text(json.dumps([packs.examples, packs.members]))
    digest = hashlib.sha256()
    for pack in packs.members:
        digest.update(hashlib.sha256(b"".join(digests[index] for index in pack)).digest())
    counts, repeats = packs.count(), len(packs.members) < _packs_needed(spec)
    return TokenFile(counts.real_tokens, digest.hexdigest(), repeats, counts.lengths.total(), counts.examples_cut)


def load_packs(spec: Spec, folder: Path) -> Packs:
    examples, members = json.loads((folder / _PACKS_FILE).read_bytes())
    return Packs([Example(*example) for example in examples], members, spec.train.seq_len, span_multiple(spec))


def _packs_needed(spec: Spec) -> int:
    return spec.train.steps * spec.train.global_batch


def _pack(spec: Spec, keep: Callable[[Tokenized], object]) -> Packs:
    seq_len, needed, examples, tokens = spec.train.seq_len, _packs_needed(spec), list[Example](), 0
    for ids, answers in _tokenized(spec):
        if len(examples) == MAX_EXAMPLES:
            raise InputError(f"data.path: the run is past the limit of {MAX_EXAMPLES:,} examples. Lower train.steps.")
        kept = kept_tokens(len(ids), answers.index(1), seq_len)
        keep(example := Tokenized(ids[kept], answers[kept]))
        examples.append(Example(len(example.ids), example.answers.count(1), cut=len(ids) > seq_len))
        if (tokens := tokens + len(example.ids)) > needed * seq_len:  # which fill at least one pack more
            break
    if not examples:
        raise InputError(f"data.path: {spec.data.path} holds no example.")
    members = list(pack_examples(examples, seq_len, span_multiple(spec), spec.seed).members)
    if len(members) > needed:  # the pack that took the last examples is short only because the reading ended
        members.remove(min(members, key=lambda pack: sum(examples[index].length for index in pack)))
    return Packs(examples, members[:needed], seq_len, span_multiple(spec))


def _tokenized(spec: Spec) -> Iterator[Tokenized]:
    assert spec.data.path is not None
    tokenizer = functools.cache(lambda: ExampleTokenizer(spec))  # a bad file is refused before any download
    batch: list[Pair | Chat] = []
    characters = 0
    for example in read_examples(Path(spec.data.path), spec.finetune.prompt_key, spec.finetune.answer_key):
        batch.append(example)
        texts = example[1:] if isinstance(example, Pair) else [each["content"] for each in example.messages]
        if (characters := characters + sum(map(len, texts))) > _BATCH_CHARACTERS or len(batch) == _BATCH_EXAMPLES:
            yield from tokenizer()(batch)
            batch, characters = [], 0
    if batch:
        yield from tokenizer()(batch)
