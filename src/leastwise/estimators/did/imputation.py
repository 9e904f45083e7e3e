"""Borusyak, Jaravel and Spiess's (2024) estimator: a treated row's effect is its outcome less its imputed one."""

from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.engine.sample import Sample
from leastwise.estimators.did.adoption import NEVER
from leastwise.estimators.did.averages import Averages, Targets, nonzero
from leastwise.estimators.did.comparison import Comparison
from leastwise.estimators.did.imputation_weights import Layout, RowWeights, TreatedSums
from leastwise.estimators.did.long_differences import LongDifferences
from leastwise.estimators.did.panel import Clusters, Panel
from leastwise.estimators.did.untreated import UntreatedFit
from leastwise.hints import keyword
from leastwise.vcov.cluster_parts import ALONE, ClusterParts

BLOCK_CELLS = 400_000


class ImputedComparison(Comparison):
    """`keys` are the clusters' own."""

    pooled_baseline = True

    def __init__(self, sample: Sample, panel: Panel, clusters: Clusters | None, keys: tuple[GroupIndex, ...]) -> None:
        self._fit, self._keys = UntreatedFit.of(sample, panel, keys), keys
        self.sample, self.panel, self.clusters = self._fit.sample, panel, clusters
        self.residual, self.controls = self._fit.residual, (self._fit.controls + 1).tolist()
        layout = Layout.of(self._fit, panel, Targets(0, NEVER, pooled=True))
        sums = self.sample.fold(layout.sums, self._block_rows(layout))
        weights, totals = panel.of_cells(sums.by_cell.sums)
        if not self._fit.complete:
            self.panel, totals = replace(panel, weights=weights).take(weights > 0), totals[weights > 0]
        self.means = totals / self.panel.weights
        self._centres, self._leverage = map(self.panel.by_code, self._centres_and_leverage())
        self.overall = self._averages(layout, sums)

    def _block_rows(self, layout: Layout) -> int:
        return min(self.sample.block_rows(layout.key.reach(self.sample.source)), max(2048, BLOCK_CELLS // layout.count))

    def _centres_and_leverage(self) -> tuple[Array, Array]:
        """By cell. A treated row's residual is its effect less the mean of its cohort in its period. Where that is
        one cluster's alone, the mean of its event time serves, or else that of all."""
        panel, centres = self.panel, np.zeros(len(self.means))
        if (clusters := self.clusters) is None or not panel.exposed.any():
            return centres, centres
        leverage, cells = self._untreated_leverage(clusters), panel.exposed_cells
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
        panel, effects = self.panel, self._fit.effects
        nested, time = effects.nested_in(self._keys), panel.adoption.time
        crossing = [at for at, key in enumerate(effects.effects) if time.name in key.columns and at not in nested]
        if not crossing:
            return np.zeros(len(self.means))
        weights = panel.weights * ~panel.exposed
        totals = np.bincount(panel.times, weights)
        groups = max(map(effects.groups, crossing)) / np.count_nonzero(totals)
        typical = (nonzero(totals)[:, 0] / groups).take(panel.times)
        return np.asarray(np.minimum(clusters.weights(panel.units, weights, panel.times) / typical, 1.0))

    def _averages(self, layout: Layout, sums: TreatedSums) -> Averages:
        panel, cells, unit = self.panel, self.panel.exposed_cells, self.panel.adoption.unit
        # Estimates count from 1 here, so that a cell that enters none has a bin too.
        bins, weights = layout.enters.take(panel.cells.take(cells)) + 1, panel.weights.take(cells)
        sizes = np.bincount(bins, weights, layout.count + 1)[1:]
        estimates = np.bincount(bins, weights * self.means.take(cells), layout.count + 1)[1:] / nonzero(sizes)[:, 0]
        row_weights = RowWeights.of(self._fit, layout, sums, sizes)
        if self.clusters is None:
            return Averages(estimates, sizes, None, row_weights)
        visit = partial(row_weights.parts, unit, self._centres, self._leverage)
        by_unit = self.sample.fold(visit, self._block_rows(layout)).sums
        scores, loads, fitted = np.split(self.clusters.totals(by_unit), 3)
        # Whatever the residuals are centred on, a cluster has at least its share of the treated as its leverage.
        treated = np.bincount(bins * unit.size + panel.units.take(cells), weights, (layout.count + 1) * unit.size)
        shares = self.clusters.totals(treated.reshape(-1, unit.size)[1:]) / nonzero(sizes)
        return Averages(estimates, sizes, ClusterParts(scores, loads, np.maximum(fitted, shares**2)), None)

    def by_period(self, leads: Targets, effects: Targets) -> list[Averages]:
        """Leads are placebo comparisons of the untreated rows' residuals."""
        size = len(effects) * sum(key.size for key in self._fit.effects.effects)
        require_memory(120.0 * size, "The event study", "Narrow it with " + keyword("window") + ".")
        layout = Layout.of(self._fit, self.panel, effects)
        return [
            LongDifferences(self.panel, self.means[None], self.clusters).averages(leads)[0],
            self._averages(layout, self.sample.fold(layout.sums, self._block_rows(layout))),
        ]

    def drift_periods(self) -> float:
        """Since the unit's mean untreated time. With trends absorbed, only a drift that begins later can bias it."""
        panel = self.panel
        if self._fit.effects.slopes:
            return self.mean_over_treated(panel.events) + 1 + panel.anticipation
        weights, ticks = panel.weights * ~panel.exposed, panel.adoption.ticks.take(panel.times)
        baseline = np.bincount(panel.units, weights * ticks) / nonzero(np.bincount(panel.units, weights))[:, 0]
        return self.mean_over_treated(ticks - baseline.take(panel.units))
