"""Dates as people and spreadsheets write them."""

import contextlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

_MAX_CHARS = 64
_TIME = re.compile(r"[ T,]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|gmt|([+-]\d\d):?(\d\d))?$", re.I)
_WORDS = re.compile(r"(?<=\d)(st|nd|rd|th)\b|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=sep)t\b", re.IGNORECASE)
_YEARS = ("%Y", "%y")
_PLAIN = ("%Y %m %d", *(f"{days} {year}" for days in ("%d %b", "%d %B", "%b %d", "%B %d") for year in _YEARS))
_DAY_FIRST, _MONTH_FIRST = "day first", "month first"
_ORDERS = {_DAY_FIRST: "%d %m", _MONTH_FIRST: "%m %d"}
_SHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_SHEET_DAYS = re.compile(r"[45]\d{4}([.,]\d+)?")  # a date that lost its format: 2009 to 2064


def read_dates(texts: Iterable[str]) -> dict[str, list[datetime]]:
    """What each text of a column may mean, in UTC: no date, one, or two if no other tells day from month."""
    readings = {text: _readings(text.strip()) for text in set(texts)}
    shown = {order for found in readings.values() if len(found) == 1 for order in found if order in _ORDERS}
    return {
        text: sorted(
            {moment for order, moment in found.items() if len(found) == 1 or shown in (set(), {order}, set(_ORDERS))}
        )
        for text, found in readings.items()
    }


def _readings(text: str) -> dict[str, datetime]:
    """By the order of day and month that each assumes."""
    if len(text) > _MAX_CHARS:
        return {}
    with contextlib.suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return {"": moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)}
    if _SHEET_DAYS.fullmatch(text):
        return {"": _SHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))}
    clock = timedelta()
    if match := _TIME.search(text):
        hour, minute, second, half, zone_hours, zone_minutes = match.groups()
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        clock, text = timedelta(hours=hours, minutes=int(minute), seconds=int(second or 0)), text[: match.start()]
        if zone_hours:
            clock -= timedelta(hours=int(zone_hours), minutes=int(zone_hours[0] + zone_minutes))
    patterns = {"": _PLAIN} | {order: tuple(f"{days} {year}" for year in _YEARS) for order, days in _ORDERS.items()}
    if re.fullmatch(r"\d\d?\. ?\d\d?\. ?\d+", text):  # nobody who writes dots puts the month first
        patterns = {"": patterns[_DAY_FIRST]}
    words, found = " ".join(re.findall(r"[^\W_]+", _WORDS.sub("", text))), {}
    for order, each in patterns.items():
        for pattern in each:
            with contextlib.suppress(ValueError, OverflowError):
                found[order] = datetime.strptime(words, pattern).replace(tzinfo=UTC) + clock
    return found
