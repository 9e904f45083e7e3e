"""Counting days in months, quarters and other units, and the numbers that stand for periods."""

import re
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError

MONTHS = {"year": 12, "quarter": 3, "month": 1}
MILLISECONDS = {"hour": 3_600_000, "minute": 60_000, "second": 1000, "millisecond": 1}

_MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_DAY_NAMES = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_PER_DAY = {"D": 1, "h": 24, "H": 24, "min": 1440, "T": 1440, "s": 86_400, "S": 86_400, "ms": 86_400_000}


def calendar_count(values: Array, unit: str) -> Array:
    """Days since 1970, counted in `unit`."""
    if unit in MILLISECONDS:
        return np.asarray(np.round(values * 86_400_000).astype(np.int64) // MILLISECONDS[unit])
    whole = np.floor(values).astype(np.int64)
    if unit in MONTHS:
        return np.asarray(whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) // MONTHS[unit])
    if unit == "business day":
        return np.asarray(np.busday_count(np.datetime64("1970-01-01"), whole.astype("datetime64[D]")))
    return whole // 7 if unit == "week" else whole


def first_days(months: Array) -> Array:
    """Of months counted from January 1970."""
    return np.asarray(months.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64))


def period_starts(ordinals: Array, frequency: str) -> Array:
    """The first day of each pandas period, from its ordinal and a frequency such as Q-DEC."""
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    counts = np.nan_to_num(ordinals)
    if months := {"Y": 12, "A": 12, "Q": 3, "M": 1}.get(unit):
        starts = first_days(counts * months + _MONTH_NAMES.index(end or "DEC") - 11)
    elif unit == "W":
        starts = 7 * counts - 9 + (_DAY_NAMES.index(end or "SUN") + 1) % 7 - 1
    elif unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), counts.astype(np.int64), "forward").astype(np.int64)
    elif unit in _PER_DAY:
        starts = counts / _PER_DAY[unit]
    else:
        raise LeastwiseError(f"Periods of frequency {frequency!r} cannot be read. Save them as dates.")
    return np.where(np.isnan(ordinals), np.nan, starts)


class Packing(NamedTuple):
    """Numbers that spell a year and then a `part` of it: year × `base` + part, once multiplied by `scale`."""

    part: str
    base: int
    scale: int = 1

    def split(self, values: Array) -> tuple[Array, Array]:
        year, rest = np.divmod(np.round(values * self.scale).astype(np.int64), self.base)
        return year, rest

    def days(self, values: Array) -> Array:
        """The first day of each period; NaN for a number that spells none."""
        year, rest = self.split(values)
        valid, year = (year >= 1600) & (year < 2200) & (rest >= 1), year.clip(1600, 2200)
        new_year, next_year = first_days(12 * (year - 1970)), first_days(12 * (year - 1969))
        if self.part == "week":
            # An ISO week belongs to the year of its Thursday.
            thursday = new_year + (-new_year) % 7 + 7 * (rest - 1)
            return np.where(valid & (thursday < next_year), thursday - 3.0, np.nan)
        if self.part == "day of the year":
            return np.where(valid & (new_year + rest <= next_year), new_year + rest - 1.0, np.nan)
        month, day = np.divmod(rest, 100) if self.part == "date" else (MONTHS[self.part] * (rest - 1) + 1, 1)
        valid &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        return np.where(valid, first_days(12 * (year - 1970) + month - 1) + day - 1.0, np.nan)


PACKINGS = (
    *(Packing("quarter", 10), Packing("month", 100), Packing("week", 100)),
    *(Packing("day of the year", 1000), Packing("date", 10_000)),
    *(Packing("quarter", 10, 10), Packing("month", 100, 100), Packing("week", 100, 100)),
)
