"""Turn a time column into whole steps, and put rows in time order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from leastwise.data.arrays import Array
from leastwise.data.blocks import Block, Chunk
from leastwise.data.columns import label_text
from leastwise.data.sources import Source
from leastwise.data.summaries import Distinct, distinct
from leastwise.errors import LeastwiseError

_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_MILLISECONDS = {"hour": 3_600_000, "minute": 60_000, "second": 1000, "millisecond": 1}
# Further than any lag, so that panels never touch.
PANEL_GAP = 1 << 31

# Marks the rows whose times are not to be looked at.
Ignored: TypeAlias = Callable[[Block], Array] | None


def calendar_count(values: Array, unit: str) -> Array:
    """Days since 1970, counted in `unit`."""
    if unit in _MILLISECONDS:
        return np.asarray(np.round(values * 86_400_000).astype(np.int64) // _MILLISECONDS[unit])
    whole = np.floor(values).astype(np.int64)
    if unit in _MONTHS:
        return np.asarray(whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) // _MONTHS[unit])
    if unit == "business day":
        return np.asarray(np.busday_count(np.datetime64("1970-01-01"), whole.astype("datetime64[D]")))
    return whole // 7 if unit == "week" else whole


def _calendar_unit(earlier: Array, later: Array) -> str:
    """The coarsest unit in which each date falls in a later period than the one before, at about the same place."""
    days = np.floor([earlier, later]).astype(np.int64)
    if (days[0] == days[1]).any():
        gaps = calendar_count(later, "millisecond") - calendar_count(earlier, "millisecond")
        return next(unit for unit, length in _MILLISECONDS.items() if not (gaps % length).any())
    for unit, months in _MONTHS.items():
        periods = calendar_count(days, unit)
        offsets = days - (periods * months).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        # The slack admits month ends, and first or last business days.
        if (periods[1] > periods[0]).all() and np.abs(offsets[1] - offsets[0]).max() <= 7:
            return unit
    if not ((days[1] - days[0]) % 7).any():
        return "week"
    return "business day" if np.is_busday(days.astype("datetime64[D]")).all() else "day"


def _packed_days(values: Array, spelling: str) -> Array:
    """Numbers that spell dates, such as 202401, in days; NaN for one that spells none."""
    digits = {"yyyyq": 1, "yyyymm": 2, "yyyymmdd": 4}[spelling]
    year, rest = np.divmod(values.astype(np.int64), 10**digits)
    month, day = (3 * rest - 2, 1) if digits == 1 else (rest, 1) if digits == 2 else np.divmod(rest, 100)
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    valid = (year >= 1600) & (year < 2200) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return np.where(valid, first + day - 1.0, np.nan)


def _packed_spelling(values: Array) -> str:
    for spelling, per_year in (("yyyyq", 10), ("yyyymm", 100), ("yyyymmdd", 10_000)):
        plausible = 1600 * per_year <= values[0] and values[-1] < 2200 * per_year and len(values) >= 8
        if plausible and not (values % 1).any() and np.isfinite(_packed_days(values, spelling)).all():
            return spelling
    return ""


def _parts_per_unit(name: str, values: Array) -> int:
    """Fractional times such as 2020.25 or 2020.083, as whole numbers of parts."""
    if (np.floor(values) == values).all():
        return 1
    for parts in (2, 4, 12, 10, 52, 100, 1000, 10**4, 10**5, 10**6):
        scaled = values * parts
        slack = 0.045 if parts == 12 else 1e-4
        if np.abs(scaled - np.round(scaled)).max() <= slack and np.diff(np.round(scaled)).all():
            return parts
    raise LeastwiseError(f"The times in {name!r} are not on a regular grid. Round them, or number the periods.")


@dataclass(frozen=True)
class Clock:
    """Counts steps of the time `column`.

    `periods` is the number of distinct steps, out of `span`.
    """

    column: str
    unit: str = ""
    parts: int = 1
    spelling: str = ""
    origin: int = 0
    step: int = 1
    periods: int = 0
    span: int = 0

    def counts(self, values: Array) -> Array:
        """Whole units since the first time."""
        if self.unit:
            values = calendar_count(_packed_days(values, self.spelling) if self.spelling else values, self.unit)
        elif self.parts > 1:
            values = np.round(values * self.parts)
        return values.astype(np.int64, copy=False) - self.origin

    def ticks(self, values: Array) -> Array:
        return self.counts(values) // self.step

    @property
    def step_text(self) -> str:
        if self.unit:
            return f"{self.step} {self.unit}" + "s" * (self.step > 1)
        return f"{self.step / self.parts:g}"


def _clock(name: str, values: Array, dated: bool, pairs: tuple[Any, Any]) -> Clock:
    """`values` are the distinct times, in order. `pairs` indexes each earlier time and the one that follows it."""
    if len(values) < 2 or not len(values[pairs[0]]):
        raise LeastwiseError(f"The time column {name!r} needs at least two different times for one unit.")
    spelling = "" if dated else _packed_spelling(values)
    if dated or spelling:
        days = _packed_days(values, spelling) if spelling else values
        clock = Clock(name, _calendar_unit(days[pairs[0]], days[pairs[1]]), spelling=spelling)
    else:
        clock = Clock(name, parts=_parts_per_unit(name, values) if values.dtype.kind == "f" else 1)
    counts = clock.counts(values)
    gaps = counts[pairs[1]] - counts[pairs[0]]
    step = 1 if gaps.min() == 1 else int(np.gcd.reduce(gaps))
    clock = replace(clock, origin=int(counts[0]), step=step)
    if gaps.min() != step or not step:
        raise LeastwiseError(
            f"The times in {name!r} are irregular: their common step is {clock.step_text}, but no two rows are "
            "one step apart. Number the periods 1, 2, 3, ... in a new column."
        )
    ticks = counts if step == 1 else (counts - counts[0]) // step
    return replace(
        clock, periods=1 + int(np.count_nonzero(ticks[1:] != ticks[:-1])), span=1 + int(ticks[-1] - ticks[0])
    )


def _present(name: str, ignored: Ignored, block: Block) -> tuple[Array, Array]:
    """The times, and a mask of the rows that have one and count."""
    times = block.numbers(name)
    return times, np.isfinite(times) if ignored is None else np.isfinite(times) & ~ignored(block)


def _distinct_times(name: str, ignored: Ignored, block: Block) -> tuple[Distinct, int, int]:
    times, present = _present(name, ignored, block)
    times = times if present.all() else times[present]
    return Distinct(times), len(times), block.chunk.numbers(name).dated


class Times:
    """The distinct values of a time column, from one pass."""

    def __init__(self, source: Source, name: str, ignored: Ignored = None) -> None:
        summary = source.fold_chunks(partial(_distinct_times, name, ignored))
        seen, rows, dated = summary or (Distinct(np.empty(0)), 0, False)
        self._name, self._values, self._dated = name, seen.values, bool(dated)
        self.repeat: bool = rows > len(self._values)

    def clock(self) -> Clock:
        return _clock(self._name, self._values, self._dated, (slice(-1), slice(1, None)))


def _units(chunk: Chunk, panel: tuple[str, ...]) -> Array:
    """A number for each row's unit; -1 where it is missing."""
    units = chunk.coded(panel[0]).codes
    for coded in map(chunk.coded, panel[1:]):
        combined = np.unique(units * len(coded.labels) + coded.codes, return_inverse=True)[1]
        units = np.where((units < 0) | (coded.codes < 0), -1, combined)
    return units


