"""Reads what `--fail-below` was given: `5%` for the speed, and `METRIC=5%` for any metric."""

import contextlib
import math
from collections.abc import Sequence

from harness.config.errors import InputError, suggestion
from harness.metrics.definitions import LOWER, METRICS

_GATED = {name: metric for name, metric in METRICS.items() if metric.better and metric.unit != "series"}


def read_limits(typed: str | Sequence[str]) -> tuple[float | None, dict[str, float]]:
    """The share by which the speed may be worse, and each metric. Of two limits on one figure, the last holds."""
    speed, limits = None, {}
    for each in typed if isinstance(typed, list | tuple) and typed else [typed]:
        for limit in each.split(",") if isinstance(each, str) else [each]:
            if isinstance(limit, str) and "=" in limit:
                key, _, percentage = limit.strip().removeprefix("metrics.").partition("=")
                limits[key] = _share(percentage, may_double=_is_better_lower(key), prefix=f"{key}=")
            else:
                speed = _share(limit, may_double=False)
    return speed, limits


def _is_better_lower(key: str) -> bool:
    name = key.partition(".")[0]
    if name in _GATED:
        return _GATED[name].better == LOWER
    if name in METRICS:
        raise InputError(f"--fail-below cannot gate {name}: it is not one figure that is better higher or lower.")
    hint = suggestion(name, _GATED, "`harness show RUN --json` has a run's metrics.")
    raise InputError(f"--fail-below: there is no metric {name!r}. {hint}")


def _share(typed: object, may_double: bool, prefix: str = "") -> float:
    if isinstance(typed, str) and typed.endswith("%"):
        with contextlib.suppress(ValueError):
            if 0 <= (share := float(typed[:-1]) / 100) < (math.inf if may_double else 1):
                return share
    bound = "" if may_double else " under 100"
    raise InputError(f"--fail-below takes a percentage{bound}, such as {prefix}5%, and not {typed!r}.")
