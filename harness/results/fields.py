"""Reads any part of a result by its dotted key, such as `mfu`, `train.seq_len` or `system.ranks.host`."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harness.config.errors import InputError, suggestion
from harness.results.finetuning import PARTS_OF_PACKS
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.verdict import verdict_of

DETAILS = ("method", "system", "missing", "findings")  # a brief listing drops these
_PLAIN = ("schema", "id", "workload", "started_at", "status", "error", "basis", "flags", "harness_version")
_USUAL_METRICS = (
    "tokens_per_s", "tokens_per_s_per_gpu", "step_time_s", "model_tflops_per_gpu", "mfu", "mfu_bf16",
    "peak_memory_bytes", "power_w", "energy_j", "tokens_per_joule", "output_tokens_per_s",
    "output_tokens_per_s_per_gpu", "goodput", "restarts", *PARTS_OF_PACKS, "examples_cut", "params_trainable",
    *(f"{name}_ms{part}" for name in ("ttft", "tpot", "e2e") for part in ("", ".mean", ".p50", ".p90", ".p99")),
)  # fmt: skip
# A store may lack one of these for a time, and a script that asks for it has made no mistake.
_ALWAYS_KNOWN = {
    *_PLAIN, *_USUAL_METRICS, "verdict", "suite", "suite_job", "system.harness_commit", "system.harness_dirty",
    "method.published", "method.published.verdict", "method.published.share", "finetune.method", "finetune.rank",
    *(f"missing.{name}" for name in _USUAL_METRICS), *(f"findings.{flag}" for flag in Flag),
}  # fmt: skip
_ABSENT: Any = object()
_SAMPLED, _MAX_DEPTH = 20, 4  # for a misspelling's hint


def value_of(result: Result, key: str) -> Any:
    return reader_of(key)(result)


@functools.cache
def reader_of(key: str) -> Callable[[Result], Any]:
    """What gives a field, metric or setting of any result. The key is taken apart once for a whole store."""
    if key in _PLAIN:
        return operator.attrgetter(key)
    if key == "verdict":
        return verdict_of
    metric = key.removeprefix("metrics.")

    def read(result: Result) -> Any:
        if metric in result.metrics:
            return result.metrics[metric]
        return None if (value := _found(result, key)) is _ABSENT else value

    return read


def is_detail(key: str) -> bool:
    return key.partition(".")[0] in DETAILS


def check_key(key: str, results: Sequence[Result]) -> None:
    bare = key.removeprefix("metrics.").removeprefix("config.")
    if not results or bare in _ALWAYS_KNOWN or bare.startswith(("env.", "system.environment.")):
        return
    if all(_found(result, key) is _ABSENT for result in results):
        known = set(_ALWAYS_KNOWN)
        for result in (*results[:_SAMPLED], *results[-_SAMPLED:]):
            known.update(_keys(result.metrics), _keys(result.config))
            known.update(_keys({name: getattr(result, name) for name in DETAILS}))
        meant = next((each for each in sorted(known) if each.endswith(f".{bare}")), None)
        hint = f"Did you mean {meant}?" if meant else suggestion(bare, known, "`harness show RUN --json` has them.")
        raise InputError(f"no result has a field {key}. {hint}")


def _found(result: Result, key: str) -> Any:
    first, _, rest = key.partition(".")
    if first in DETAILS:
        return _walked(getattr(result, first), rest)
    if first != "config" and (value := _walked(result.metrics, key.removeprefix("metrics."))) is not _ABSENT:
        return value
    value = _walked(result.config, key.removeprefix("config."))
    return value["name"] if type(value) is dict and "name" in value else value  # a group gives its name


def _walked(value: Any, path: str) -> Any:
    """A list gives the item at a position, or else that part of all its items."""
    if not path:
        return value
    first, _, rest = path.partition(".")
    if type(value) is dict:
        if path in value:  # a layer's name or a setting's has dots of its own
            return value[path]
        return _walked(value[first], rest) if first in value else _ABSENT
    if type(value) is not list:
        return _ABSENT
    if first.isdecimal() and len(first) < 10:
        return _walked(value[int(first)], rest) if int(first) < len(value) else _ABSENT
    return [part for item in value if (part := _walked(item, path)) is not _ABSENT] or _ABSENT


def _keys(value: Any, prefix: str = "") -> Iterator[str]:
    value = value[0] if type(value) is list and value else value
    if type(value) is dict and prefix.count(".") < _MAX_DEPTH:
        for name, item in value.items():
            yield prefix + name
            yield from _keys(item, f"{prefix}{name}.")
