"""Dates, periods and times, as people and programs write them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
MONTH = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
WEEKDAY = "(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?"
_SHORT_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_FIRST_YEAR_OF_1900S = 69  # of two digits, as POSIX reads them

_SECONDS = r"([:.]?(?P<second>[0-6]\d)([.,:](?P<fraction>\d+))?)?"
_HALF = r"( ?(?P<half>[ap])\.?m\.?)?"
_TIME = rf"(?P<hour>[012]?\d)[:.](?P<minute>[0-5]\d){_SECONDS}{_HALF}"
_ISO_TIME = rf"(?P<hour>[012]?\d)([:.]?(?P<minute>[0-5]\d){_SECONDS})?{_HALF}"
_ZONE = r"( ?(z|utc|gmt))?( ?(?P<offset>[-+]\d\d?(:?\d\d){0,2}))?( utc)?([ \[](?P<zone>[a-z]+/[\w/+-]+)\]?)?"
_BEFORE_TIME = r"(,? +|[t:_-]| at )"
_AT_A_TIME = rf"({_BEFORE_TIME}{_TIME}{_ZONE})?"
_ON_A_WEEKDAY = rf"({WEEKDAY},? )?"
_SEPARATOR = r"([-/]|\. ?)"
_NAMED_MONTH = rf"(?P<month>{MONTH})\.?"
_DAY = r"(?P<day>\d\d?)(st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"


def _patterns(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE | re.ASCII) for pattern in patterns]


YEAR_FIRST = _patterns(rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)({_BEFORE_TIME}{_ISO_TIME})?{_ZONE}")
DAY_FIRST = _patterns(rf"(?P<day>\d\d?){_SEPARATOR}(?P<month>\d\d?){_SEPARATOR}{_YEAR}{_AT_A_TIME}")
MONTH_FIRST = _patterns(rf"(?P<month>\d\d?){_SEPARATOR}(?P<day>\d\d?){_SEPARATOR}{_YEAR}{_AT_A_TIME}")
MONTH_BY_NAME = _patterns(
    rf"{_ON_A_WEEKDAY}{_DAY}[- /]?{_NAMED_MONTH},?[- /]?{_YEAR}{_AT_A_TIME}",
    rf"{_ON_A_WEEKDAY}{_NAMED_MONTH}[- ]+{_DAY},?[- ]{_YEAR}{_AT_A_TIME}",
    rf"{_ON_A_WEEKDAY}{_NAMED_MONTH} +{_DAY} {_TIME}{_ZONE} {_YEAR}",  # as C's ctime has it
    rf"(?P<year>\d{{4}})[- /]{_NAMED_MONTH}[- /]{_DAY}{_AT_A_TIME}",
)
_DURATION = re.compile(
    rf"((?P<days>-?\d+) days?,? \+?)?(?P<hour>\d+):(?P<minute>[0-5]\d)(?![.\d]){_SECONDS}{_HALF}", re.IGNORECASE
)
_ISO_DURATION = re.compile(r"P(?:(-?\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")

_RECENT_YEAR = r"(fy)?(?P<year>(19|20)\d\d)"
_PART_OF_A_YEAR = rf"((?P<unit>[qhw]|kw|week )?m?(?P<number>\d\d?)|{_NAMED_MONTH})"
_PERIODS = _patterns(
    rf"{_RECENT_YEAR}([-/ ]|(?=[a-z])){_PART_OF_A_YEAR}",
    rf"{_PART_OF_A_YEAR}([-/ ]|, |(?<=[a-z])){_RECENT_YEAR}",
)
_KINDS_OF_PERIODS = {"": "a month", "q": "a quarter", "h": "a half-year"}
_MONTHS_IN = {"a month": 1, "a quarter": 3, "a half-year": 6}


def _first_match(patterns: list[re.Pattern[str]], text: str) -> re.Match[str] | None:
    for pattern in patterns:
        if found := pattern.fullmatch(text):
            return found
    return None


def moment(text: str, patterns: list[re.Pattern[str]] = YEAR_FIRST) -> datetime | None:
    """Return the moment that the text spells in one of these ways, if it does. With no time zone, it is in UTC."""
    if not (found := _first_match(patterns, text)):
        return None
    year = int(found["year"])
    if len(found["year"]) == 2:
        year += 2000 if year < _FIRST_YEAR_OF_1900S else 1900
    try:
        return datetime(year, _month(found["month"]), int(found["day"]), tzinfo=_zone(found)) + _time(found)
    except (ValueError, OverflowError, ZoneInfoNotFoundError):  # the 31st month, say
        return None


def _month(text: str) -> int:
    return int(text) if text.isdecimal() else _SHORT_MONTHS.index(text[:3].lower()) + 1


def _time(found: re.Match[str]) -> timedelta:
    hour, minute, second, fraction, half = found.group("hour", "minute", "second", "fraction", "half")
    hours = int(hour or 0)
    if half:
        hours = hours % 12 + 12 * (half in "pP")
    return timedelta(0, 3600 * hours + 60 * int(minute or 0) + float(f"{second or 0}.{fraction or 0}"))


def _zone(found: re.Match[str]) -> tzinfo:
    if not (offset := found["offset"]):
        return ZoneInfo(found["zone"]) if found["zone"] else UTC
    digits = offset[1:].replace(":", "")
    digits = digits.zfill(len(digits) + len(digits) % 2)
    size = timedelta(hours=int(digits[:2]), minutes=int(digits[2:4] or 0), seconds=int(digits[4:] or 0))
    return timezone(-size if offset[0] == "-" else size)


def duration(text: str) -> timedelta | None:
    """Return what a time of day or a length of time spells, such as 9:30 PM, 2 days 04:00:00 or P2DT4H."""
    with suppress(OverflowError):
        if found := _DURATION.fullmatch(text):
            return int(found["days"] or 0) * DAY + _time(found)
        if found := _ISO_DURATION.fullmatch(text):
            days, hours, minutes, seconds = map(float, found.groups("0"))
            return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    return None


class Period(NamedTuple):
    kind: str
    year: int
    number: int

    @property
    def start(self) -> datetime | None:
        """Its first day, unless the year has no such period. Weeks are those of ISO 8601."""
        with suppress(ValueError):
            if self.kind in _MONTHS_IN:
                return datetime(self.year, 1 + _MONTHS_IN[self.kind] * (self.number - 1), 1, tzinfo=UTC)
            return datetime.fromisocalendar(self.year, self.number, 1).replace(tzinfo=UTC)
        return None


def period(text: str) -> Period | None:
    """Return the part of a year that the text spells, such as 11/2025, Nov 2025, Q4 2025 or 2025-W47."""
    if not (found := _first_match(_PERIODS, text)):
        return None
    kind = _KINDS_OF_PERIODS.get((found["unit"] or "").lower(), "a week")
    return Period(kind, int(found["year"]), _month(found["month"] or found["number"]))


def period_start(text: str) -> datetime | None:
    """Return the first day of a part of a year, or of a span such as pandas' week 2025-11-17/2025-11-23."""
    first, _, last = text.partition("/")
    if moment(last):
        return moment(first)
    found = period(text)
    return found.start if found else None
