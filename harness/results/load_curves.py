"""Inference runs that differ in load alone, and the highest load that keeps the latency limits.

The terminal and the dashboard both take their curves and each run's verdict from here, so they name the same load.
"""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from harness.metrics.latency import SHARE_TO_KEEP_LIMITS
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.traffic import settings_by_content

UNUSABLE = frozenset({Flag.ABOVE_PEAK, Flag.MIXED_GPUS})
_LOAD = ("infer.concurrency", "infer.rate", "infer.requests")
_AS_IN_REPEATS = ("seed", "label", "repeats", "usecase", "budget.")


def load_of(result: Result, swept: str | None = None) -> float:
    """`swept` is what its curve varies. By default that is the rate, where there is one."""
    rate, concurrency = _amount(result, "rate"), _amount(result, "concurrency")
    if rate and swept == "concurrency":
        return concurrency or math.inf
    return rate or concurrency


def cap_of(result: Result) -> float | None:
    """The most requests in flight at a rate. By default that is all of them, which is no cap."""
    concurrency = _amount(result, "concurrency")
    return concurrency if concurrency and concurrency != _amount(result, "requests") else None


def swept_load(curve: Sequence[Result]) -> str:
    """`rate` or `concurrency`."""
    rates = _rates(curve)
    return "rate" if any(rates) and (len(rates) > 1 or len(set(map(cap_of, curve))) == 1) else "concurrency"


def curve_settings(result: Result) -> dict[str, Any]:
    """What the runs of one curve have in common."""
    settings = settings_by_content(result).items()
    return {key: value for key, value in settings if key not in _LOAD and not key.startswith(_AS_IN_REPEATS)}


def curves_among(results: Iterable[Result]) -> list[list[Result]]:
    """Every inference run with figures is in one curve, which may have a single load. The lowest load is first."""
    served = (result for result in results if result.workload == "inference" and result.metrics)
    jobs = _grouped(served, lambda run: json.dumps([curve_settings(run), bool(_amount(run, "rate"))], sort_keys=True))
    return [_by_load(curve) for runs in jobs for curve in _one_load_varied(runs)]


def load_curves(results: Sequence[Result]) -> list[list[Result]]:
    """Each curve has two loads or more, the lowest first."""
    return [curve for curve in curves_among(results) if len(set(loads_along(curve))) > 1]


def loads_along(curve: Sequence[Result]) -> list[float]:
    swept = swept_load(curve)
    return [load_of(result, swept) for result in curve]


def counts(result: Result) -> bool:
    """Whether its figures may be recommended at all."""
    return result.status == "ok" and UNUSABLE.isdisjoint(result.flags)


def keeps_limits(result: Result) -> bool | None:
    """The run's own limits, which enough of its requests must keep all at once. None where that is unknown."""
    if not counts(result):
        return False
    share = result.metrics.get("within_limits_share")
    return share >= SHARE_TO_KEEP_LIMITS if isinstance(share, int | float) else None


def highest_within_limits(curve: Sequence[Result]) -> Result | None:
    """A load counts only if all its repeats keep the limits."""
    loaded = list(zip(loads_along(curve), curve, strict=True))
    broken = {load for load, result in loaded if not keeps_limits(result)}
    return max((pair for pair in loaded if pair[0] not in broken), key=lambda pair: pair[0], default=(0, None))[1]


def _amount(result: Result, name: str) -> float:
    value = result.setting(f"infer.{name}")
    return value if isinstance(value, int | float) and value > 0 else 0


def _rates(runs: Iterable[Result]) -> set[float]:
    return {_amount(run, "rate") for run in runs}


def _one_load_varied(runs: list[Result]) -> list[list[Result]]:
    """Runs at a rate may vary its cap too. Each cap has its curve of rates, and each remaining rate one of caps."""
    if len(_rates(runs)) == 1 or len({_amount(run, "concurrency") for run in runs}) == 1:
        return [runs]
    capped = _grouped(runs, cap_of)
    rest = (run for alike in capped if len(_rates(alike)) == 1 for run in alike)
    return [alike for alike in capped if len(_rates(alike)) > 1] + _grouped(rest, load_of)


def _by_load(curve: list[Result]) -> list[Result]:
    swept = swept_load(curve)
    return sorted(curve, key=lambda result: load_of(result, swept))


def _grouped(runs: Iterable[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups: dict[Hashable, list[Result]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())
