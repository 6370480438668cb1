"""The `rehearse.` settings. They choose how a job is rehearsed, and so are no part of its Spec."""

from dataclasses import dataclass

DEFAULT_HARDWARE = "h100"


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    ranks: tuple[str, ...] = ()  # by default the first rank of the first, the last and the fullest pipeline stage
    micro_batches: int | None = None  # by default as few as give the true peak
