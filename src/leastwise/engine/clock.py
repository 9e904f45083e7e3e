"""Find the step of a time column, and count its times in whole steps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.calendar import MILLISECONDS, MONTHS, PACKINGS, Packing, calendar_count, first_days
from leastwise.blocks.columns import label_text
from leastwise.errors import LeastwiseError

_NUMBER_THEM = "Number the periods 1, 2, 3, ... in a new column."


class TimePairs(NamedTuple):
    """Times that follow each other within a unit, as positions among the distinct times, and how often each does."""

    earlier: Array | slice
    later: Array | slice
    counts: Array


class Example(NamedTuple):
    """How many pairs of rows are odd in some way, and the times of one."""

    pairs: int
    earlier: str
    later: str


@dataclass(frozen=True)
class Clock:
    """Counts steps of the time `column`.

    Dates count in a `unit`, after `phase` days are added to keep them clear of its boundaries, and on the `wall`
    clock if they are in a zone. Other numbers count in `parts` of one, from `offset`.
    `periods` is the number of distinct steps, out of `span`. Some rows may follow each other after `gaps` of several
    steps, and some after `uneven` steps that are not of the usual length.
    """

    column: str
    unit: str = ""
    phase: int = 0
    wall: bool = False
    packing: Packing | None = None
    parts: int = 1
    offset: float = 0.0
    origin: int = 0
    step: int = 1
    periods: int = 0
    span: int = 0
    gaps: Example | None = None
    uneven: Example | None = None

    def counts(self, values: Array) -> Array:
        """Whole units since the first time."""
        if self.unit:
            days = np.nan_to_num(self.packing.days(values)) if self.packing else values
            values = calendar_count(days + self.phase if self.phase else days, self.unit)
        elif self.parts > 1 or self.offset:
            values = np.round((values - self.offset) * self.parts)
        return values.astype(np.int64, copy=False) - self.origin

    def ticks(self, values: Array) -> Array:
        return self.counts(values) // self.step

    @property
    def step_text(self) -> str:
        return self.length_text(self.step)

    def length_text(self, count: int) -> str:
        return f"{count} {self.unit}{'s' if count > 1 else ''}" if self.unit else f"{count / self.parts:g}"


def find_clock(name: str, values: Array, dated: bool, pairs: TimePairs) -> Clock:
    """`values` are the distinct times, in order."""

    def example(odd: Array) -> Example | None:
        if not odd.any():
            return None
        times = (label_text(values[side][odd.argmax()].item(), dated) for side in (pairs.earlier, pairs.later))
        return Example(int(pairs.counts[odd].sum()), *times)

    if len(values) < 2 or not len(pairs.counts):
        raise LeastwiseError(f"The time column {name!r} needs at least two different times for one unit.")
    packing = None if dated else _packing(name, values)
    if dated or packing:
        days = packing.days(values) if packing else values
        unit, phase, uneven = _calendar_unit(days[pairs.earlier], days[pairs.later], pairs.counts)
        clock = Clock(name, unit, phase, packing=packing, uneven=example(uneven))
    else:
        clock = _grid(name, values)
    counts = clock.counts(values)
    gaps = counts[pairs.later] - counts[pairs.earlier]
    step = 1 if gaps.min() == 1 else int(np.gcd.reduce(gaps))
    clock = replace(clock, origin=int(counts[0]), step=step, gaps=example(gaps != step))
    if clock.gaps and (usual := _usual_gap(gaps, step, pairs.counts)):
        odd = example(gaps == gaps.min() if gaps.min() != usual else gaps % usual != 0)
        assert odd is not None
        one = "no two rows are one step apart" if gaps.min() != step else "few rows are one step apart"
        raise LeastwiseError(
            f"The times in {name!r} are irregular. Rows are usually {clock.length_text(usual)} apart, but not from "
            f"{odd.earlier} to {odd.later}; their common step is {clock.step_text}, and {one}. {_NUMBER_THEM}"
        )
    ticks = counts if step == 1 else (counts - counts[0]) // step
    return replace(
        clock, periods=1 + int(np.count_nonzero(ticks[1:] != ticks[:-1])), span=1 + int(ticks[-1] - ticks[0])
    )


def _median(values: Array, counts: Array) -> int:
    order = np.argsort(values)
    return int(values[order[np.searchsorted(np.cumsum(counts[order]), counts.sum() / 2)]])


def _usual_gap(gaps: Array, step: int, counts: Array) -> int | None:
    """The gap that shows `step` to be misread: no rows are a step apart, or few are and most keep another rhythm."""
    single = counts[gaps == step].sum()
    if 5 * single >= counts.sum():
        return None
    usual = _median(gaps, counts)
    return usual if not single or 2 * counts[np.abs(gaps - usual) <= usual / 4].sum() > counts.sum() else None


def _calendar_unit(earlier: Array, later: Array, counts: Array) -> tuple[str, int, Array]:
    """The coarsest unit in which each date falls in a later period than the one before, at about the same place.

    Also its phase, and a mask of the few pairs that do not keep their place, as when a fiscal year is moved.
    """
    days, even = np.floor([earlier, later]).astype(np.int64), np.zeros(len(counts), bool)
    gaps = days[1] - days[0]
    if not gaps.all():
        gaps = calendar_count(later, "millisecond") - calendar_count(earlier, "millisecond")
        return next(unit for unit, length in MILLISECONDS.items() if not (gaps % length).any()), 0, even
    # A few may move, unless the dates drift through the periods at a steady pace.
    movers = counts.sum() / 10 if np.ptp(gaps) and (gaps % 7).any() else 0
    for unit, months in MONTHS.items() if gaps.min() > 7 else ():
        placings = []
        for phase in (0, 15):
            periods = calendar_count(days + phase, unit)
            places = days + phase - first_days(periods * months)
            # The slack admits month ends, first or last business days, and years of 52 or 53 weeks.
            moved = np.abs(places[1] - places[0]) > 7
            if (periods[1] > periods[0]).all() and counts[moved].sum() <= movers:
                placings.append((unit, phase, moved))
        if placings:
            return min(placings, key=lambda placing: counts[placing[2]].sum())
    if not (gaps % 7).any():
        return "week", 0, even
    if not _median(gaps, counts) % 7:
        # A holiday moves the usual day of the week, which is put in the middle.
        phase = int(3 - np.bincount(days[0] % 7, counts).argmax()) % 7
        weeks, places = np.divmod(days + phase, 7)
        if (weeks[1] > weeks[0]).all() and np.abs(places[1] - places[0]).max() <= 3:
            return "week", phase, even
    return "business day" if np.is_busday(days.astype("datetime64[D]")).all() else "day", 0, even


def _packing(name: str, values: Array) -> Packing | None:
    """How numbers such as 202401 or 2024.01 spell periods, if they all do."""
    for packing in PACKINGS:
        plausible = (
            float(values[0]) * packing.scale / packing.base >= 1600
            and float(values[-1]) * packing.scale / packing.base < 2200
        )
        if not plausible or np.abs(values * packing.scale - np.round(values * packing.scale)).max() > 1e-6:
            continue
        years, parts = packing.split(values)
        # Within one year such numbers count alike either way, except for dates.
        if years[0] == years[-1] and (
            len(values) < 8 or packing.part not in ("quarter", "month", "date") or packing.scale > 1
        ):
            continue
        valid = np.isfinite(packing.days(values)).all()
        stops_short = parts.min() < parts.max() <= {"quarter": 3, "month": 4}.get(packing.part, 0)
        other_weeks = (
            packing.part == "week"
            and not valid
            and parts.max() <= 53
            and parts.max() > 12
            and np.ptp(parts) < 4 * len(set(parts.tolist()))
        )
        if years[0] < years[-1] and ((valid and stops_short) or other_weeks):
            jump = int(np.argmax(np.diff(years)))
            raise LeastwiseError(
                f"The times in {name!r} jump between years, as from {values[jump]} to {values[jump + 1]}, and are not "
                f"a year's four quarters, twelve months or ISO weeks. {_NUMBER_THEM}"
            )
        if valid:
            return packing
    return None


def _grid(name: str, values: Array) -> Clock:
    """Fractional times such as 2020.25, 2020.083 or the mid-month 2020.042, as whole numbers of parts."""
    if values.dtype.kind != "f" or (np.floor(values) == values).all():
        return Clock(name)
    for parts in (1, 2, 4, 12, 10, 52, 100, 1000, 10**4, 10**5, 10**6):
        scaled = (values - values[0]) * parts
        # Months differ in length, and are often rounded to two decimals.
        slack = {12: 0.13, 52: 0.06}.get(parts, 1e-4)
        if np.abs(scaled - np.round(scaled)).max() <= slack and np.diff(np.round(scaled)).all():
            return Clock(name, parts=parts, offset=float(values[0]))
    raise LeastwiseError(f"The times in {name!r} are not on a regular grid. Round them, or number the periods.")
