"""Reads a stored result's fields as the page needs them, whatever they hold."""

import re
from typing import Any

from harness.results import fast_json

MAX_TEXT = 2000
DAMAGED = (TypeError, ValueError, AttributeError, LookupError, ArithmeticError)  # what an odd result can raise
_LARGEST = 1e30  # so that no product of figures overflows


def number(value: Any) -> float | None:
    return value if type(value) in (int, float) and -_LARGEST < value < _LARGEST else None


def positive(value: Any) -> float | None:
    return value if type(value) in (int, float) and 1 / _LARGEST < value < _LARGEST else None


def count(value: Any) -> int | None:
    return round(value) if positive(value) and 1 <= value < 1e9 else None


def rounded(value: float | None) -> float | None:
    return float(f"{value:.6g}") if type(value) is float else value


def text(value: Any) -> str:
    return str(value)[:MAX_TEXT] if isinstance(value, str | int | float) else ""


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key by which 2.9 comes before 2.10."""
    return [(int(digits or -1), rest) for digits, rest in re.findall(r"([0-9]{1,18})|([^0-9]+)", name)]


class Shared:
    """Runs repeat most of their settings, so each distinct section is stored once and named by its position."""

    def __init__(self) -> None:
        self.sections: list[Any] = []
        self._positions: dict[str, int] = {}

    def add(self, section: Any) -> int:
        position = self._positions.setdefault(fast_json.dumps(section), len(self.sections))
        if position == len(self.sections):
            self.sections.append(section)
        return position
