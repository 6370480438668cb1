"""The stuff that prompts are cut from. A cut is a fragment of JSON, so that a request's body only has to be joined."""

import hashlib
import itertools
import json
import os
from array import array
from collections.abc import Hashable, Iterable
from pathlib import Path

from harness.config.server_traffic import MIN_INPUT_LEN
from harness.data.documents import read_pieces
from harness.workloads.server.prompts import WORDS, Prompts

_FEWEST_TOKENS, _MOST_TOKENS = 1 << 13, 1 << 18


class OutOfText(Exception):
    pass


def escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


class WordStock:
    """Random words, new in every run. A cut costs a copy, so it can be made while tokens are being read."""

    def __init__(self, prompts: Prompts, as_ids: bool, longest: int) -> None:
        size = min(max(2 * longest, _FEWEST_TOKENS), _MOST_TOKENS)
        if as_ids:
            tokens = [f",{token}" for token in prompts.token_ids(size)]
        else:  # a word of several tokens stands at the last of them
            counts = {word: max(prompts.count(f" {word}"), 1) if prompts.tokenizer else 1 for word in WORDS}
            words = prompts.words(size).split()
            tokens = [token for word in words for token in (*[""] * (counts[word] - 1), f" {word}")]
        self._text, self._ends = "".join(tokens), array("Q", [0, *itertools.accumulate(map(len, tokens))])
        self._half, self._salt, self._fresh = len(tokens) // 2, os.urandom(16), itertools.count()

    def cut(self, size: int, block: Hashable = None, room: int = 0) -> str:
        """The cuts of one block start alike. Any other starts with its own tokens, so no prefix cache has seen it."""
        name = ("fresh", next(self._fresh)) if block is None else block
        start, *firsts = (
            number % self._half for number in array("I", hashlib.blake2b(repr(name).encode(), key=self._salt).digest())
        )
        head = min(size, MIN_INPUT_LEN)
        rest = min(size - head, self._half)
        spans = [*((first, first + 1) for first in firsts[:head]), (start, start + rest)]
        cut = "".join(self._text[self._ends[begin] : self._ends[end]] for begin, end in spans)
        while (size := size - head - rest) > 0:  # only a prompt longer than half the stock
            head, rest = 0, min(size, self._half)
            cut += self._text[: self._ends[rest]]
        return cut


class TextStock:
    """Stretches of `data.path`, one after another. Cuts are slow, and are made before the clock starts."""

    def __init__(self, prompts: Prompts, as_ids: bool, tokens: "array[int]") -> None:
        self._prompts, self._as_ids, self._tokens = prompts, as_ids, tokens
        self._used = 0
        self._blocks: dict[Hashable, tuple[int, int]] = {}

    def cut(self, size: int, block: Hashable = None, room: int = 0) -> str:
        """`room` is the block's whole size, which another prompt may need."""
        start, held = self._blocks.get(block, (0, 0))
        if held < size:
            start, self._used = self._used, self._used + max(size, room)
            if self._used > len(self._tokens):
                raise OutOfText
            if block is not None:
                self._blocks[block] = start, max(size, room)
        ids = self._tokens[start : start + size].tolist()
        return "".join(f",{token}" for token in ids) if self._as_ids else escaped(self._prompts.tokenizer.decode(ids))


def tokens_of(path: str, text_key: str, prompts: Prompts, most: int) -> "array[int]":
    """The start of a text file. Raises InputError."""
    tokens = array("I")
    pieces: Iterable[str] = ("\n\n" * piece.starts_document + piece.text for piece in read_pieces(Path(path), text_key))
    for piece in pieces:
        tokens.extend(prompts.encode(piece if tokens else piece.lstrip()))
        if len(tokens) >= most:
            break
    return tokens
