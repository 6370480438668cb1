"""The requests of any inference run: synthetic, from a dataset or from a trace."""

import itertools
import random
from collections.abc import Iterator

from harness.config.dataset import read_dataset
from harness.config.spec import InferSpec
from harness.config.trace import read_trace
from harness.config.traffic import shortest
from harness.metrics.traffic import Request, synthetic_requests, timetable


def load_requests(infer: InferSpec, seed: int) -> list[Request]:
    """A conversation's turns lie side by side. Raises InputError for a file that cannot be used."""
    return list(iter_requests(infer, seed))


def iter_requests(infer: InferSpec, seed: int) -> Iterator[Request]:
    """The same one by one, for a run that a duration ends long before its last."""
    if infer.trace:
        arrivals = enumerate(read_trace(infer.trace).arrivals[: infer.requests])
        return (Request(index, it.output_len, it.at_s, it.input_len, shared=it.shared) for index, it in arrivals)
    return _of_dataset(infer, infer.dataset, seed) if infer.dataset else synthetic_requests(infer, seed)


def _of_dataset(infer: InferSpec, path: str, seed: int) -> Iterator[Request]:
    every_turn = itertools.chain.from_iterable(map(enumerate, read_dataset(path).conversations))
    turns = list(itertools.islice(every_turn, infer.requests))
    starts = timetable(infer, seed, sum(number == 0 for number, _ in turns))
    lengths, fewest = random.Random(f"{seed} lengths"), shortest(infer.output_len, infer.output_spread)
    return (
        Request(
            index,
            turn.output_len or lengths.randint(fewest, infer.output_len),
            None if number else next(starts),
            turn=number,
            messages=turn.messages,
        )
        for index, (number, turn) in enumerate(turns)
    )
