"""Prompts that no cache has seen. They ignore the run's seed on purpose: a rerun must not find them cached."""

import bisect
import contextlib
import random
from typing import Any

from harness.config.errors import InputError
from harness.config.hub import ModelFiles
from harness.config.server import ServerSpec
from harness.data.tokenize import open_tokenizer

# One token each in the usual vocabularies, even with no space before it, so a count of words is a count of tokens.
_COMMON = """
able about above add after again age air all also always among and animal answer any area around ask back base be
because before begin best better between big black blue board body book both box boy build business but call can car
care case cause center change check child city class clear close cold color come common company country course cover
cross cut dark day deep develop different dog door down draw drive during each early earth east easy end enough even
ever every example eye face fact fall family far fast father feel few field figure fill final find fire first fish five
follow food foot force form four free friend from front full game get girl give good great green ground group grow half
hand hard have head heat help here high history hold home horse hot hour house interest just keep kind king know land
language large last late lead learn leave letter level life light like line list little live long look love low machine
main make many map mark market may mean mind money month moon more most mother move much music name near need never new
next night north note nothing now number object often old once only open order other over page paper part pass people
person picture piece place plan plant play point power problem question quick rain reach read ready real record red
remember rest right river road rock room round rule run same school science sea second see set shape ship short show
side simple since size small song soon sound south space special stand star start state stay step still stone stop story
street strong study sun system table take talk tell test thing think three through time today together top town travel
tree true try turn under until use voice wait walk want warm watch water way week weight west while white wind winter
wood word work world write year young
"""
WORDS = _COMMON.split()


class Prompts:
    """A size counts tokens where there is a tokenizer, and words where there is none."""

    def __init__(self, tokenizer: Any = None) -> None:
        self.tokenizer = tokenizer
        self._random = random.Random()

    def text(self, size: int) -> str:
        words = self.words(size)
        return words if self.tokenizer is None else self._cut(words, size)

    def token_ids(self, size: int) -> list[int]:
        return self._encode(self.words(size)).ids[:size]

    def encode(self, text: str) -> list[int]:
        return list(self._encode(text).ids)

    def count(self, text: str) -> int:
        # JSON can spell half of a surrogate pair, with the other half in the next chunk or nowhere.
        return len(self._encode(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")).ids)

    def _cut(self, words: str, size: int) -> str:
        """After `size` tokens. tokenizers 1.0 gives no offsets."""
        ids = self._encode(words).ids
        if len(ids) <= size:
            return words
        if (start := self.tokenizer.decode(ids[:size]).lstrip()) and words.startswith(start):
            return start
        # Some tokenizers cannot spell their text again, so the place is searched for.
        return words[: bisect.bisect(range(2, len(words)), size, key=lambda end: self.count(words[:end])) + 1]

    def words(self, count: int) -> str:
        return " ".join(self._random.choices(WORDS, k=count))

    def _encode(self, text: str) -> Any:
        return self.tokenizer.encode(text, add_special_tokens=False)


def load_tokenizer(server: ServerSpec) -> Any:
    """From data.tokenizer, else from model.source; None without either."""
    model = server.declared.get("model", {})
    if not (source := server.tokenizer or model.get("source")):
        return None
    setting = "data.tokenizer" if server.tokenizer else "model.source"
    tokenizer = open_tokenizer(
        ModelFiles(setting, source, model.get("revision") if source == model.get("source") else None)
    )
    with contextlib.suppress(Exception):  # tokenizers raises nothing narrower for a word that it lacks
        if tokenizer.encode(WORDS[0], add_special_tokens=False).ids:
            return tokenizer
    raise InputError(f"{setting}: {source} is no usable tokenizer: it encodes no English.")
