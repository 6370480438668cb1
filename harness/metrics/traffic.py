"""The requests of an inference run: when each is due, and how long it is. One seed gives one timetable."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

from harness.config.spec import InferSpec
from harness.config.traffic import shortest


@dataclass(frozen=True)
class Request:
    index: int
    output_len: int
    due_s: float | None  # None in a closed loop, where a request is sent when another ends
    input_len: int | None = None  # of its new prompt, prefix included; None where its text or `infer` decides
    turn: int = 0  # above 0, it follows the answer to the request before it, and carries the conversation so far
    shared: tuple[tuple[int, int], ...] = ()  # its prompt starts with these blocks, each an id and its tokens
    messages: tuple[tuple[str, str], ...] = ()  # from a dataset: the roles and texts that this turn adds


def plan_requests(infer: InferSpec, seed: int) -> list[Request]:
    return list(synthetic_requests(infer, seed))


def synthetic_requests(infer: InferSpec, seed: int) -> Iterator[Request]:
    """Each thing drawn has its own generator, so that one setting does not move what another draws."""
    outputs, inputs = random.Random(f"{seed} lengths"), random.Random(f"{seed} inputs")
    fewest_out, fewest_in = (
        shortest(infer.output_len, infer.output_spread),
        shortest(infer.input_len, infer.input_spread),
    )
    starts = timetable(infer, seed, math.ceil(infer.requests / infer.turns))
    prefixes = _shuffled_rounds(infer.prefixes, random.Random(f"{seed} prefixes"))
    for index in range(infer.requests):
        turn = index % infer.turns
        yield Request(
            index,
            outputs.randint(fewest_out, infer.output_len),
            None if turn else next(starts),
            inputs.randint(fewest_in, infer.input_len) if infer.input_spread else None,
            turn,
            ((next(prefixes), infer.prefix_len),) if infer.prefix_len and not turn else (),
        )


def timetable(infer: InferSpec, seed: int, conversations: int) -> Iterator[float | None]:
    """When each conversation starts. The rate counts every turn, so longer conversations start further apart."""
    if not infer.rate:
        return itertools.repeat(None, conversations)
    gaps = random.Random(f"{seed} gaps")
    waits = [gaps.expovariate(1) if infer.arrivals == "poisson" else 1.0 for _ in range(conversations - 1)]
    # Scaled so that even a short run offers exactly the rate that it is filed under.
    unit_s = len(waits) / infer.rate / (sum(waits) or 1) * (infer.requests / conversations)
    return iter([0.0, *(at * unit_s for at in itertools.accumulate(waits))])


def _shuffled_rounds(count: int, order: random.Random) -> Iterator[int]:
    """Each comes equally often, and in no cycle that a round-robin router could fall in step with."""
    while True:
        yield from order.sample(range(count), count)
