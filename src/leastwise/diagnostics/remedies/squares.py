"""Columns that hold another column's square, as data prepared for other programs often does."""

from functools import partial

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.design.coding import CodedTerm
from leastwise.diagnostics.tests.analysis import Subject
from leastwise.diagnostics.tests.reset import numeric_terms
from leastwise.engine.rows import Rows
from leastwise.formula.expressions import Name, render


def _sums(names: list[str], rows: Rows) -> tuple[Range, Array, Array]:
    values = np.array([rows.block.floats(name) for name in names])
    return Range(values), values.sum(axis=1), np.vecdot(values, values)


def ready_made_squares(subject: Subject) -> dict[CodedTerm, CodedTerm]:
    """From each such term to the one it squares. They are known by their sum and their highest value."""
    terms = [term for term in numeric_terms(subject) if isinstance(term.term[0].expression, Name)]
    if len(terms) < 2:
        return {}
    extent, sums, squares = subject.sample.fold(partial(_sums, [render(term.term[0].expression) for term in terms]))
    highest = np.maximum(-extent.low, extent.high) ** 2
    matches = np.isclose(sums[:, None], squares, 1e-6, 0) & np.isclose(extent.high[:, None], highest, 1e-6, 0)
    # Two indicators of the same size would match too.
    matches &= ~np.isclose(sums, squares, 1e-6, 0)
    return {terms[square]: terms[root] for square, root in np.argwhere(matches)}
