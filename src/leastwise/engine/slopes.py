"""Absorbed slopes, as in `state[year]`: each group has its own coefficient on one variable."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import Numbers
from leastwise.blocks.levels import GroupIndex, Levels
from leastwise.engine.cells import Cells


@dataclass(frozen=True, eq=False, kw_only=True)
class Slopes(GroupIndex):
    """Groups whose columns hold `variable`, standardised within each, so that they are orthogonal to its indicator.

    `varied` marks the groups in which it takes two values or more. The others have no slope.
    """

    variable: GroupIndex
    centres: Array
    scales: Array
    varied: Array

    @classmethod
    def of(cls, groups: GroupIndex, variable: GroupIndex, cells: Cells, keys: tuple[GroupIndex, ...]) -> "Slopes":
        """`cells` are the combinations of the `keys`, which include the other two."""
        at = keys.index(groups)
        codes, values = cells.codes[at], _values(variable, cells.codes[keys.index(variable)])
        weights, totals = 1.0 if cells.weights is None else cells.weights, np.maximum(cells.group_weights[at], 1e-300)
        # Counting from one of the group's own values makes that of a constant variable exactly zero.
        centres = np.zeros(groups.size)
        centres[codes] = values
        centres += cells.totals(at, weights * (values - centres[codes])) / totals
        spread = np.sqrt(cells.totals(at, weights * (values - centres[codes]) ** 2) / totals)
        return cls(
            groups.columns,
            groups.levels,
            groups.combinations,
            variable=variable,
            centres=centres,
            scales=1 / np.where(spread > 0, spread, 1.0),
            varied=spread > 0,
        )

    @property
    def name(self) -> str:
        return f"{super().name}[{self.variable.name}]"

    def loaded(self, values: Any, block: Block) -> Any:
        column = self.variable.name
        return values * self._standardised(self.codes(block), block.viewed([column], Numbers.as_shown).floats(column))

    def without_values(self) -> "Slopes":
        """For new rows. The variable's distinct values may be as many as the fitted rows."""
        return replace(self, variable=GroupIndex(self.variable.columns, (Levels(np.empty(0)),)))

    def loadings(self, groups: Array, levels: Array) -> Array:
        """For cells, given their codes under this key and under `variable`."""
        return self._standardised(groups, _values(self.variable, levels))

    def _standardised(self, groups: Array, values: Array) -> Array:
        return np.asarray((values - self.centres.take(groups, mode="wrap")) * self.scales.take(groups, mode="wrap"))


def _values(variable: GroupIndex, codes: Array) -> Array:
    return np.asarray(variable.levels[0].values.astype(np.float64).take(codes))
