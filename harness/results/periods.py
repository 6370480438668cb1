"""The stretch of time that a date in a filter names: 2026-12 is a month, and 2026-12-01T10:30 a minute."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

from harness.config.errors import InputError

_DAYS_AGO = {"today": 0, "yesterday": 1}
_TIME_OF_DAY = re.compile(r"[T ](\d\d)(:?\d\d)?(:?\d\d)?([.,]\d+)?", re.IGNORECASE)
_LENGTHS = (timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1), timedelta(milliseconds=1))


@dataclass(frozen=True)
class Period:
    start: datetime
    end: datetime  # the first moment after it

    def admits(self, moment: datetime, comparison: str) -> bool:
        """`>` counts from the start, as "since Monday" does."""
        if comparison in (">", ">="):
            return moment > self.start or (moment == self.start and comparison == ">=")
        if comparison == "=":
            return self.start <= moment < self.end
        return moment < (self.start if comparison == "<" else self.end)


def moment_of(text: str) -> datetime:
    """A time with no zone is UTC, as stored times are."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def period_named(text: str) -> Period:
    try:
        return _period(text.strip())
    except (ValueError, OverflowError):
        raise InputError(
            f"started_at: {text[:40]!r} is not a time. Write 2026-12-01, 2026-12-01T10:30, today or yesterday."
        ) from None


def _period(text: str) -> Period:
    if text.lower() in _DAYS_AGO:
        midnight = datetime.combine(datetime.now().date(), time()) - timedelta(_DAYS_AGO[text.lower()])
        return Period(midnight.astimezone(), (midnight + timedelta(1)).astimezone())
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        start = moment_of(f"{text}-01-01"[:10])
        return Period(start, (start + timedelta(31 if "-" in text else 366)).replace(day=1))
    start, clock = moment_of(text), _TIME_OF_DAY.search(text)
    return Period(start, start + (_LENGTHS[(clock.lastindex or 1) - 1] if clock else timedelta(1)))
