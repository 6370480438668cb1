"""Finds the cheapest job within `budget.usd` and `budget.days`, over offers, GPU counts and layouts.

The limits are held against the projected days and dollars after failures.
"""

import heapq
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from harness.config.spec import ParallelSpec, Spec
from harness.config.validate_layout import gpu_multiple
from harness.estimate.cost import bill, goodput_at
from harness.estimate.expected_packs import budget_share, without_context_parallelism
from harness.estimate.fastest_layout import FastestLayout, Space, kept_layout
from harness.estimate.layouts import divisors
from harness.estimate.memory import memory_plan
from harness.estimate.plan import LEAST_GOODPUT
from harness.estimate.scaling import CLUSTER_SIZES
from harness.estimate.throughput import Calibration, why_no_projection

ASSUMED_BATCH_TOKENS = 2**24  # a large batch is always cheaper by the token, so it needs a limit
ASSUMED_FINETUNING_BATCH_TOKENS = 2**19  # the largest in NVIDIA's published fine-tuning runs
MOST_GPUS = CLUSTER_SIZES[-1]

Role = Literal[
    "cheapest", "runner-up", "more memory free", "fastest", "nearest", "cheapest in time", "fastest for the money"
]
Rank = Callable[[float, float], tuple[float, float] | None]  # of dollars and days; None rules a job out


class Offer(NamedTuple):
    """A job on one hardware, in one precision and on one backend, with its GPU count and layout still open."""

    spec: Spec
    usd_per_gpu_hour: float


class Choice(NamedTuple):
    role: Role
    spec: Spec


class _Size(NamedTuple):
    """An offer on one number of GPUs."""

    layout: FastestLayout
    usd_per_gpu_hour: float
    goodput: float

    def least_bill(self) -> tuple[float, float]:
        spec = self.layout.space.spec
        tokens: float = spec.budget.tokens or 0
        if spec.fine_tunes:
            tokens /= budget_share(self.layout.found or without_context_parallelism(spec))
        found = bill(tokens, 1 / self.layout.bound, self.layout.gpus, goodput=self.goodput)
        return found.gpu_hours * self.usd_per_gpu_hour, found.days


def choose(
    offers: Sequence[Offer], fixed: Collection[str], count: int, calibration: Calibration | None = None
) -> list[Choice]:
    """The answer first, with runners-up to make `count`, and then the alternatives. If nothing fits, nothing.

    The nearest job is the one whose factors past the limits have the least product.
    """
    budget = offers[0].spec.budget
    most_usd, most_days = budget.usd or math.inf, budget.days or math.inf
    sizes = [size for offer in offers for size in _sizes(offer, fixed, calibration)]
    kinds = len({_kind(offer.spec) for offer in offers})

    def best(role: Role, rank: Rank, most: int = 1) -> list[Choice]:
        return [Choice(role, spec) for spec in _best(sizes, rank, most, by_gpus=kinds == 1)]

    def cheapest(usd_limit: float) -> Rank:
        return lambda usd, days: (usd, days) if usd <= usd_limit and days <= most_days else None

    def fastest(usd: float, days: float) -> tuple[float, float] | None:
        return (days, usd) if usd <= most_usd else None

    if found := best("runner-up", cheapest(most_usd), count):
        found[0] = Choice("cheapest", first := found[0].spec)
        others = []
        if memory_plan(first).verdict == "tight":
            alike = (offer for offer in offers if _kind(offer.spec) == _kind(first))
            roomy = [size for offer in alike for size in _sizes(offer, fixed, calibration, roomy=True)]
            others += [Choice("more memory free", spec) for spec in _best(roomy, cheapest(most_usd), 1, by_gpus=True)]
        if not budget.days:
            others += best("fastest", fastest)
    else:
        found = best("nearest", lambda usd, days: (max(usd / most_usd, 1) * max(days / most_days, 1), usd))
        both = found and budget.usd and budget.days
        others = best("cheapest in time", cheapest(math.inf)) + best("fastest for the money", fastest) if both else []
    return found + [choice for choice in others if choice.spec != found[0].spec]


def _kind(spec: Spec) -> tuple[str, str]:
    return spec.hardware.name, spec.precision.name


def gpu_counts(spec: Spec, fixed: Collection[str]) -> list[int]:
    """Parts of a node, then 1, 2, 3, 4, 6, 8, 12 nodes and so on, and the counts that suit what is fixed."""
    if "gpus" in fixed:
        return [spec.gpus]
    node = spec.hardware.gpus_per_node or 1
    unit = math.lcm(node, gpu_multiple(ParallelSpec(**kept_layout(spec, fixed))))
    counts = {spec.gpus, *divisors(node)}
    counts |= {first * unit << doublings for first in (1, 3) for doublings in range(MOST_GPUS.bit_length())}
    if "train.global_batch" in fixed:
        counts |= {math.lcm(node, ranks) for ranks in divisors(spec.train.global_batch)}
    return sorted(count for count in counts if count <= max(MOST_GPUS, spec.gpus))


def most_batch(spec: Spec, fixed: Collection[str], gpus: int) -> int:
    """In sequences. A recipe keeps its own on fewer GPUs, and its batch for each GPU on more."""
    own, limit = spec.train.global_batch, spec.budget.max_batch_tokens
    if "train.global_batch" in fixed:
        return own
    assumed = ASSUMED_FINETUNING_BATCH_TOKENS if spec.fine_tunes else ASSUMED_BATCH_TOKENS
    most = limit // spec.train.seq_len if limit else max(assumed // spec.train.seq_len, 1)
    if not spec.recipe:
        return most
    return min(max(own, own * gpus // spec.gpus), most if limit else max(most, own))


def _sizes(
    offer: Offer, fixed: Collection[str], calibration: Calibration | None, roomy: bool = False
) -> Iterator[_Size]:
    spec, budget = offer.spec, offer.spec.budget
    space = Space(spec, fixed, calibration, roomy)
    for gpus in gpu_counts(spec, fixed):
        goodput = goodput_at(gpus, budget.gpu_hours_between_failures, budget.save_cost_s, budget.recovery_cost_s)
        if goodput >= LEAST_GOODPUT and not why_no_projection(replace(spec, gpus=gpus)):
            yield _Size(FastestLayout(space, gpus, most_batch(spec, fixed, gpus)), offer.usd_per_gpu_hour, goodput)


def _best(sizes: Sequence[_Size], rank: Rank, count: int, by_gpus: bool) -> list[Spec]:
    """One for each GPU count, or else for each hardware and precision. The size with the best bound is refined next."""
    queue: list[tuple[tuple[float, float], int]] = []
    found: dict[object, Spec] = {}

    def enter(place: int) -> None:
        if math.isfinite(sizes[place].layout.bound) and (key := rank(*sizes[place].least_bill())):
            heapq.heappush(queue, (key, place))

    for place in range(len(sizes)):
        enter(place)
    while queue and len(found) < count:
        place = heapq.heappop(queue)[1]
        layout = sizes[place].layout
        kind = layout.gpus if by_gpus else _kind(layout.space.spec)
        if kind in found:
            continue
        if layout.found:
            found[kind] = layout.found
        else:
            layout.refine()
            enter(place)
    return list(found.values())
