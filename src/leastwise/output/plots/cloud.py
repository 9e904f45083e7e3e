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
from leastwise.model.fit import Fit
from leastwise.output.plots.row_values import Reading, RowValues, fold_rows

MAX_POINTS = 4000
ACROSS, UP = 150, 96
SLICES = 200


class Points(NamedTuple):
    """A block's rows on the page. `weight` is for the smoother."""

    x: Array
    y: Array
    weight: Array | None = None


Placing = Callable[[RowValues], Points]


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


def _usable(placing: Placing, values: RowValues) -> tuple[Array, ...]:
    """The x, y, weight and lottery number of the points that exist."""
    (x, y, weight), copies = placing(values), values.rows.copies
    weight = weight if weight is not None else np.ones(len(x)) if copies is None else copies
    kept = slice(None) if np.isfinite(x.sum() + y.sum()) else np.isfinite(x + y)
    return x[kept], y[kept], weight[kept], values.lottery[kept]


def _survey(reading: Reading, placings: Sequence[Placing], rows: Rows) -> tuple[object, ...]:
    values = RowValues(reading, rows)
    return tuple(
        (len(x), Range(np.stack([x, y])), Highest(MAX_POINTS, lottery, x, y, weight)) if len(x) else None
        for x, y, weight, lottery in (_usable(placing, values) for placing in placings)
    )


def _slice_sums(edges: Array, x: Array, y: Array, weight: Array) -> Array:
    codes = np.searchsorted(edges, x)
    return np.stack([np.bincount(codes, values, len(edges) + 1) for values in (x * weight, y * weight, weight)])


def _count(reading: Reading, plans: Sequence[tuple[Placing, Array, Array, Array]], rows: Rows) -> tuple[object, ...]:
    values, parts = RowValues(reading, rows), []
    for placing, low, high, edges in plans:
        x, y, weight, _ = _usable(placing, values)
        scale = np.array([ACROSS, UP]) * (1 - 1e-9) / (high - low)
        cells = ((y - low[1]) * scale[1]).astype(np.intp) * ACROSS + ((x - low[0]) * scale[0]).astype(np.intp)
        copies = 1.0 if rows.copies is None else weight
        totals = (None if rows.copies is None else weight, x * copies, y * copies)
        grid = np.stack([np.bincount(cells.clip(0, ACROSS * UP - 1), total, ACROSS * UP) for total in totals])
        parts.append((grid, _slice_sums(edges, x, y, weight)))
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
    reading, result = Reading.of(fit), []
    surveys = fold_rows(fit, partial(_survey, reading, placings))
    samples = [survey[2].table for survey in surveys]
    plans = [
        (placing, *_limits(survey[1]), _edges(sample[0]) if fixed is None else fixed)
        for placing, survey, sample, fixed in zip(
            placings, surveys, samples, edges or [None] * len(placings), strict=True
        )
    ]
    if max(survey[0] for survey in surveys) > MAX_POINTS:
        counted = fold_rows(fit, partial(_count, reading, plans))
    else:
        counted = [(None, _slice_sums(plan[3], *sample)) for plan, sample in zip(plans, samples, strict=True)]
    for (_, low, high, _), sample, (grid, sums) in zip(plans, samples, counted, strict=True):
        slices = sums[:, sums[2] > 0]
        slices[:2] /= slices[2]
        if grid is not None:
            grid[1:] /= np.where(grid[0] > 0, grid[0], 1.0)
            grid = grid.reshape(3, UP, ACROSS)
        result.append(Cloud(low, high, sample, slices, grid))
    return result