def panel_clock(name: str, panel: tuple[str, ...], ignored: Ignored, block: Block) -> Clock:
    """From the differences within each unit, for a block that holds all the rows."""
    (times, present), units = _present(name, ignored, block), _units(block.chunk, panel)
    present &= units >= 0
    times, units = times[present], units[present]
    values = distinct(times)
    cells = units * len(values) + np.searchsorted(values, times)
    units, places = np.divmod(cells if (cells[1:] > cells[:-1]).all() else np.sort(cells), max(len(values), 1))
    follows = (units[1:] == units[:-1]) & (places[1:] != places[:-1])
    pairs = np.divmod(distinct(places[:-1][follows] * len(values) + places[1:][follows]), max(len(values), 1))
    return _clock(name, values, block.chunk.numbers(name).dated, pairs)


def in_time_order(clock: Clock, panel: tuple[str, ...], ignored: Ignored, chunk: Chunk) -> Chunk:
    """The chunk sorted by panel and time. Rows that lack either are set apart from all others."""
    times, present = _present(clock.column, ignored, Block.whole(chunk))
    absent = ~present
    ticks = clock.counts(np.where(absent, np.nan_to_num(times[np.argmin(absent)]), times) if absent.any() else times)
    series: Any = _units(chunk, panel) if panel else 0
    absent |= series < 0
    if clock.step > 1:
        # A time between the steps, as new data may have, is no lag of those on them.
        ticks, offsets = np.divmod(ticks, clock.step)
        series = series if not offsets.any() else np.unique(series * clock.step + offsets, return_inverse=True)[1]
    if np.ndim(series) and len(ticks):
        ticks += series * (int(np.ptp(ticks)) + PANEL_GAP)
    if absent.any():
        ticks[absent] = ticks.max() + PANEL_GAP * np.arange(1, absent.sum() + 1)
    if (ticks[1:] > ticks[:-1]).all():
        return Chunk(chunk.columns, ticks=ticks)
    order = np.argsort(ticks)
    ticks = ticks[order]
    for row in order[np.flatnonzero(ticks[1:] == ticks[:-1])[:1]]:
        time = label_text(times[row].item(), chunk.numbers(clock.column).dated)
        where = f"within one {'^'.join(panel)!r}. Each unit may appear once per time" if panel else "in the data"
        way_out = "" if panel else " If the rows are several units observed over time, name the unit with panel=."
        raise LeastwiseError(f"The time {time} in {clock.column!r} is repeated {where}.{way_out}")
    return Chunk({name: column.take(order) for name, column in chunk.columns.items()}, ticks=ticks, positions=order)
