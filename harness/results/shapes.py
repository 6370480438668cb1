"""Checks that each part of a result holds the kind of value that belongs there. Someone may have edited the file."""

import dataclasses
import functools
import re
import types
import typing
from typing import Any, Literal

from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.results.record import Result

# A shape is a type; [SHAPE], a list; (SHAPE, ...), a row; {str: SHAPE}, a mapping; or {NAME: SHAPE}, a record.
# A record may lack a part, or have it null, unless the part's name ends in "!".
Shape = Any

_AMOUNT = re.compile(
    r"_(s|j|w|c|mhz|mwh|bytes|gpu|joule|token|tokens|mean|share|user|tflops|gemms|step|peak|usd|train|bound)$"
    r"|_after_failures$|goodput$|^(mfu|params_|requests_|steps_|examples|packing_)"
    r"|^(restarts|max_concurrency|other_processes)$"
)
_NUMBERS: Shape = {str: float}
_KERNELS: Shape = [{"name!": str, "part!": str, "time_s!": float, "launches!": float}]
_METRICS: Shape = {
    "step_breakdown_s": _NUMBERS, "prefill_breakdown_s": _NUMBERS, "step_phases_s": _NUMBERS,
    "rank_breakdowns": [{"rank!": float | None, "step_s!": float, "parts_s!": _NUMBERS}], "profiling_slowdown": float,
    "heaviest_kernels": _KERNELS, "fallback_kernels": _KERNELS, "unclassified_kernels": _KERNELS,
    "tokens_per_s_ci95": (float, float), "losses": [float | None], "fits": bool, "outliers": list | str,
    "badput_s": _NUMBERS, "step_parts_s": _NUMBERS, "memory_parts_bytes": _NUMBERS, "extrapolations": [str],
    "bus_gb_per_s_by_size": [(float, float)],
    "timeline": [(str, float, float)], "failures": _NUMBERS, "scaling": [dict], "layouts": [dict],
    "budget_jobs": [dict], "within_budget": bool, "cheapest_of_sweep": bool,
    "faults": [{"fault!": str, "rank!": float | None, "step!": float | None, "at_s!": float}],
    "projected_goodput": [{"gpus!": float, "goodput!": float, "between_failures_s!": float, "best_interval_s!": float}],
}  # fmt: skip
_METHOD: Shape = {
    "price": {"usd_per_gpu_hour!": float, "provider": str, "date": str, "source": str},
    "failure_costs": {"save_cost_s!": str, "recovery_cost_s!": str},
    "calibration": {"error_before!": float, "error_after!": float, "held_out_error": float, "runs!": list},
    "profile": {"source": str, "steps": float, "files": [str], "memory_files": [str], "notes": [str]},
    "rehearsal": {"ranks": [dict], "stand_ins": dict, "not_shown": list},
}
_SYSTEM: Shape = {"libraries": dict, "environment": dict, "ranks": [dict]}
_TITLES = {float: "a number", str: "text", bool: "true or false", list: "a list", tuple: "a list", dict: "a mapping"}
_LARGEST = 1e100  # JSON has integers that no float holds


def misfit(result: Result) -> str | None:
    """The first value of the wrong kind, in words."""
    metrics = {name: shape for name, value in result.metrics.items() if (shape := _metric_shape(name, value))}
    refused = result.status == "failed" and not metrics  # its settings are as they were typed, such as "15T"
    parts = {"metrics": metrics, "config": {} if refused else _settings(Spec), "method": _METHOD, "system": _SYSTEM}
    return _misfit({name: getattr(result, name) for name in parts}, parts, "")


def checked(result: Result) -> Result:
    if problem := misfit(result):
        raise InputError(f"{result.id[:200]} is damaged: {problem}. `harness show RUN --json` prints it as it is.")
    return result


def _metric_shape(name: str, value: Any) -> Shape:
    if name in _METRICS:
        return _METRICS[name]
    if name.endswith("_ms"):  # a spread, or one figure
        return {str: float | None} if type(value) is dict else float
    if name.endswith(("_band", "_by_rank")):
        return (float, float) if name.endswith("_band") else [float | None]
    return float if _AMOUNT.search(name) else None


@functools.cache
def _settings(section: Any) -> Shape:
    shapes: dict[str, Shape] = {}
    for name, kind in typing.get_type_hints(section).items():
        kind = typing.get_args(kind)[0] if typing.get_origin(kind) in (typing.Union, types.UnionType) else kind
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            shapes[name] = _settings(kind)
        elif getattr(kind, "__supertype__", kind) in (int, float):
            shapes[name] = float
        elif kind is str or typing.get_origin(kind) is Literal:
            shapes[name] = str | float
        elif name in ("env", "megatron"):
            shapes[name] = dict
    return shapes


def _misfit(value: Any, shape: Shape, key: str) -> str | None:
    kinds = (type(shape),) if type(shape) in (list, tuple, dict) else typing.get_args(shape) or (shape,)
    if not any(_is(value, kind) for kind in kinds):
        return f"{key} is {_quoted(value)}, where {_TITLES[kinds[0]]} belongs"
    if type(shape) is tuple and len(value) != len(shape):
        return f"{key} has {len(value)} values, where {len(shape)} belong"
    parts: list[tuple[Any, Any, Shape]] = []
    if type(shape) in (list, tuple):
        parts = [(at, item, shape[at % len(shape)]) for at, item in enumerate(value)]
    elif type(shape) is dict and str in shape:
        parts = [(name, item, shape[str]) for name, item in value.items()]
    elif type(shape) is dict:
        for marked, inner in shape.items():
            name = marked if marked in value else marked.removesuffix("!")
            if name != marked and name not in value:
                return f"{key} has no {name}"
            if name != marked or value.get(name) is not None:
                parts.append((name, value[name], inner))
    problems = (_misfit(item, inner, f"{key}.{str(name)[:60]}".lstrip(".")) for name, item, inner in parts)
    return next(filter(None, problems), None)


def _is(value: Any, kind: type) -> bool:
    if kind is float:
        return type(value) in (int, float) and abs(value) < _LARGEST
    return isinstance(value, list | tuple if kind in (list, tuple) else kind)


def _quoted(value: Any) -> str:
    return "null" if value is None else _TITLES[type(value)] if type(value) in (list, dict) else repr(value)[:40]
