"""Reads a result's step breakdown for the views that show it. A stored file may have been edited."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple

from harness.metrics.breakdown import PARTS
from harness.results.matching import section_of
from harness.results.record import Result

Parts = dict[str, float]  # seconds, in the order of PARTS
STEP, PREFILL = "step_breakdown_s", "prefill_breakdown_s"
_RATES = ("tokens_per_s", "tokens_per_s_per_gpu", "output_tokens_per_s")
_MAX_NOTES = 4
_BRIEF_TITLES = PARTS | {"other_compute": "other", "exposed_communication": "exposed comm"}
_PHASE_TITLES = {"forward_backward": "forward and backward together"}


class Rank(NamedTuple):
    name: str
    parts: Parts


def parts_of(result: Result, metric: str = STEP) -> Parts | None:
    return _parts(result.metrics.get(metric))


def measured_step_s(result: Result) -> float | None:
    """The step that a profiled one stands for, as measured without a profiler. In inference it is a decode step."""
    decode_ms = result.metrics.get("decode_step_ms")
    return decode_ms / 1e3 if decode_ms else result.metrics.get("step_time_s")


def is_trace(result: Result) -> bool:
    """Whether it is an imported trace, which has a breakdown and no throughput. A brief listing is enough to tell."""
    metrics = result.metrics
    return (
        result.basis == "imported" and STEP in metrics and result.status == "ok" and not any(map(metrics.get, _RATES))
    )


def trace_title(model: object) -> str:
    return f"a trace of {model}" if model else "a profiler trace"


def was_profiled(result: Result) -> bool:
    return bool(section_of(result.method, "profile").get("steps") or parts_of(result) or parts_of(result, PREFILL))


def of_operators(result: Result) -> bool:
    """Whether its times are those of a CPU's operators, and not of a GPU's kernels."""
    return section_of(result.method, "profile").get("source") == "operators"


def notes_of(result: Result) -> list[str]:
    """What the reader of its traces warned of, such as a trace that marks no step."""
    notes = section_of(result.method, "profile").get("notes")
    return [note for note in notes if type(note) is str][:_MAX_NOTES] if type(notes) is list else []


def pass_title(result: Result, metric: str = STEP) -> str:
    return "prefill pass" if metric == PREFILL else "decode step" if result.workload == "inference" else "step"


def phase_title(phase: str) -> str:
    return _PHASE_TITLES.get(phase, phase)


def ranks_of(result: Result) -> list[Rank]:
    stored = result.metrics.get("rank_breakdowns")
    return [
        Rank(f"rank {row['rank']:.0f}" if _is_amount(row.get("rank")) else f"trace {place}", parts)
        for place, row in enumerate(stored if type(stored) is list else (), start=1)
        if type(row) is dict and (parts := _parts(row.get("parts_s")))
    ]


def most_unusual(ranks: Sequence[Rank], most: int) -> list[Rank]:
    """Those furthest from the median in any part, in their order. Ranks wait for each other, so steps are alike."""
    if len(ranks) <= most:
        return list(ranks)
    middle = {part: median(rank.parts[part] for rank in ranks) for part in PARTS}
    distances = [max(abs(rank.parts[part] - middle[part]) for part in PARTS) for rank in ranks]
    return [ranks[place] for place in sorted(sorted(range(len(ranks)), key=lambda place: -distances[place])[:most])]


def shares_text(parts: Parts) -> str:
    whole = sum(parts.values())
    return ", ".join(f"{_BRIEF_TITLES[part]} {seconds / whole:z.0%}" for part, seconds in parts.items())


def times_like(whole_s: float, sign: str = "") -> Callable[[float], str]:
    """Writes seconds in the unit that suits the whole, so that its parts can be read against each other."""
    unit, size = next(((unit, size) for unit, size in (("s", 1), ("ms", 1e-3)) if whole_s >= size), ("us", 1e-6))
    digits = 1 + (whole_s < 100 * size) + (whole_s < 10 * size)
    return lambda seconds: f"{seconds / size:{sign}z,.{digits}f} {unit}"


def _parts(stored: Any) -> Parts | None:
    if type(stored) is not dict or not all(_is_amount(stored.get(part)) for part in PARTS):
        return None
    parts = {part: stored[part] for part in PARTS}
    return parts if sum(parts.values()) > 1e-12 else None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e15
