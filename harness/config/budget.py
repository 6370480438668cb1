"""Reads a budget's amounts as people write them: 15T, 300B or 15e12 tokens, and 2.5M dollars."""

import re
from decimal import Decimal
from typing import Any

from harness.config.errors import InputError

MAX_TOKENS = 10**18
LIMITS = ("usd", "days")
_LEAST_USD, _MOST_USD = Decimal("0.01"), 10**15
_LEAST_DAYS = 1e-6
_POWERS = {"": 0, "K": 3, "M": 6, "B": 9, "G": 9, "T": 12}
_AMOUNT = re.compile(r"(\d{1,30}(?:\.\d{1,30})?(?:E[-+]?\d{1,3})?)([KMBGT]?)", re.ASCII)
_THOUSANDS = re.compile(r"(?<=\d)[,_](?=\d{3}(?!\d))", re.ASCII)


def with_counts(budget: dict[str, Any], serves: bool) -> dict[str, Any]:
    stated = _stated(budget, ("tokens", "max_batch_tokens"), serves)
    return with_limits(budget, serves) | {name: _count(f"budget.{name}", str(budget[name])) for name in stated}


def with_limits(budget: dict[str, Any], serves: bool) -> dict[str, Any]:
    stated = _stated(budget, LIMITS, serves)
    read = {"usd": _dollars(str(budget["usd"]))} if "usd" in stated else {}
    if "days" in stated and budget["days"] < _LEAST_DAYS:
        raise InputError(f"budget.days={budget['days']:g} must be {_LEAST_DAYS:g} or more, such as 30 or 0.5.")
    if stated and budget["tokens"] is None:
        raise InputError(f"budget.{stated[0]} needs the tokens to train on. Add them, such as budget.tokens=1T.")
    return budget | read


def _stated(budget: dict[str, Any], names: tuple[str, ...], serves: bool) -> list[str]:
    stated = [name for name in names if budget.get(name) is not None]
    if stated and serves:
        raise InputError(f"budget.{stated[0]} is for training, and this job is inference.")
    return stated


def _count(key: str, text: str) -> int:
    if not 1 <= (count := _amount(text)) <= MAX_TOKENS:
        raise InputError(f"{key}={text[:40]} must be a count from 1 to {MAX_TOKENS:.0e}, such as 15T, 300B or 15e12.")
    return int(count)


def _dollars(text: str) -> float:
    if not _LEAST_USD <= (usd := _amount(_THOUSANDS.sub("", text.strip().removeprefix("$")))) <= _MOST_USD:
        bounds = f"from {_LEAST_USD} to {_MOST_USD:.0e}"
        raise InputError(f"budget.usd={text[:40]} must be dollars {bounds}, such as 2.5M, 50k or 2500000.")
    return float(usd)


def _amount(text: str) -> Decimal:
    """Zero for what is no amount, which is below every least one."""
    match = _AMOUNT.fullmatch(text.strip().upper())
    return Decimal(match[1]).scaleb(_POWERS[match[2]]) if match else Decimal(0)
