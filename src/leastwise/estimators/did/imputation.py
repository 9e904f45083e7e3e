"""Borusyak, Jaravel and Spiess's (2024) estimator: fit the untreated rows, and impute the others' untreated outcomes.

Each estimate is Σ vy. A treated row's v is its share of the weight. With Z the regressors and the effects' indicators,
the untreated rows have v = -W₀Z₀(Z₀'W₀Z₀)⁻¹Z₁'v₁, which takes one more solve for the effects.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.blocks.products import cross
from leastwise.design.design import Design
from leastwise.design.selection import Cause
from leastwise.engine.demeaning import with_fixed_effects
from leastwise.engine.factor import Factor, factorise
from leastwise.engine.fingerprint import Fingerprint
from leastwise.engine.fixed_effects import FixedEffects
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.did.adoption import NEVER
from leastwise.estimators.did.averages import Averages, Targets, nonzero
from leastwise.estimators.did.comparison import Comparison
from leastwise.estimators.did.long_differences import LongDifferences
from leastwise.estimators.did.panel import NO_COMPARISON, Clusters, Panel
from leastwise.hints import keyword
from leastwise.vcov.cluster_parts import ALONE, ClusterParts

Tables = tuple[tuple[GroupIndex, Array], ...]


def _added_up(tables: Tables, block: Block) -> Array:
    """For each row, the sum of its groups' entries. Groups lie along the tables' last axis."""
    return np.asarray(
        sum(key.loaded(table.take(key.codes(block), axis=-1, mode="wrap"), block) for key, table in tables)
    )


@dataclass(frozen=True, eq=False)
class _Unimputable:
    """Marks the rows whose effects the untreated rows leave open. Their `slack` does not cancel, or is NaN."""

    slack: Tables

    def __call__(self, block: Block) -> Array:
        return np.asarray(~(np.abs(_added_up(self.slack, block)) < 1e-4))


def _slack(effects: FixedEffects) -> Tables:
    tables = [
        own if at in effects.slopes else np.where(effects.used[at], own, np.nan)
        for at, own in enumerate(effects.slack())
    ]
    return tuple(pair for pair in zip(effects.effects, tables, strict=True) if pair[1].any())


class _TreatedSums(NamedTuple):
    """For each estimate, Z₁'w: `by_effect` for each effect's groups, and `along` the controls' basis.

    `by_cell` has the weight and the weighted residual. `stray` is what treated rows hold of each dropped control.
    """

    by_cell: Grouped
    by_effect: tuple[Grouped, ...]
    along: Array
    stray: Array


@dataclass(frozen=True, eq=False)
class _Pass:
    """Arrays are combinations of the working columns. `targets` has the estimate that each cell of `key` enters."""

    key: GroupIndex
    effects: tuple[GroupIndex, ...]
    residual: Array
    basis: Array
    dropped: Array
    targets: Array
    count: int

    def treated(self, rows: Rows, cells: Array) -> Array:
        """Estimates × rows: 1 where the row enters."""
        return np.asarray(self.targets.take(cells) == np.arange(self.count)[:, None])

    def sums(self, rows: Rows) -> _TreatedSums:
        block, cells, scale = rows.block, self.key.codes(rows.block), rows.matrix.dense[0]
        treated = self.treated(rows, cells) * scale
        return _TreatedSums(
            Grouped(cells, np.array([scale, rows.matrix.combine(self.residual)]), self.key.size, rows.sqrt_weights),
            tuple(
                Grouped(key.codes(block), key.loaded(treated, block), key.size, rows.sqrt_weights)
                for key in self.effects
            ),
            cross(treated, rows.matrix.combine(self.basis)),
            np.square(rows.matrix.combine(self.dropped)).sum(axis=1),
        )


@dataclass(frozen=True, eq=False)
class _Weights:
    """Each row's v. `tables` and `along` hold (Z₀'W₀Z₀)⁻¹Z₁'v₁, and `exposed` is the panel's, by cell."""

    over: _Pass
    tables: Tables
    along: Array
    sizes: Array
    exposed: Array

    def __call__(self, rows: Rows) -> Array:
        cells, scale = self.over.key.codes(rows.block), rows.matrix.dense[0]
        weights = _added_up(self.tables, rows.block)
        if len(self.over.basis):
            weights += rows.matrix.combine(self.along @ self.over.basis) / scale
        weights = np.where(self.exposed.take(cells), self.over.treated(rows, cells) / self.sizes, -weights)
        return weights if rows.sqrt_weights is None else np.asarray(weights * scale**2)


def _parts(weights: _Weights, unit: GroupIndex, centres: Array, leverage: Array, rows: Rows) -> Grouped:
    """By unit: each estimate's scores, then its loads, then its fitted loads. The last two arrays are by cell."""
    over, own = weights.over, weights(rows)
    cells, sizes = over.key.codes(rows.block), np.abs(own)
    residual, fitted = (
        rows.matrix.combine(over.residual) / rows.matrix.dense[0] - centres.take(cells),
        leverage.take(cells),
    )
    if len(over.basis):
        fitted += np.square(rows.matrix.combine(over.basis)).sum(axis=0) * ~weights.exposed.take(cells)
    return Grouped(unit.codes(rows.block), np.vstack([own * residual, sizes / 2, sizes * fitted]), unit.size)


