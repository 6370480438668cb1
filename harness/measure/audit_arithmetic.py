"""Says whether a run computed what it timed. Each function gives what it saw, or None if nothing is wrong.

A kernel that writes nothing is fast, so the clock cannot tell. Ranks only report values, and never act on them.
"""

import math
from collections.abc import Iterator, Sequence

from harness.config.spec import Spec
from harness.measure.bench import CHECKED, Rank
from harness.measure.report import RankReport, Step, place_of
from harness.metrics.first_loss import first_loss_band
from harness.metrics.packing import synthetic_packs

_UNIFORM_STEPS, _UNIFORM_GAP = 3, 1e-4  # a small model's loss passes that close by chance, but not three times running
_MAX_BENCH_ERROR = 0.02  # rounding to bf16 leaves a tenth of that


def training_fault(spec: Spec, steps: Sequence[Step]) -> str | None:
    return next(_training_faults(spec, steps), None)


def serving_fault(ranks: Sequence[RankReport]) -> str | None:
    for rank in ranks:
        for seen in rank.readings.get("logits", ()):
            for name, what in (("not_finite", "not finite"), ("all_equal", "all equal")):
                if seen[name]:
                    rows = f"{seen[name]} of the {seen['checked']} rows checked in a {seen['pass']} of {seen['rows']}"
                    return f"the logits of {place_of(rank.identity)} are {what} in {rows}"
    return None


def bench_fault(ranks: Sequence[Rank]) -> str | None:
    for rank in ranks:
        for name, work in CHECKED.items():
            if not (error := rank.get(name, 0)) <= _MAX_BENCH_ERROR:
                how = f"is {error:.0%} off the host's" if math.isfinite(error) else "is all zero or not finite"
                return f"the {work} of {place_of(rank)} {how}"
    return None


def _training_faults(spec: Spec, steps: Sequence[Step]) -> Iterator[str]:
    uniform, uniform_steps = math.log(spec.model.vocab), 0
    tokens = spec.tokens_per_step
    if spec.fine_tunes:  # its loss is a mean over fewer, of which a user's pack may have only one
        tokens = spec.train.global_batch * (1 if spec.data.path else synthetic_packs(spec).fewest_trained)
    rank_tokens = max(tokens // (spec.data_ranks * spec.parallel.cp), 1)
    for step in steps:
        of_ranks = [
            fault
            for rank, loss in step.extreme_losses
            for fault in _loss_faults(spec, step.step, f" on rank {rank}", loss, rank_tokens)
        ]
        of_job = list(_loss_faults(spec, step.step, "", step.loss, tokens))
        # With both ends wrong, no one rank is at fault.
        yield from of_ranks if len(of_ranks) == 1 else of_job + of_ranks
        if step.grad_norm == 0:
            yield f"the gradient norm of step {step.step} is 0"
        uniform_steps = uniform_steps + 1 if abs(step.loss - uniform) < _UNIFORM_GAP else 0
        if uniform_steps == _UNIFORM_STEPS:
            which = f"steps {step.step - uniform_steps + 1} to {step.step}"
            yield f"the loss of {which} is {uniform:.4f}, which is what logits that are all equal give"


def _loss_faults(spec: Spec, number: int, where: str, loss: float, tokens: int) -> Iterator[str]:
    seen = f"the loss of step {number}{where} is {loss:.4g}"
    # A resumed run goes on counting, so only a fresh start has a step 1.
    if number == 1 and (band := first_loss_band(spec, tokens)) and not band.low <= loss <= band.high:
        yield f"{seen}, but random starting weights give {band.expected:.2f} ({band.low:.2f} to {band.high:.2f})"
    elif loss <= 0:
        yield seen
