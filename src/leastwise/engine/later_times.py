"""The times that follow one, on its clock."""

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.calendar import MILLISECONDS, MONTHS, Packing, calendar_count, first_days
from leastwise.engine.clock import Clock


def _packed(clock: Clock, packing: Packing, time: float, units: Array) -> Array:
    """Found among all the numbers that spell a period."""
    grid = (
        np.arange(1600, 2200)[:, None] * packing.base + np.arange(1, min(packing.base, 1232))
    ).ravel() / packing.scale
    days, places = np.unique(packing.days(grid), return_index=True)
    wanted = _dates(clock, float(packing.days(np.array([time]))[0]), units)
    return np.asarray(grid[places[np.searchsorted(days, wanted, "right") - 1]])


def _dates(clock: Clock, day: float, units: Array) -> Array:
    if clock.unit in MILLISECONDS:
        return np.asarray(np.round(day * 86_400_000 + units * MILLISECONDS[clock.unit]) / 86_400_000)
    if clock.unit == "business day":
        return np.asarray(np.busday_offset(np.datetime64(int(day // 1), "D"), units).astype(np.int64) + day % 1)
    if clock.unit not in MONTHS:
        return np.asarray(day + units * (7 if clock.unit == "week" else 1))
    month = calendar_count(np.array([day]), "month")
    months, at_end = month + units * MONTHS[clock.unit], day // 1 == first_days(month + 1) - 1
    ends = first_days(months + 1) - 1 + day % 1
    return np.asarray(ends if at_end else np.minimum(first_days(months) + day - first_days(month), ends))


def later_times(clock: Clock, time: float, steps: Array) -> Array:
    """`steps` after `time`. A date keeps its place in the month, and the last day stays the last."""
    units = steps * clock.step
    if clock.packing:
        return _packed(clock, clock.packing, time, units)
    return _dates(clock, time, units) if clock.unit else np.asarray(time + units / clock.parts)
