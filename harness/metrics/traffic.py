"""The requests of an inference run: when each is due, and how long its answer is. One seed gives one timetable."""

import itertools
import math
import random
from dataclasses import dataclass

from harness.config.spec import InferSpec


@dataclass(frozen=True)
class Request:
    index: int
    output_len: int
    due_s: float | None  # None in a closed loop, where a request is sent when another ends
    input_len: int | None = (
        None  # of its new prompt, prefix included; None where its text decides, or `infer.input_len`
    )
    turn: int = 0  # above 0, it follows the answer to the request before it, and carries the conversation so far
    shared: tuple[tuple[int, int], ...] = ()  # its prompt starts with these blocks, each an id and its tokens
    messages: tuple[tuple[str, str], ...] = ()  # from a dataset: the roles and texts that this turn adds


def plan_requests(infer: InferSpec, seed: int) -> list[Request]:
    lengths, gaps = random.Random(f"{seed} lengths"), random.Random(f"{seed} gaps")
    shortest = math.ceil(infer.output_len * (1 - infer.output_spread))
    due_s: list[float | None] = [None] * infer.requests
    if infer.rate:
        waits = [gaps.expovariate(1) if infer.arrivals == "poisson" else 1.0 for _ in range(infer.requests - 1)]
        # Scaled so that even a short run offers exactly the rate that it is filed under.
        unit_s = len(waits) / infer.rate / (sum(waits) or 1)
        due_s = [0.0, *(at * unit_s for at in itertools.accumulate(waits))]
    return [Request(index, lengths.randint(shortest, infer.output_len), due) for index, due in enumerate(due_s)]
