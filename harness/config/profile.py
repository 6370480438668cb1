"""The `profile.` settings: which ranks they name, and what they need."""

import re
from collections.abc import Sequence

from harness.config.errors import InputError
from harness.config.spec import Spec

_SPAN = re.compile(r"(\d{1,10})(?:-(\d{1,10}))?", re.ASCII)


def named_ranks(words: Sequence[object], gpus: int) -> tuple[int, ...]:
    """Each word is a rank, a span such as 8-15, or `all`."""
    ranks: set[int] = set()
    for word in map(str, words):
        span = _SPAN.fullmatch(f"0-{gpus - 1}" if word == "all" else word)
        if not span or not int(span[1]) <= int(span[2] or span[1]) < gpus:
            raise InputError(
                f"profile.ranks: {word[:40]!r} is no rank of this job, which has 0 to {gpus - 1}. "
                "Write all, or a list such as [0,8-15]."
            )
        ranks.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return tuple(sorted(ranks))


def check_profile(spec: Spec) -> None:
    profile = spec.profile
    if profile.tool == "nsys" and (spec.device == "cpu" or not profile.steps):
        raise InputError("profile.tool=nsys needs a GPU and profile.steps above 0.")
    if profile.ranks and not (profile.steps or profile.memory):
        raise InputError("profile.ranks needs something to record: add profile.steps=2 or profile.memory=true.")
    if profile.memory and spec.device == "cpu":
        raise InputError("profile.memory needs a GPU's allocator. With none at hand, use `harness rehearse`.")
    if profile.memory and spec.recovers:
        raise InputError("profile.memory would add to the wall time that goodput divides by. Use workload=pretrain.")
    if profile.memory and not (spec.serves or spec.train.warmup):
        raise InputError("profile.memory records the warm-up, so it needs train.warmup above 0.")
