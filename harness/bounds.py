"""The range of a number, written on its field as `Annotated[int, Bounds(...)]`."""

import dataclasses
import functools
import math
import typing
from dataclasses import dataclass
from typing import Any

MAX_COUNT = 2**31 - 1


@dataclass(frozen=True)
class Bounds:
    zero: bool = False  # whether it may be 0. No setting may be negative
    most: float = MAX_COUNT

    def problem(self, value: float) -> str | None:
        if value > self.most:
            return f"is past the limit of {self.most}"
        if value < 0 or not math.isfinite(value) or (value == 0 and not self.zero):
            return f"must be {'0 or more' if self.zero else 'above 0'}"
        return None


OR_ZERO, UNLIMITED = Bounds(zero=True), Bounds(most=math.inf)


@functools.cache
def bounds_of(section: Any) -> dict[str, Bounds]:
    """By field. One that states none is above 0, unless 0 is its default."""
    hints = typing.get_type_hints(section, include_extras=True)
    return {
        field.name: getattr(hints[field.name], "__metadata__", [Bounds(zero=field.default == 0)])[0]
        for field in dataclasses.fields(section)
    }
