"""A scatter of any number of rows, in a fixed amount of memory.

One pass finds the ranges and keeps a sample, which for small data is every row. For more rows a second pass counts
them on a grid, and sums them in slices of x for the smoother.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.engine.rows import Rows
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.model.fit import Fit
from leastwise.output.plots.row_values import fold_rows, row_model

MAX_POINTS = 4000
ACROSS, UP = 150, 96
SLICES = 200


class Points(NamedTuple):
    """A block's rows on the page. `weight` is for the smoother."""

    x: Array
    y: Array
    weight: Array | None = None


Placing = Callable[[RowView], Points]


class Highest:
    """The `count` rows with the highest score, highest first once `table` is read."""

    def __init__(self, count: int, score: Array, *columns: Array) -> None:
        self._count = count
        kept = self._best(score)
        self._table = np.stack([column[kept] for column in (score, *columns)])

    def _best(self, score: Array) -> Array | slice:
        return np.argpartition(score, -self._count)[-self._count :] if len(score) > self._count else slice(None)

    def merge(self, other: "Highest") -> "Highest":
        table = np.hstack([self._table, other._table])
        self._table = table[:, self._best(table[0])]
        return self

    @property
    def table(self) -> Array:
        """Columns × rows, without the score."""
        return np.asarray(self._table[1:, np.argsort(-self._table[0], kind="stable")])


@dataclass(frozen=True, eq=False)
class Cloud:
    """`sample` and `slices` hold x, y and weight.

    `cells` is None if the sample is every row, and else the count, mean x and mean y of a grid from `low` to `high`.
    """

    low: Array
    high: Array
    sample: Array
    slices: Array
    cells: Array | None


def _usable(placing: Placing, values: RowView) -> tuple[Array, ...]:
    """The x, y, weight and sampling draw of the points that exist."""
    (x, y, weight), frequencies = placing(values), values.rows.frequencies
    weight = weight if weight is not None else np.ones(len(x)) if frequencies is None else frequencies
    kept = slice(None) if np.isfinite(x.sum() + y.sum()) else np.isfinite(x + y)
    return x[kept], y[kept], weight[kept], values.block.draws()[kept]


class _Outline(NamedTuple):
    """Of one cloud: how many points it has, where they lie, and a sample of their x, y and weight."""

    points: int
    range: Range
    sample: Highest


class _Frame(NamedTuple):
    """Where one cloud is counted: a grid from `low` to `high`, and slices cut at `edges`."""

    placing: Placing
    low: Array
    high: Array
    edges: Array


class _Counts(NamedTuple):
    grid: Array | None
    slices: Array


def _outlines(model: RowModel, placings: Sequence[Placing], rows: Rows) -> dict[int, _Outline]:
    values = RowView(model, rows)
    return {
        at: _Outline(len(x), Range(np.stack([x, y])), Highest(MAX_POINTS, draws, x, y, weight))
        for at, (x, y, weight, draws) in enumerate(_usable(placing, values) for placing in placings)
        if len(x)
    }


def _slice_sums(edges: Array, x: Array, y: Array, weight: Array) -> Array:
    codes = np.searchsorted(edges, x)
    return np.stack([np.bincount(codes, values, len(edges) + 1) for values in (x * weight, y * weight, weight)])


def _count(model: RowModel, frames: Sequence[_Frame], rows: Rows) -> tuple[_Counts, ...]:
    values, parts = RowView(model, rows), []
    for placing, low, high, edges in frames:
        x, y, weight, _ = _usable(placing, values)
        scale = np.array([ACROSS, UP]) * (1 - 1e-9) / (high - low)
        cells = ((y - low[1]) * scale[1]).astype(np.intp) * ACROSS + ((x - low[0]) * scale[0]).astype(np.intp)
        frequencies = 1.0 if rows.frequencies is None else weight
        totals = (None if rows.frequencies is None else weight, x * frequencies, y * frequencies)
        grid = np.stack([np.bincount(cells.clip(0, ACROSS * UP - 1), total, ACROSS * UP) for total in totals])
        parts.append(_Counts(grid, _slice_sums(edges, x, y, weight)))
    return tuple(parts)


def _limits(span: Range) -> tuple[Array, Array]:
    room = np.where(span.high > span.low, 0.0, np.maximum(np.abs(span.low) * 0.05, 0.5))
    return span.low - room, span.high + room


def _edges(x: Array) -> Array:
    """About equally filled slices, cut between values so that ties, up to rounding, stay together."""
    distinct = np.unique(x)
    cuts = ((distinct[1:] + distinct[:-1]) / 2)[np.diff(distinct) > 1e-11 * np.ptp(distinct)]
    if len(cuts) < SLICES:
        return np.asarray(cuts)
    at = np.searchsorted(cuts, np.sort(x)[np.arange(1, SLICES) * len(x) // SLICES])
    return np.asarray(cuts[np.unique(at.clip(max=len(cuts) - 1))])


def clouds(fit: Fit, placings: Sequence[Placing], edges: Sequence[Array | None] = ()) -> list[Cloud]:
    """One cloud per placing, all from the same passes. `edges` may fix where a cloud's slices are cut."""
    model, result = row_model(fit), []
    found = fold_rows(fit, partial(_outlines, model, placings))
    outlines = [found[at] for at in range(len(placings))]
    samples = [outline.sample.table for outline in outlines]
    frames = [
        _Frame(placing, *_limits(outline.range), _edges(sample[0]) if fixed is None else fixed)
        for placing, outline, sample, fixed in zip(
            placings, outlines, samples, edges or [None] * len(placings), strict=True
        )
    ]
    if max(outline.points for outline in outlines) > MAX_POINTS:
        counted = fold_rows(fit, partial(_count, model, frames))
    else:
        counted = tuple(
            _Counts(None, _slice_sums(one.edges, *sample)) for one, sample in zip(frames, samples, strict=True)
        )
    for frame, sample, counts in zip(frames, samples, counted, strict=True):
        grid, sums = counts.grid, counts.slices
        slices = sums[:, sums[2] > 0]
        slices[:2] /= slices[2]
        if grid is not None:
            grid[1:] /= np.where(grid[0] > 0, grid[0], 1.0)
            grid = grid.reshape(3, UP, ACROSS)
        result.append(Cloud(frame.low, frame.high, sample, slices, grid))
    return result
