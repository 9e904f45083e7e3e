"""The rows that a forecast works on: the last ones fitted and the steps to come, from the fit's data and from new."""

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.columns import Column, Numbers, concatenate, label_text
from leastwise.engine.later_times import later_times
from leastwise.engine.ordering import Ignored
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.formula.arithmetic import CALENDAR_FUNCTIONS
from leastwise.io.inputs import Input
from leastwise.model.prediction import label_keys, new_rows
from leastwise.model.results import Results
from leastwise.model.series_end import SeriesEnd


def _steps_of(end: SeriesEnd, block: Block, ignored: Ignored = None) -> Array:
    """Each row's steps after the last one fitted; NaN for a row that is on none."""
    clock = end.clock
    times = block.viewed([clock.column], Numbers.on_wall_clock if clock.wall else Numbers.as_shown).floats(clock.column)
    present = np.isfinite(times) if ignored is None else np.isfinite(times) & ~ignored(block)
    units = clock.counts(np.where(present, times, end.time)) - clock.counts(np.array([end.time]))
    return np.where(present & (units % clock.step == 0), units // clock.step, np.nan)


def _new_chunk(fit: Results, end: SeriesEnd, data: Input, names: list[str]) -> tuple[Chunk, Array]:
    time = end.clock.column
    names = [name for name in dict.fromkeys([time, *names]) if data.find(name)] or data.columns[:1]
    source = data.open(names, label_keys(fit), fit.statistics.new_rows.universal)[0]
    chunk = next(source.gathered("Forecasting").chunks())
    if time not in names:
        return chunk, np.arange(1.0, chunk.length + 1)
    steps = _steps_of(end, Block.whole(chunk))
    distinct, counts = np.unique(steps[np.isfinite(steps)], return_counts=True)
    for step in distinct[counts > 1][:1]:
        repeated = label_text(later_times(end.clock, end.time, np.array([int(step)]))[0].item(), end.dated)
        raise LeastwiseError(f"The time {repeated} is repeated in the new rows, but a forecast is of one series.")
    return chunk, steps


def _sources(
    fit: Results, sample: Sample | None, end: SeriesEnd, new: Any, names: list[str], count: int
) -> Iterator[tuple[Chunk, Array]]:
    if sample and sample.timeline:
        chunk = next(sample.timeline.ordered.chunks())
        yield chunk, _steps_of(end, Block.whole(chunk), sample.timeline.ignored)
    if type(new) is dict and not any(isinstance(v, Sized) and not isinstance(v, str) for v in new.values()):
        new = {name: [value] * count for name, value in new.items()}
    if new is not None:
        yield _new_chunk(fit, end, new_rows(fit, new), names)


def forecast_rows(
    fit: Results, sample: Sample | None, end: SeriesEnd, new: Any, names: list[str], steps: Array
) -> Chunk:
    """A row for each of the consecutive `steps`, with gaps where nothing is known. New values come first."""
    sources, time = list(_sources(fit, sample, end, new, names, int(steps[-1]))), end.clock.column
    columns: dict[str, Column] = {time: Numbers(later_times(end.clock, end.time, steps), end.dated)}
    # The local calendar of times in a zone does not follow from their count.
    local = time in fit.statistics.new_rows.universal and fit.design.formula.functions.intersection(CALENDAR_FUNCTIONS)
    for name in (name for name in names if name != time or local):
        parts: list[Column] = [Numbers(np.full(1, np.nan))]
        places = np.zeros(len(steps), np.intp)
        for chunk, own in (pair for pair in sources if name in pair[0].columns):
            rows = np.flatnonzero((own >= steps[0]) & (own <= steps[-1]) & ~Block.whole(chunk).missing(name))
            places[(own[rows] - steps[0]).astype(np.intp)] = sum(map(len, parts)) + np.arange(len(rows))
            parts.append(chunk.columns[name].take(rows))
        columns[name] = concatenate(parts).take(places)
    return Chunk(columns)
