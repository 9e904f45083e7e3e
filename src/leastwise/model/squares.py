"""Columns that hold another column's square, as data prepared for other programs often does."""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.design.coding import CodedTerm
from leastwise.engine.rows import Rows
from leastwise.formula.expressions import Name
from leastwise.model.fit import Fit


class _RawSums(NamedTuple):
    range: Range
    sums: Array
    squares: Array


def _column_sums(names: list[str], rows: Rows) -> _RawSums:
    values = np.array([rows.block.floats(name) for name in names])
    return _RawSums(Range(values), values.sum(axis=1), np.vecdot(values, values))


def matching_squares(low: Array, high: Array, sums: Array, squares: Array) -> list[tuple[int, int]]:
    """Pairs of positions: a variable with the sum and the highest value of another's square, and that other."""
    highest = np.maximum(-low, high) ** 2
    matches = np.isclose(sums[:, None], squares, 1e-6, 0) & np.isclose(high[:, None], highest, 1e-6, 0)
    # Two indicators of the same size would match too.
    matches &= ~np.isclose(sums, squares, 1e-6, 0)
    return [(square, base) for square, base in np.argwhere(matches).tolist()]


def ready_made_squares(fit: Fit, numeric: list[CodedTerm]) -> dict[CodedTerm, CodedTerm]:
    """From each such term among the `numeric` ones to the one that it squares."""
    columns = {term: column.column for term in numeric if isinstance(column := term.term[0].expression, Name)}
    if len(terms := list(columns)) < 2:
        return {}
    found = fit.sample.fold(partial(_column_sums, list(columns.values())))
    pairs = matching_squares(found.range.low, found.range.high, found.sums, found.squares)
    return {terms[square]: terms[base] for square, base in pairs}
