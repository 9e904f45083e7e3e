"""Learn the clock of some rows, and put them in time order."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from leastwise.blocks.accumulators import Distinct, distinct
from leastwise.blocks.arrays import Array
from leastwise.blocks.calendar import MILLISECONDS
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.columns import Numbers, label_text
from leastwise.blocks.sources import Source
from leastwise.engine.clock import Clock, TimePairs, find_clock
from leastwise.errors import LeastwiseError
from leastwise.hints import keyword

# Further than any lag, so that panels never touch.
PANEL_GAP = 1 << 31

# Marks the rows whose times are not to be looked at.
Ignored: TypeAlias = Callable[[Block], Array] | None


def _present(name: str, ignored: Ignored, block: Block, wall: bool = False) -> tuple[Array, Array]:
    """The times, and a mask of the rows that have one and count."""
    times = block.viewed([name], Numbers.on_wall_clock if wall else Numbers.as_shown).numbers(name)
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
        return common_clock(self._name, self._values, self._dated)


def common_clock(name: str, values: Array, dated: bool) -> Clock:
    """For distinct times in order, each taken to follow the one before."""
    once = np.broadcast_to(1, max(len(values) - 1, 0))
    return find_clock(name, values, dated, TimePairs(slice(-1), slice(1, None), once))


def _units(chunk: Chunk, panel: tuple[str, ...]) -> Array:
    """A number for each row's unit; -1 where it is missing."""
    units = chunk.coded(panel[0]).codes
    for coded in map(chunk.coded, panel[1:]):
        combined = np.unique(units * len(coded.labels) + coded.codes, return_inverse=True)[1]
        units = np.where((units < 0) | (coded.codes < 0), -1, combined)
    return units


def panel_clock(name: str, panel: tuple[str, ...], ignored: Ignored, block: Block) -> Clock:
    """From the differences within each unit, for a block that holds all the rows."""
    if name in block.chunk.zoned_columns:
        # Units that are each seen once a day keep the local calendar, at whatever hours.
        with suppress(LeastwiseError):
            if (clock := _panel_clock(name, panel, ignored, block, wall=True)).unit not in MILLISECONDS:
                return replace(clock, wall=True)
    return _panel_clock(name, panel, ignored, block, wall=False)


def _panel_clock(name: str, panel: tuple[str, ...], ignored: Ignored, block: Block, wall: bool) -> Clock:
    (times, present), units = _present(name, ignored, block, wall), _units(block.chunk, panel)
    present &= units >= 0
    times, units = times[present], units[present]
    values = distinct(times)
    cells, size = units * len(values) + np.searchsorted(values, times), max(len(values), 1)
    units, places = np.divmod(cells if (cells[1:] > cells[:-1]).all() else np.sort(cells), size)
    follows = (units[1:] == units[:-1]) & (places[1:] != places[:-1])
    pairs = Numbers(places[:-1][follows] * size + places[1:][follows]).coded()
    counted = TimePairs(*np.divmod(pairs.labels, size), np.bincount(pairs.codes))
    return find_clock(name, values, block.chunk.numbers(name).dated, counted)


def in_time_order(clock: Clock, panel: tuple[str, ...], ignored: Ignored, chunk: Chunk) -> Chunk:
    """The chunk sorted by panel and time. Rows that lack either are set apart from all others."""
    times, present = _present(clock.column, ignored, Block.whole(chunk), clock.wall)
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
        way_out = " If the rows are several units observed over time, name the unit with " + keyword("panel") + "."
        raise LeastwiseError(f"The time {time} in {clock.column!r} is repeated {where}." + ("" if panel else way_out))
    return Chunk({name: column.take(order) for name, column in chunk.columns.items()}, ticks=ticks, positions=order)
