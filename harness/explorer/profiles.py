"""A run's step breakdown as its page draws it, cut to a size that does not grow with the job."""

from typing import Any

from harness.explorer.values import items, mapping, number, rounded, text
from harness.metrics.breakdown import PARTS
from harness.results import breakdowns
from harness.results.breakdowns import PREFILL, Parts, parts_of, pass_title
from harness.results.kernel_names import short_name
from harness.results.record import Result

MAX_BARS, _MAX_ROWS, _MAX_TITLE, _MAX_NOTE = 32, 10, 40, 300


def profile_of(result: Result) -> dict[str, Any] | None:
    parts, prefill = parts_of(result), parts_of(result, PREFILL)
    if not (parts or prefill):
        return None
    ranks = breakdowns.ranks_of(result)
    phases = list(mapping(result.metrics.get("step_phases_s")).items())[:_MAX_ROWS]
    return {
        "operators": breakdowns.of_operators(result),
        "modelFlops": mapping(result.method.get("profile")).get("gemm_flops") == "model",
        "step": parts and [pass_title(result), _times(parts)],
        "prefill": prefill and [pass_title(result, PREFILL), _times(prefill)],
        "notes": [note[:_MAX_NOTE] for note in breakdowns.notes_of(result)],
        "rankCount": len(ranks),
        "ranks": [[rank.name, _times(rank.parts)] for rank in breakdowns.most_unusual(ranks, MAX_BARS)],
        "phases": [
            [breakdowns.phase_title(name)[:_MAX_TITLE], rounded(time)] for name, time in phases if name and number(time)
        ],
        "kernels": [
            [short_name(text(kernel.get("name"))), _part_title(kernel), *map(rounded, figures)]
            for kernel in map(mapping, items(result.metrics.get("heaviest_kernels"))[:_MAX_ROWS])
            if None not in (figures := [number(kernel.get(key)) for key in ("time_s", "launches")])
        ],
    }


def _times(parts: Parts) -> list[float | None]:
    return [rounded(seconds) for seconds in parts.values()]


def _part_title(kernel: dict[str, Any]) -> str:
    part = text(kernel.get("part"))[:_MAX_TITLE]
    return PARTS.get(part, part)
