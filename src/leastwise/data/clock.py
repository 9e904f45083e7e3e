"""Turn a time column into whole steps, and put rows in time order."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.data.arrays import Array
from leastwise.data.blocks import Block, Chunk
from leastwise.data.columns import label_text
from leastwise.data.sources import Source
from leastwise.data.summaries import Distinct
from leastwise.errors import LeastwiseError

_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_MILLISECONDS = {"hour": 3_600_000, "minute": 60_000, "second": 1000, "millisecond": 1}
# Further than any lag, so that panels never touch.
PANEL_GAP = 1 << 31


def _calendar(values: Array, unit: str) -> Array:
    """Days since 1970, counted in `unit`."""
    if unit in _MILLISECONDS:
        return np.asarray(np.round(values * 86_400_000).astype(np.int64) // _MILLISECONDS[unit])
    whole = np.floor(values).astype(np.int64)
    if unit in _MONTHS:
        return np.asarray(whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) // _MONTHS[unit])
    if unit == "business day":
        return np.asarray(np.busday_count(np.datetime64("1970-01-01"), whole.astype("datetime64[D]")))
    return whole // 7 if unit == "week" else whole


def _calendar_unit(values: Array) -> str:
    """The coarsest unit in which distinct dates stay distinct and fall at about the same place."""
    whole = np.floor(values).astype(np.int64)
    if not np.diff(whole).all():
        exact = _calendar(values, "millisecond")
        return next(unit for unit, length in _MILLISECONDS.items() if not (np.diff(exact) % length).any())
    for unit, months in _MONTHS.items():
        periods = _calendar(values, unit)
        starts = (periods * months).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        # The slack admits month ends, and first or last business days.
        if np.diff(periods).all() and np.ptp(whole - starts) <= 7:
            return unit
    if not np.ptp(whole % 7):
        return "week"
    return "business day" if np.is_busday(whole.astype("datetime64[D]")).all() else "day"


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
    """Counts steps of the `column` from its first value.

    `periods` is the number of distinct times, and `repeats` says whether any has several rows.
    """

    column: str
    unit: str = ""
    parts: int = 1
    spelling: str = ""
    origin: int = 0
    step: int = 1
    periods: int = 0
    repeats: bool = False

    def _counts(self, values: Array) -> Array:
        if self.unit:
            return _calendar(_packed_days(values, self.spelling) if self.spelling else values, self.unit)
        return (
            values.astype(np.int64, copy=False) if self.parts == 1 else np.round(values * self.parts).astype(np.int64)
        )

    def ticks(self, values: Array) -> Array:
        counts = self._counts(values) - self.origin
        return counts if self.step == 1 else counts // self.step

    @property
    def step_text(self) -> str:
        if self.unit:
            return f"{self.step} {self.unit}" + "s" * (self.step > 1)
        return f"{self.step / self.parts:g}"


def _distinct_times(name: str, block: Block) -> tuple[Distinct, int, int]:
    values = block.numbers(name)
    present = values if values.dtype.kind != "f" else values[np.isfinite(values)]
    return Distinct(present), len(present), block.chunk.numbers(name).dated


def learn_clock(source: Source, name: str) -> Clock:
    distinct, rows, dated = source.fold_chunks(partial(_distinct_times, name)) or (Distinct(np.empty(0)), 0, False)
    values = distinct.values
    if len(values) < 2:
        raise LeastwiseError(f"The time column {name!r} needs at least two different times.")
    spelling = "" if dated else _packed_spelling(values)
    if dated or spelling:
        clock = Clock(name, _calendar_unit(_packed_days(values, spelling) if spelling else values), spelling=spelling)
    else:
        clock = Clock(name, parts=_parts_per_unit(name, values) if values.dtype.kind == "f" else 1)
    counts = clock.ticks(values)
    gaps = np.diff(counts)
    step = 1 if gaps.min() == 1 else int(np.gcd.reduce(gaps))
    clock = Clock(name, clock.unit, clock.parts, spelling, int(counts[0]), step, len(values), rows > len(values))
    if gaps.min() != step:
        raise LeastwiseError(
            f"The times in {name!r} are irregular: their common step is {clock.step_text}, but no two rows are "
            "one step apart. Number the periods 1, 2, 3, ... in a new column."
        )
    return clock


def in_time_order(clock: Clock, panel: tuple[str, ...], chunk: Chunk) -> Chunk:
    """The chunk sorted by panel and time. Rows that lack either are set apart from all others."""
    times = chunk.numbers(clock.column)[:]
    absent = ~np.isfinite(times)
    ticks = clock.ticks(np.where(absent, times[np.argmin(absent)], times) if absent.any() else times)
    stride = int(np.ptp(ticks)) + PANEL_GAP if len(ticks) else 0
    units: Array | None = None
    for name in panel:
        coded = chunk.coded(name)
        absent |= coded.codes < 0
        units = (
            coded.codes if units is None else np.unique(units * len(coded.labels) + coded.codes, return_inverse=True)[1]
        )
    if units is not None:
        ticks = ticks + units * stride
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
