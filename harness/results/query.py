"""Filtering and sorting results by any field, metric or setting."""

import fnmatch
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from harness.config.errors import InputError
from harness.results.fields import check_key, reader_of, value_of
from harness.results.flags import Flag
from harness.results.periods import Period, moment_of, period_named
from harness.results.record import Result, flat_config

__all__ = [
    "flat_config", "is_filter", "key_filtered_by", "ordered", "reader_of", "select", "value_of", "why_none_match",
]  # fmt: skip
_FILTER = re.compile(r"(\w[\w.-]*)(!=|>=|<=|=|>|<)(.*)", re.DOTALL)
_VERSION = re.compile(r"\d{1,9}(\.\d{1,9})*")
_MAX_VALUES_SHOWN = 12
_ORDERINGS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le}


def is_filter(word: str) -> bool:
    return any(sign in word for sign in "=<>")


def key_filtered_by(word: str) -> str | None:
    return match[1] if (match := _FILTER.fullmatch(word)) else None


def why_none_match(results: Sequence[Result], filters: Sequence[str]) -> str:
    """A clause with the values there are, for the first KEY=VALUE that no result passes: it may be a misspelling."""
    for match in filter(None, map(_FILTER.fullmatch, filters)):
        if match[2] == "=" and not select(results, [match[0]]):
            found = (value_of(result, match[1]) for result in results)
            values = {str(each) for value in found for each in (value if type(value) is list else [value])} - {"None"}
            if 0 < len(values) <= _MAX_VALUES_SHOWN:
                return f", where {match[1]} is one of {', '.join(sorted(values))}"
    return ""


def select(results: Sequence[Result], filters: Sequence[str]) -> list[Result]:
    """The results that pass every filter, such as `model=llama*`, `flags!=cpu` or `mfu>0.4`."""
    tests = [_test(text, results) for text in filters]
    return [result for result in results if all(test(result) for test in tests)]


def ordered(results: Sequence[Result], key: str, descending: bool) -> list[Result]:
    """Results without the value come last in either direction. So do emulated ones, whose metrics are not ranked."""
    check_key(key, results)
    metric = key.removeprefix("metrics.").partition(".")[0]
    pairs = [
        (None if Flag.EMULATED in result.flags and metric in result.metrics else _ranked(result, key), result)
        for result in results
    ]
    known = [pair for pair in pairs if pair[0] is not None]
    known.sort(key=lambda pair: (0, pair[0], "") if _is_number(pair[0]) else (1, 0, str(pair[0])), reverse=descending)
    return [result for _, result in known] + [result for value, result in pairs if value is None]


def _ranked(result: Result, key: str) -> Any:
    """A latency ranks by its median, which is what tables show."""
    value = value_of(result, key)
    return value["p50"] if type(value) is dict and "p50" in value else value


def _test(text: str, results: Sequence[Result]) -> Callable[[Result], bool]:
    match = _FILTER.fullmatch(text)
    if not match:
        raise InputError(f"{text!r} is not a filter. Write KEY=VALUE, KEY!=VALUE, KEY>VALUE or KEY<VALUE.")
    key, comparison, wanted = match.groups()
    check_key(key, results)
    if key == "started_at" and (comparison in _ORDERINGS or not set(wanted) & set("*?[")):
        periods = [period_named(each) for each in ([wanted] if comparison in _ORDERINGS else wanted.split(","))]
        return lambda result: _started(result, comparison.lstrip("!"), periods) != (comparison == "!=")
    if comparison in _ORDERINGS:
        return lambda result: _in_order(_ranked(result, key), comparison, wanted, text)
    choices = {wanted, *wanted.split(",")}
    return lambda result: any(_equals(_ranked(result, key), choice) for choice in choices) == (comparison == "=")


def _started(result: Result, comparison: str, periods: Sequence[Period]) -> bool:
    try:
        moment = moment_of(result.started_at)
    except ValueError:
        return False
    return any(period.admits(moment, comparison) for period in periods)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _as_number(text: str) -> float | None:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def _equals(value: Any, wanted: str) -> bool:
    if isinstance(value, list):
        return any(_equals(item, wanted) for item in value)
    if isinstance(value, str):
        return value == wanted or fnmatch.fnmatchcase(value, wanted)
    if _is_number(value):
        return bool(value == _as_number(wanted))
    return wanted.lower() == ("null" if value is None else str(value).lower())


def _in_order(value: Any, comparison: str, wanted: str, text: str) -> bool:
    if isinstance(value, list):
        return any(_in_order(item, comparison, wanted, text) for item in value)
    if isinstance(value, dict) and value:
        raise InputError(f"{text}: that holds several values. Name one, such as {key_filtered_by(text)}.{min(value)}.")
    if isinstance(value, str) and (version := _VERSION.match(value)) and _VERSION.fullmatch(wanted):
        bound = [int(part) for part in wanted.split(".")]  # as text, 2.13 would come before 2.9
        return bool(_ORDERINGS[comparison]([int(part) for part in version[0].split(".")], bound))
    if not _is_number(value):
        return isinstance(value, str) and _ORDERINGS[comparison](value, wanted)
    if (number := _as_number(wanted)) is None:
        raise InputError(f"{text}: {wanted!r} is not a number.")
    return bool(_ORDERINGS[comparison](value, number))
