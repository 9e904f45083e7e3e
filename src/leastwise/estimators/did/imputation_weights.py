"""The weight v of each row's outcome in an imputed average, Σ vy.

A treated row's is its share of the weight. With Z the controls and the effects' indicators, the untreated rows have
v = -W₀Z₀(Z₀'W₀Z₀)⁻¹Z₁'v₁, which takes one more solve for the effects.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.products import cross
from leastwise.engine.rows import Rows
from leastwise.estimators.did.averages import Targets, nonzero
from leastwise.estimators.did.panel import Panel
from leastwise.estimators.did.untreated import Tables, UntreatedFit, added_up


class TreatedSums(NamedTuple):
    """For each estimate, Z₁'w: `by_effect` for each effect's groups, and `along` the controls' basis.

    `by_cell` has the weight and the weighted residual of every cell, treated or not.
    """

    by_cell: Grouped
    by_effect: tuple[Grouped, ...]
    along: Array


@dataclass(frozen=True, eq=False)
class Layout:
    """What a worker needs of the fit. By cell of `key`: whether it is `exposed`, and the estimate that it `enters`."""

    key: GroupIndex
    effects: tuple[GroupIndex, ...]
    residual: Array
    basis: Array
    exposed: Array
    enters: Array
    count: int

    @classmethod
    def of(cls, fit: UntreatedFit, panel: Panel, targets: Targets) -> "Layout":
        effects = tuple(fit.effects.keys[key] for key in fit.effects.solved)
        exposed, enters = panel.by_code(panel.exposed), panel.by_code(targets.of(panel.events))
        return cls(panel.key, effects, fit.residual, fit.basis, exposed, enters, len(targets))

    def treated(self, cells: Array) -> Array:
        """Estimates × rows: whether the row enters as treated."""
        return np.asarray(self.enters.take(cells) == np.arange(self.count)[:, None])

    def sums(self, rows: Rows) -> TreatedSums:
        block, cells, scale = rows.block, self.key.codes(rows.block), rows.sqrt_weights
        treated = self.treated(cells) * rows.matrix.dense[0]
        residuals = np.array([rows.matrix.dense[0], rows.matrix.combine(self.residual)])
        return TreatedSums(
            Grouped(cells, residuals, self.key.size, scale),
            tuple(Grouped(key.codes(block), key.loaded(treated, block), key.size, scale) for key in self.effects),
            cross(treated, rows.matrix.combine(self.basis)),
        )


@dataclass(frozen=True, eq=False)
class RowWeights:
    """Gives v as estimates × rows. `tables` and `along` hold (Z₀'W₀Z₀)⁻¹Z₁'v₁, and `sizes` the treated weights."""

    layout: Layout
    tables: Tables
    along: Array
    sizes: Array

    @classmethod
    def of(cls, fit: UntreatedFit, layout: Layout, sums: TreatedSums, sizes: Array) -> "RowWeights":
        sizes = nonzero(sizes)
        solved = fit.effects.solver.solve([own.sums.T / sizes.T for own in sums.by_effect], sizes[:, 0] ** -0.5)
        tables = tuple((key, np.ascontiguousarray(own.T)) for key, own in zip(layout.effects, solved, strict=True))
        return cls(layout, tables, sums.along / sizes, sizes)

    def __call__(self, rows: Rows) -> Array:
        layout, cells, scale = self.layout, self.layout.key.codes(rows.block), rows.matrix.dense[0]
        pull = added_up(self.tables, rows.block)
        if len(layout.basis):
            pull += rows.matrix.combine(self.along @ layout.basis) / scale
        weights = np.where(layout.exposed.take(cells), layout.treated(cells) / self.sizes, -pull)
        return weights if rows.sqrt_weights is None else np.asarray(weights * scale**2)

    def parts(self, unit: GroupIndex, centres: Array, leverage: Array, rows: Rows) -> Grouped:
        """By unit, the three `ClusterParts` one above the other. `centres` and `leverage` are by cell."""
        layout, weights = self.layout, self(rows)
        cells, sizes = layout.key.codes(rows.block), np.abs(weights)
        residual = rows.matrix.combine(layout.residual) / rows.matrix.dense[0] - centres.take(cells)
        fitted = leverage.take(cells)
        if len(layout.basis):
            fitted += np.square(rows.matrix.combine(layout.basis)).sum(axis=0) * ~layout.exposed.take(cells)
        return Grouped(unit.codes(rows.block), np.vstack([weights * residual, sizes / 2, sizes * fitted]), unit.size)
