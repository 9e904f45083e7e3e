"""The lowest and highest values of some columns, with the rows at each."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.design import Design
from leastwise.design.evaluate import evaluate
from leastwise.engine.rows import Rows
from leastwise.formula.expressions import Expression
from leastwise.model.fit import Fit

DEPTH = 4
_GLIMPSE = 512


class Lowest:
    """The `counts` of rows at the few lowest distinct values, in rising order."""

    def __init__(self, values: Array, counts: Array) -> None:
        self.counts: dict[float, float] = dict(zip(values[:DEPTH].tolist(), counts[:DEPTH].tolist(), strict=True))

    def merge(self, other: "Lowest") -> "Lowest":
        own, new = self.counts, other.counts
        self.counts = {value: own.get(value, 0) + new.get(value, 0) for value in sorted({*own, *new})[:DEPTH]}
        return self


class Ends(NamedTuple):
    """The highest values are held negated."""

    low: Lowest
    high: Lowest

    @classmethod
    def of(cls, values: Array, frequencies: Array | None) -> "Ends":
        # A glimpse at the block bounds its ends, so that only the rows beyond those bounds are sorted.
        glimpse = np.unique(values[:: len(values) // _GLIMPSE + 1])
        if len(glimpse := glimpse[np.isfinite(glimpse)]) > 2 * DEPTH:
            outer = np.flatnonzero((values <= glimpse[DEPTH - 1]) | (values >= glimpse[-DEPTH]))
        else:
            outer = np.flatnonzero(np.isfinite(values))
        if frequencies is None:
            distinct, counts = np.unique(values.take(outer), return_counts=True)
        else:
            distinct, places = np.unique(values.take(outer), return_inverse=True)
            counts = np.bincount(places, frequencies.take(outer))
        return cls(Lowest(distinct, counts), Lowest(-distinct[::-1], counts[::-1]))

    @property
    def lowest(self) -> float:
        return min(self.low.counts)

    @property
    def highest(self) -> float:
        return -min(self.high.counts)

    @property
    def two_valued(self) -> bool:
        return len(self.low.counts) == 2


def _ends(design: Design, expressions: Sequence[Expression], rows: Rows) -> dict[Expression, Ends]:
    return {one: Ends.of(evaluate(one, rows.block, design.learned), rows.frequencies) for one in expressions}


def ends_of(fit: Fit, expressions: Sequence[Expression]) -> dict[Expression, Ends]:
    """In one pass over the rows used."""
    return fit.sample.raw().fold(partial(_ends, fit.design, list(dict.fromkeys(expressions))))
