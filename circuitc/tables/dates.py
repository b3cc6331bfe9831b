"""Dates written as text."""

import contextlib
import re
from datetime import datetime

from circuitc.extras import require

_TIME = r"(?:[ T]+(?P<time>\d{1,2}:\d\d.{0,24}))?"
_YEAR_FIRST = re.compile(rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?){_TIME}")
_YEAR_LAST = re.compile(rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)\2(?P<year>\d\d|\d{{4}}){_TIME}")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME, _DAY = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_NAMED = [
    re.compile(rf"{first}[ -]{second},?[ -](?P<year>\d\d|\d{{4}}){_TIME}", re.IGNORECASE)
    for first, second in ((_DAY, _NAME), (_NAME, _DAY))
]


def parse_date(text: str, order: str, dotted: str = "day") -> datetime | None:
    """The date as it is written, in no time zone.

    `order` says what comes first in 01/02/2024, and `dotted` in 01.02.2024.
    """
    if found := _YEAR_FIRST.fullmatch(text):
        with contextlib.suppress(ValueError):  # a hundred times as fast, for a column of timestamps
            return datetime.fromisoformat(text).replace(tzinfo=None)
        month, day = int(found["month"]), int(found["day"])
    elif found := _YEAR_LAST.fullmatch(text):
        first, second = int(found["first"]), int(found["second"])
        day_first = (dotted if found["mark"] == "." else order) == "day"
        month, day = (second, first) if day_first else (first, second)
    elif found := _NAMED[0].fullmatch(text) or _NAMED[1].fullmatch(text):
        month, day = _MONTHS.index(found["month"].lower()) + 1, int(found["day"])
    else:
        return None
    year = int(found["year"])
    if len(found["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    with contextlib.suppress(ValueError, OverflowError):
        date = datetime(year, month, day)
        if found["time"] is None:
            return date
        return require("dateutil.parser", "tables").parse(found["time"], default=date, ignoretz=True)
    return None
