"""A run's step breakdown as its page draws it, cut to a size that does not grow with the job."""

from typing import Any

from harness.explorer.values import items, mapping, number, rounded, text
from harness.metrics.breakdown import PARTS
from harness.results.breakdowns import PREFILL, most_unusual, of_operators, parts_of, pass_title, phase_title, ranks_of
from harness.results.kernel_names import short_name
from harness.results.record import Result

MAX_BARS, _MAX_ROWS, _MAX_TITLE = 32, 10, 40


def profile_of(result: Result) -> dict[str, Any] | None:
    if not (parts := parts_of(result)):
        return None
    ranks, prefill = ranks_of(result), parts_of(result, PREFILL)
    phases = list(mapping(result.metrics.get("step_phases_s")).items())[:_MAX_ROWS]
    return {
        "operators": of_operators(result),
        "modelFlops": mapping(result.method.get("profile")).get("gemm_flops") == "model",
        "step": [pass_title(result), _times(parts)],
        "prefill": prefill and [pass_title(result, PREFILL), _times(prefill)],
        "rankCount": len(ranks),
        "ranks": [[rank.name, _times(rank.parts)] for rank in most_unusual(ranks, MAX_BARS)],
        "phases": [[phase_title(name)[:_MAX_TITLE], rounded(time)] for name, time in phases if name and number(time)],
        "kernels": [
            [short_name(text(kernel.get("name"))), _part_title(kernel), *map(rounded, figures)]
            for kernel in map(mapping, items(result.metrics.get("heaviest_kernels"))[:_MAX_ROWS])
            if None not in (figures := [number(kernel.get(key)) for key in ("time_s", "launches")])
        ],
    }


def _times(parts: dict[str, float]) -> list[float | None]:
    return [rounded(seconds) for seconds in parts.values()]


def _part_title(kernel: dict[str, Any]) -> str:
    part = text(kernel.get("part"))[:_MAX_TITLE]
    return PARTS.get(part, part)
