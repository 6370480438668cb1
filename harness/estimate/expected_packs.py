"""The packs that a fine-tuning job is expected to meet: each pack of its data, once."""

import bisect
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from harness.architecture.part import Part
from harness.config.spec import Spec
from harness.estimate.finetuning import weight_flops_per_token
from harness.estimate.flops import flops_per_token, gemm_flops_per_token
from harness.metrics.packing import Example, Packs, pack_examples, span_multiple, synthetic_packs
from harness.metrics.readings import Missing


class ExpectedPacks:
    def __init__(self, packs: Packs) -> None:
        self.counts = packs.count()
        self.efficiency = self.counts.real_tokens / self.counts.tokens
        self._spans = Counter(span for number in range(len(packs.members)) for span in packs.spans(number))
        self.other_multiply_adds = functools.cache(self._other_multiply_adds)

    def _other_multiply_adds(self, part: Part) -> float:
        """Those of the mean token that involve no weight. Padding is no model FLOP, but its kernels take time."""
        spans = self._spans.items()
        return sum(count * span * part.other_multiply_adds(span, True) for span, count in spans) / self.counts.tokens


_expected = functools.lru_cache(maxsize=32)(ExpectedPacks)
Source = Callable[[int], ExpectedPacks | Missing]  # by `span_multiple`, which a search over layouts changes


@dataclass(frozen=True)
class PackedSpec(Spec):
    """A job whose examples are known from outside its settings. They are not stored."""

    packs: Source = field(kw_only=True, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return Spec(**_settings(self)).to_dict()


def _settings(spec: Spec) -> dict[str, Any]:
    return {each.name: getattr(spec, each.name) for each in fields(Spec)}


def expected_packs(spec: Spec) -> ExpectedPacks | Missing:
    if isinstance(spec, PackedSpec):
        return spec.packs(span_multiple(spec))
    if spec.data.path:
        return Missing("the examples of data.path were not read; `harness plan` reads them")
    return _expected(synthetic_packs(spec))


def known_packs(spec: Spec) -> ExpectedPacks:
    """Of a job that has a projection."""
    packs = expected_packs(spec)
    assert not isinstance(packs, Missing), packs.reason
    return packs


def with_packs(spec: Spec, packs: Packs | Missing) -> Spec:
    """`packs` are those of its data.path, or why that cannot be read."""
    own = span_multiple(spec)

    @functools.cache
    def source(multiple: int) -> ExpectedPacks | Missing:
        if isinstance(packs, Missing):
            return packs
        if multiple == own:
            return ExpectedPacks(packs)
        taken = [packs.examples[index] for pack in packs.members for index in pack]
        return ExpectedPacks(pack_examples(taken, packs.seq_len, multiple, spec.seed))

    return PackedSpec(**_settings(spec), packs=source)


def with_example_len(spec: Spec, length: int) -> Spec:
    """The job as if every example had that length, and no pack any padding."""
    packs = ExpectedPacks(Packs([Example(length, 1)], [[0]], length, 1))
    return PackedSpec(**_settings(spec), packs=lambda _: packs)


def at_its_slowest(spec: Spec) -> Spec:
    """Examples that have not been read are taken to fill a pack each."""
    unread = spec.fine_tunes and isinstance(expected_packs(spec), Missing)
    return with_example_len(spec, spec.train.seq_len) if unread else spec


def as_it_ran(spec: Spec, flops_per_real_token: float) -> Spec:
    """A run's file may be gone. Its FLOPs tell the one length at which attention would have done as much."""
    model, lengths = spec.model, range(1, spec.train.seq_len + 1)
    in_pretraining = flops_per_real_token - weight_flops_per_token(spec) + gemm_flops_per_token(model)
    place = bisect.bisect_left(lengths, in_pretraining, key=lambda length: flops_per_token(model, length))
    return with_example_len(spec, lengths[min(place, len(lengths) - 1)])


def budget_share(spec: Spec) -> float:
    """Of a step's tokens, the share that `budget.tokens` counts: in fine-tuning, the examples' own."""
    return known_packs(spec).efficiency if spec.fine_tunes else 1


def without_context_parallelism(spec: Spec) -> Spec:
    """Its packs have the least padding."""
    return dataclasses.replace(spec, parallel=dataclasses.replace(spec.parallel, cp=1))