def _fit_untreated(sample: Sample, panel: Panel, clusters: tuple[GroupIndex, ...]) -> tuple[Sample, Factor]:
    """Without the treatment's column. A unit with one untreated row stays, as that row is its baseline."""
    design = sample.design
    controls = Design(replace(design.formula, terms=design.formula.terms[1:]), design.learned, design.levels)
    untreated = sample.without((Cause("treated"), panel.marking(panel.exposed))).changed(design=controls)
    return factorise(with_fixed_effects(untreated, clusters, singletons=True))


class ImputedComparison(Comparison):
    """`keys` are the clusters' own."""

    pooled_baseline = True

    def __init__(self, sample: Sample, panel: Panel, clusters: Clusters | None, keys: tuple[GroupIndex, ...]) -> None:
        untreated, self._factor = _fit_untreated(sample, panel, keys)
        assert untreated.fixed_effects is not None
        self._effects, self._keys, self.clusters = untreated.fixed_effects, keys, clusters
        selection = sample.recipe.selection
        if slack := _slack(self._effects):
            selection = selection.without((NO_COMPARISON, _Unimputable(slack)))
        self.sample = replace(untreated.changed(selection=selection), fingerprint=Fingerprint())
        outcome = self.sample.design.width - 1
        self._rank = self._factor.rank_before(outcome)
        self.controls = (self._factor.kept[: self._rank] + 1).tolist()
        self.residual, self.panel = self._factor.working_mix[:, outcome], panel
        over = self._pass(Targets(0, NEVER, pooled=True))
        sums = self.sample.fold(over.sums, self._block_rows(1))
        self._require_known_controls(sums.stray)
        weights, totals = sums.by_cell.sums if len(panel.cells) == panel.key.size else sums.by_cell.sums[:, panel.cells]
        self.panel = (
            replace(panel, weights=weights) if weights.all() else replace(panel, weights=weights).take(weights > 0)
        )
        self.means = (totals if weights.all() else totals[weights > 0]) / self.panel.weights
        self._centres, self._leverage = map(self.panel.by_code, self._centres_and_leverage())
        self.overall = self._averages(over, sums)

    def _pass(self, targets: Targets) -> _Pass:
        effects, factor, panel = self._effects, self._factor, self.panel
        dropped = np.setdiff1d(np.arange(1, len(self.residual) - 1), factor.kept)
        return _Pass(
            panel.key,
            tuple(effects.keys[key] for key in effects.solved),
            self.residual,
            factor.to_basis[: self._rank],
            factor.working_mix[:, dropped].T,
            panel.by_code(targets.of(panel.events)),
            len(targets),
        )

    def _block_rows(self, estimates: int) -> int:
        return min(self.sample.block_rows(self.panel.key.reach(self.sample.source)), max(2048, 400_000 // estimates))

    def _require_known_controls(self, stray: Array) -> None:
        """A control that is constant or collinear among the untreated rows must be so among the treated too."""
        dropped = np.setdiff1d(np.arange(1, len(self.residual) - 1), self._factor.kept)
        if not len(dropped):
            return
        lengths = np.sqrt(self.sample.raw().fold(_squares))
        for column in dropped[np.sqrt(stray) > 1e-7 * (lengths @ np.abs(self._factor.mix[:, dropped]))]:
            raise LeastwiseError(
                f"The untreated rows cannot show the effect of {self.sample.design.names[column]}, which varies only "
                "once units are treated. Leave it out, or its rows with " + keyword("where") + "."
            )

    def _centres_and_leverage(self) -> tuple[Array, Array]:
        """By cell. A treated row's residual is its effect less the mean of its cohort in its period. Where that is
        one cluster's alone, the mean of its event time serves, or else that of all."""
        panel, centres = self.panel, np.zeros(len(self.means))
        if (clusters := self.clusters) is None or not panel.exposed.any():
            return centres, centres
        leverage, cells = self._untreated_leverage(clusters), np.flatnonzero(panel.exposed)
        units, weights, effects = panel.units.take(cells), panel.weights.take(cells), self.means.take(cells)
        cohorts = panel.cohorts.take(units) * panel.adoption.time.size + panel.times.take(cells)
        events, waiting = panel.events.take(cells) + panel.anticipation, np.ones(len(cells), bool)
        for bins, last in ((cohorts, False), (events, False), (0 * events, True)):
            totals = np.bincount(bins, weights).take(bins)
            shares = clusters.weights(units, weights, bins, once=not last) / totals
            settled = waiting if last else waiting & (np.bincount(bins, shares >= ALONE) == 0).take(bins)
            chosen = slice(None) if settled.all() else settled
            centres[cells[chosen]] = (np.bincount(bins, weights * effects).take(bins) / totals)[chosen]
            leverage[cells[chosen]] = shares[chosen]
            if not (waiting := waiting & ~settled).any():
                break
        return centres, leverage

    def _untreated_leverage(self, clusters: Clusters) -> Array:
        """A cluster's weight in a period, over that of a typical group of the effect that fits the period."""
        panel, effects = self.panel, self._effects
        nested, time = effects.nested_in(self._keys), panel.adoption.time
        crossing = [at for at, key in enumerate(effects.effects) if time.name in key.columns and at not in nested]
        if not crossing:
            return np.zeros(len(self.means))
        weights = panel.weights * ~panel.exposed
        totals = np.bincount(panel.times, weights)
        groups = max(map(effects.groups, crossing)) / np.count_nonzero(totals)
        shares = clusters.weights(panel.units, weights, panel.times) * (groups / nonzero(totals)[:, 0]).take(
            panel.times
        )
        return np.asarray(np.minimum(shares, 1.0))

    def _averages(self, over: _Pass, sums: _TreatedSums) -> Averages:
        panel = self.panel
        cells = np.flatnonzero(panel.exposed)
        entered, weights = over.targets.take(panel.cells.take(cells)) + 1, panel.weights.take(cells)
        sizes, totals = (
            np.bincount(entered, own, over.count + 1)[1:] for own in (weights, weights * self.means.take(cells))
        )
        right = [own.sums.T / nonzero(sizes).T for own in sums.by_effect]
        lengths = 1 / np.sqrt(nonzero(sizes)[:, 0])
        tables = tuple(
            zip(
                over.effects,
                (np.ascontiguousarray(own.T) for own in self._effects.solver.solve(right, lengths)),
                strict=True,
            )
        )
        row_weights = _Weights(over, tables, sums.along / nonzero(sizes), nonzero(sizes), panel.by_code(panel.exposed))
        if self.clusters is None:
            return Averages(totals / nonzero(sizes)[:, 0], sizes, None, row_weights)
        unit = panel.adoption.unit
        visit = partial(_parts, row_weights, unit, self._centres, self._leverage)
        scores, loads, fitted = np.split(
            self.clusters.totals(self.sample.fold(visit, self._block_rows(over.count)).sums), 3
        )
        # Whatever the residuals are centred on, a cluster has at least its share of the treated as its leverage.
        shares = np.bincount(entered * unit.size + panel.units.take(cells), weights, (over.count + 1) * unit.size)
        fitted = np.maximum(fitted, (self.clusters.totals(shares.reshape(-1, unit.size)[1:]) / nonzero(sizes)) ** 2)
        return Averages(totals / nonzero(sizes)[:, 0], sizes, ClusterParts(scores, loads, fitted), None)

    def by_period(self, leads: Targets, effects: Targets) -> list[Averages]:
        """Leads are placebo comparisons of the untreated rows' residuals."""
        size = len(effects) * sum(key.size for key in self._effects.effects)
        require_memory(120.0 * size, "The event study", "Narrow it with " + keyword("window") + ".")
        over = self._pass(effects)
        return [
            LongDifferences(self.panel, self.means[None], self.clusters).averages(leads)[0],
            self._averages(over, self.sample.fold(over.sums, self._block_rows(over.count))),
        ]

    def drift_periods(self) -> float:
        """Since the unit's mean untreated time. With trends absorbed, only a drift that begins later can bias it."""
        panel = self.panel
        if self._effects.slopes:
            return self.mean_over_treated(panel.events) + 1 + panel.anticipation
        weights, ticks = panel.weights * ~panel.exposed, panel.adoption.ticks.take(panel.times)
        baseline = np.bincount(panel.units, weights * ticks) / nonzero(np.bincount(panel.units, weights))[:, 0]
        return self.mean_over_treated(ticks - baseline.take(panel.units))


def _squares(rows: Rows) -> Array:
    columns = rows.matrix.toarray()
    return np.asarray(np.vecdot(columns, columns))
