"""Which ranks a rehearsal runs, and with how many micro-batches."""

import dataclasses

from harness.config.errors import InputError
from harness.config.megatron import megatron_settings
from harness.config.rehearsal import Rehearsal
from harness.config.spec import Spec
from harness.estimate.megatron_memory import fullest_stage

MAX_RANKS = 64


def chosen_ranks(spec: Spec, asked: Rehearsal) -> list[int]:
    pp = spec.parallel.pp
    if not asked.ranks:
        return [stage * spec.gpus // pp for stage in sorted({0, pp - 1, fullest_stage(spec) if pp > 1 else 0})]
    if len(asked.ranks) > MAX_RANKS:
        raise InputError(f"rehearse.ranks names {len(asked.ranks)} ranks, past the limit of {MAX_RANKS}.")
    for rank in asked.ranks:
        if not (rank.isdecimal() and len(rank) < 10 and int(rank) < spec.gpus):
            raise InputError(f"rehearse.ranks: {rank[:40]!r} is no rank of this job, which has 0 to {spec.gpus - 1}.")
    return sorted(set(map(int, asked.ranks)))


def micro_batch_group(spec: Spec) -> int:
    """An interleaved pipeline takes its micro-batches in groups of this many."""
    if spec.parallel.vp == 1:
        return 1
    return megatron_settings(spec).get("microbatch_group_size_per_vp_stage") or spec.parallel.pp


def chosen_micro_batches(spec: Spec, asked: Rehearsal) -> int:
    """Two groups fill an interleaved pipeline, and give the second pass, which meets the first one's gradients."""
    group = micro_batch_group(spec)
    fewest = min(max(2 * group, spec.parallel.pp), spec.micro_batches)
    if asked.micro_batches is None:
        return fewest
    if spec.serves:
        raise InputError("rehearse.micro_batches is for training.")
    if asked.micro_batches % group or not fewest <= asked.micro_batches <= spec.micro_batches:
        raise InputError(
            f"rehearse.micro_batches={asked.micro_batches} must be a multiple of {group}, "
            f"from {fewest} to the job's {spec.micro_batches}."
        )
    return asked.micro_batches


def with_micro_batches(spec: Spec, count: int) -> Spec:
    batch = count * spec.train.micro_batch * spec.data_ranks
    return dataclasses.replace(spec, train=dataclasses.replace(spec.train, global_batch=batch))
