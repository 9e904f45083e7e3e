"""Months, quarters, weeks and fiscal years as people write them. Each stands for its first day."""

import re
from dataclasses import dataclass
from datetime import date

from leastwise.io.text.cells import Reading
from leastwise.io.text.dates import MONTHS, Dates, Moment

_YEAR = r"(?P<year>1[6-9]\d\d|2[01]\d\d)"
_SPELLINGS = [
    re.compile(spelling, re.ASCII)
    for spelling in (
        rf"{_YEAR}[-:/._ ]*(?P<unit>[hsqmw]|qtr|week) ?(?P<count>\d\d?)",
        rf"(?P<unit>[hsqw]|qtr|quarter|week) ?(?P<count>\d\d?)[-/.,_ ]+{_YEAR}",
        rf"(?P<count>\d)(?P<unit>[hq])[-/ ]?{_YEAR}",
        rf"{_YEAR}[-/](?P<count>\d\d)",
        rf"(?P<count>\d\d?)[-/]{_YEAR}",
        rf"{_YEAR}[-/ ]?(?P<month>[a-z]{{3,9}})",
        rf"(?P<month>[a-z]{{3,9}})[-/.,_ ]*{_YEAR}",
    )
]
_MONTHS_IN = {"h": 6, "s": 6, "q": 3, "m": 1}


@dataclass(frozen=True)
class Periods(Reading):
    """Such as 2020Q1, Q1 2020, 2020m3, 2020-03, Mar 2020, the ISO week 2020-W05, and 2020-01-06/2020-01-12."""

    kind = "dates"

    def value(self, cell: str) -> Moment | None:
        if len(cell) == 21 and cell[10] == "/":
            return Dates("iso").value(cell[11:]) and Dates("iso").value(cell[:10])
        found = next(filter(None, (spelling.fullmatch(cell.lower()) for spelling in _SPELLINGS)), None)
        if found is None:
            return None
        parts, year = found.groupdict(), int(found["year"])
        if "month" in parts:
            return Moment.of(year, MONTHS.get(parts["month"], 0), 1)
        unit, count = parts.get("unit", "m")[0], int(parts["count"])
        if unit != "w":
            return Moment.of(year, _MONTHS_IN[unit] * (count - 1) + 1, 1)
        try:
            return Moment.of(*date.fromisocalendar(year, count, 1).timetuple()[:3])
        except ValueError:
            return None


@dataclass(frozen=True)
class Seasons(Reading):
    """Fiscal or school years, such as 2019-20 and 2019/2020."""

    kind = "dates"

    def value(self, cell: str) -> Moment | None:
        found = re.fullmatch(rf"{_YEAR}[-/\u2013](?P<next>\d\d|\d{{4}})", cell, re.ASCII)
        is_season = found and str(int(found["year"]) + 1).endswith(found["next"])
        return Moment.of(int(cell[:4]), 1, 1) if is_season else None
