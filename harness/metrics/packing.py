"""Which examples share a pack, and what a run of packs holds. Pack n is the same on any rank of any job."""

import bisect
import functools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.config.finetune import shortest_example
from harness.config.spec import FinetuneSpec, Spec

_SYNTHETIC_EXAMPLES, _FEWEST_SYNTHETIC_PACKS = 8192, 4


class Example(NamedTuple):
    length: int  # its tokens, after any cut
    trained: int  # those of them that the loss covers: at least one, and never the first
    cut: bool = False


@dataclass(frozen=True)
class PackCounts:
    tokens: int  # of whole packs, with their padding
    lengths: Counter[int]  # how many examples have each
    trained_tokens: int
    examples_cut: int

    @property
    def real_tokens(self) -> int:
        return sum(length * count for length, count in self.lengths.items())


class Packs:
    """`members` lists each pack's examples by their index. A job that needs more packs starts over."""

    def __init__(self, examples: Sequence[Example], members: Sequence[Sequence[int]], seq_len: int, multiple: int):
        self.examples, self.members, self.seq_len, self._multiple = examples, members, seq_len, multiple
        self._trained = [sum(examples[index].trained for index in pack) for pack in members]
        self.fewest_trained = min(self._trained)
        self.longest = _rounded(max(examples[index].length for pack in members for index in pack), multiple)
        self.most_spans = max(len(self.spans(number)) for number in range(len(members)))

    def indices(self, number: int) -> Sequence[int]:
        return self.members[number % len(self.members)]

    def of(self, number: int) -> list[Example]:
        return [self.examples[index] for index in self.indices(number)]

    def spans(self, number: int) -> list[int]:
        """The lengths within which tokens attend: each example's, then the padding's, none above `longest`."""
        spans = [_rounded(example.length, self._multiple) for example in self.of(number)]
        whole, rest = divmod(self.seq_len - sum(spans), self.longest)
        return spans + [self.longest] * whole + [rest] * bool(rest)

    def trained_tokens(self, numbers: Iterable[int]) -> int:
        return sum(self._trained[number % len(self._trained)] for number in numbers)

    def count(self, numbers: range | None = None) -> PackCounts:
        """Of those packs, or of each pack once."""
        numbers = range(len(self.members)) if numbers is None else numbers
        rounds, rest = divmod(len(numbers), len(self.members))
        lengths: Counter[int] = Counter()
        trained = cut = 0
        for place, number in enumerate(numbers[: len(self.members)]):
            times = rounds + (place < rest)
            for example in self.of(number):
                lengths[example.length] += times
                trained, cut = trained + times * example.trained, cut + times * example.cut
        return PackCounts(len(numbers) * self.seq_len, lengths, trained, cut)


def span_multiple(spec: Spec) -> int:
    """Context parallelism gives each rank a piece from both ends of every example."""
    return 2 * spec.parallel.cp if spec.parallel.cp > 1 else 1


def pack_examples(examples: Sequence[Example], seq_len: int, multiple: int, seed: int) -> Packs:
    """Best fit, in a shuffled order.

    Longest first would gather the shortest examples in a few packs, whose count sizes every pass's attention kernel.
    """
    draw = random.Random(seed).random  # the one method whose values Python keeps from release to release
    members: list[list[int]] = []
    by_room: dict[int, list[list[int]]] = {}
    rooms: list[int] = []  # the keys of `by_room`, in order
    for index in sorted(range(len(examples)), key=lambda _: draw()):
        needed = _rounded(examples[index].length, multiple)
        if (place := bisect.bisect_left(rooms, needed)) == len(rooms):
            members.append(pack := [])
            room = seq_len
        else:
            pack = by_room[room := rooms[place]].pop()
            if not by_room[room]:
                del by_room[room], rooms[place]
        pack.append(index)
        if room - needed not in by_room:
            bisect.insort(rooms, room - needed)
        by_room.setdefault(room - needed, []).append(pack)
    # The last packs to open are the emptiest, and must not all fall in the same steps.
    return Packs(examples, sorted(members, key=lambda _: draw()), seq_len, multiple)


def kept_tokens(length: int, first_answer: int, seq_len: int) -> slice:
    """An example that is too long loses its end. If that would leave no answer, its prompt loses its start instead."""
    start = 0 if first_answer < seq_len else min(length - seq_len, first_answer - seq_len // 2)
    return slice(start, min(start + seq_len, length))


def synthetic_packs(spec: Spec) -> Packs:
    return _synthetic_packs(spec.finetune, spec.train.seq_len, span_multiple(spec), spec.seed)


@functools.lru_cache(maxsize=32)
def _synthetic_packs(finetune: FinetuneSpec, seq_len: int, multiple: int, seed: int) -> Packs:
    """Lengths are drawn evenly, from `example_spread` below `example_len` up to it. The answer comes last."""
    longest = finetune.example_len
    assert longest is not None
    shortest = shortest_example(finetune)
    draw = random.Random(f"lengths {seed}").random
    examples = []
    for _ in range(max(_SYNTHETIC_EXAMPLES, _FEWEST_SYNTHETIC_PACKS * 2 * seq_len // (shortest + longest))):
        length = shortest + int(draw() * (longest - shortest + 1))
        prompt = length - min(max(round(length * finetune.answer_share), 1), length - 1)
        kept = kept_tokens(length, prompt, seq_len)
        examples.append(Example(kept.stop - kept.start, kept.stop - prompt, cut=length > seq_len))
    packs = pack_examples(examples, seq_len, multiple, seed)
    # The pack that took the last examples is short only because the draw ended.
    emptiest = min(packs.members, key=lambda pack: sum(examples[index].length for index in pack))
    return Packs(examples, [pack for pack in packs.members if pack is not emptiest], seq_len, multiple)


def _rounded(length: int, multiple: int) -> int:
    return length + -length % multiple
