"""Dates, times of day and durations, in their usual spellings."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from leastwise.errors import LeastwiseError
from leastwise.io.text.cells import Reading

DAY = 86_400_000_000
FIRST_YEAR = 1950

_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
MONTHS = {name[:length]: number for number, name in enumerate(_NAMES, 1) for length in (3, 4, 9)}
_EPOCH = date(1970, 1, 1).toordinal()
_BEFORE_TIME = re.compile(r"(?:[Tt:]|,? +)(?=\d\d?:\d\d)")
_TIME = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? *(am|pm)? *(?:z|utc|gmt|([-+])(\d\d):?(\d\d)?)?", re.ASCII
)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?([-/. ]) ?(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"(?:[-/. ]|[.,] )(\d{4}|\d\d?)",
    re.ASCII,
)
_DURATION = re.compile(r"(?:(-?\d{1,6}) days?,? \+?)?(-?)(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)


class Moment(NamedTuple):
    """Microseconds since 1970 on the wall clock, and by how many that clock is ahead of UTC."""

    wall: int
    offset: int = 0

    @classmethod
    def of(cls, year: int, month: int, day: int) -> "Moment | None":
        try:
            return cls((date(year, month, day).toordinal() - _EPOCH) * DAY)
        except ValueError:
            return None

    @property
    def clock(self) -> datetime:
        return datetime(1970, 1, 1) + timedelta(microseconds=self.wall)


_MIDNIGHT = Moment(0)


def in_century(year: int, first_year: int) -> int:
    """The first year from `first_year` on that ends in the same two digits."""
    return first_year + (year - first_year) % 100


@dataclass(frozen=True)
class Dates(Reading):
    """Dates whose parts come in `order` ("dmy", "mdy" or "ymd") where a cell leaves that open, or are all "iso".

    `chosen` says that the user gave the order.
    """

    kind = "dates"
    order: str
    chosen: bool = False
    first_year: int = FIRST_YEAR

    def value(self, cell: str) -> Moment | None:
        return next(self.values([cell]))

    def values(self, cells: Iterable[str]) -> Iterator[Moment | None]:
        # A long column has few days, and few times of day.
        days: dict[str, Moment | None] = {}
        for cell in cells:
            mark = _BEFORE_TIME.search(cell, 6, 60) if ":" in cell else None
            text = cell[: mark.start()] if mark else cell
            day = days[text] if text in days else days.setdefault(text, _day(self, text))
            time = _time(cell[mark.end() :]) if mark else _MIDNIGHT
            yield day and time and Moment(day[0] + time[0], time[1])

    def has_short_year(self, cell: str) -> bool:
        return not re.search(r"(?<!\d)\d{4}(?!\d)", _BEFORE_TIME.split(cell)[0])


@lru_cache(maxsize=4096)
def _time(text: str) -> Moment | None:
    if not (time := _TIME.fullmatch(text.lower())):
        return None
    hour, minute, second, fraction, half, sign, offset_hour, offset_minute = time.groups("0")
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half == "pm")
    if hours > 24 or int(minute) > 59 or int(second) > 60:
        return None
    wall = (3600 * hours + 60 * int(minute) + int(second)) * 10**6 + int(fraction[:6].ljust(6, "0"))
    offset = (60 * int(offset_hour) + int(offset_minute)) * 60 * 10**6
    return Moment(wall, -offset if sign == "-" else offset)


def _day(dates: Dates, text: str) -> Moment | None:
    # Stata and SAS write 31jan2024.
    if not (parts := _DATE.fullmatch(re.sub(r"^(\d\d?)([a-z]{3})(\d)", r"\1 \2 \3", text[:60].lower()))):
        return None
    a, mark, b, c = parts.groups()
    year_first, short_year = len(a) == 4 and a.isdecimal(), len(c) < 4 and not (len(a) == 4 and a.isdecimal())
    month_first, day_first = a in MONTHS, b in MONTHS or (mark == "." and not dates.chosen)
    if dates.order == "iso" and not (year_first and mark == "-"):
        return None
    # 1.2.10 is a version and 1 2 10 is a list.
    is_version = mark == "." and short_year and min(len(a), len(b)) < 2
    if not dates.chosen and (is_version or (mark == " " and a not in MONTHS and b not in MONTHS)):
        return None
    if dates.order == "ymd":
        year_first |= short_year and not month_first and (dates.chosen or not day_first)
        if not (year_first or month_first or day_first):
            return None
    month_first |= dates.order == "mdy" and not day_first
    year, month, day = (a, b, c) if year_first else (c, a, b) if month_first else (c, b, a)
    if not (year.isdecimal() and day.isdecimal() and len(year) in (2, 4) and (month in MONTHS or month.isdecimal())):
        return None
    full_year = int(year) if len(year) == 4 else in_century(int(year), dates.first_year)
    return Moment.of(full_year, MONTHS.get(month) or int(month), int(day))


@dataclass(frozen=True)
class Pattern(Dates):
    """Dates in the user's own format, such as %Y%m%d, which is held in `order`."""

    def values(self, cells: Iterable[str]) -> Iterator[Moment | None]:
        import polars as pl

        texts = pl.Series(list(cells), dtype=pl.String)
        try:
            instants = texts.str.to_datetime(self.order, time_unit="us", strict=False)
            # Without its offset, the format gives the wall clock.
            local = re.sub(r" ?%[:#]*z", "", self.order)
            walls = (
                instants
                if local == self.order
                else texts.str.to_datetime(local, time_unit="us", strict=False, exact=False)
            )
        except pl.exceptions.PolarsError as error:
            raise LeastwiseError(f"dates={self.order!r} is not a format: {str(error).splitlines()[0]}") from None
        for wall, instant in zip(walls.to_physical(), instants.to_physical(), strict=True):
            yield None if instant is None else self._in_century(Moment(wall, wall - instant))

    def _in_century(self, moment: Moment) -> Moment | None:
        if not self.has_short_year(""):
            return moment
        clock = moment.clock
        day = Moment.of(in_century(clock.year, self.first_year), clock.month, clock.day)
        return day and Moment(day.wall + moment.wall % DAY, moment.offset)

    def has_short_year(self, cell: str) -> bool:
        return "%y" in self.order or "%D" in self.order


@dataclass(frozen=True)
class Durations(Reading):
    """Hours, minutes and seconds such as 40:30:00, after any days, as pandas writes them. Values are in days."""

    kind = "durations"

    def value(self, cell: str) -> float | None:
        if not (parts := _DURATION.fullmatch(cell)):
            return None
        days, sign, hours, minutes, seconds = parts.groups("0")
        rest = (3600 * int(hours) + 60 * int(minutes) + float(seconds)) / 86_400
        return int(days) + (-rest if sign == "-" else rest)
