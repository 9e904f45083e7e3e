"""Each cohort's change since its last period before treatment, less that of the units not yet treated.

This is Callaway and Sant'Anna's (2021) ATT(g, t), on the units that are seen in both periods. Controls enter by their
outcome regression, as levels in the base period and as changes since (Caetano and Callaway 2024).
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import sort_order
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.engine.rows import Rows
from leastwise.estimators.did.averages import Averages, Targets, nonzero
from leastwise.estimators.did.panel import Clusters, Panel
from leastwise.hints import keyword
from leastwise.vcov.cluster_parts import ClusterParts

# A combination of the controls with less than this share of their variance is taken to be constant.
COLLINEAR = 1e-12


class _Side(NamedTuple):
    """The units on one side of a comparison, with their cells `now` and at the `base`, and the outcome's `change`."""

    units: Array
    now: Array
    base: Array
    weights: Array
    change: Array


class _Comparison(NamedTuple):
    target: int
    treated: _Side
    control: _Side


class _Adjusted(NamedTuple):
    """Each treated unit's effect. For each control: its residual, weight in their sum, and the controls' leverage."""

    effects: Array
    residuals: Array
    pull: Array
    leverage: Array | float


class LongDifferences:
    """`means` are columns × the panel's cells: any controls, and then the outcome."""

    def __init__(self, panel: Panel, means: Array, clusters: Clusters | None) -> None:
        self._panel, self._clusters, ticks = panel, clusters, panel.adoption.ticks
        # Sorted by period and then cohort, each side of a comparison is one run of cells.
        count = len(panel.dates)
        runs = panel.times * count + panel.cohorts.take(panel.units)
        sizes = np.bincount(runs, minlength=len(ticks) * count)
        self._order = sort_order(runs, len(sizes))
        self._starts = np.append(0, np.cumsum(sizes))
        self._sizes = sizes.reshape(len(ticks), count)
        self._units, self._weights = panel.units.take(self._order), panel.weights.take(self._order)
        self._controls, self._outcome = means[:-1].take(self._order, axis=1), means[-1].take(self._order)
        self._times = np.array([time for time in np.argsort(ticks) if self._sizes[time].any()])

    def _run(self, time: int, first: int, stop: int) -> slice:
        """The cells of some cohorts in one period."""
        at = time * len(self._panel.dates)
        return slice(self._starts[at + first], self._starts[at + stop])

    def _side(self, run: slice, bases: Array) -> _Side:
        base, now = bases.take(self._units[run]), np.arange(run.start, run.stop)
        kept: Array | slice = run
        if base.min(initial=0) < 0:
            kept = now = now[base >= 0]
            base = base[base >= 0]
        return _Side(self._units[kept], now, base, self._weights[kept], self._outcome[kept] - self._outcome.take(base))

    def _comparisons(self, targets: Targets) -> Iterator[_Comparison]:
        panel, count = self._panel, len(self._panel.dates)
        ticks, starts = panel.adoption.ticks[self._times], panel.dates - panel.anticipation
        for cohort, before in enumerate(np.searchsorted(ticks, starts[:-1]).tolist()):
            if not before:
                continue
            base, bases = self._times[before - 1], np.full(panel.adoption.unit.size, -1)
            run = self._run(base, cohort, count)
            bases[self._units[run]] = np.arange(run.start, run.stop)
            wanted = targets.of(ticks - panel.dates[cohort])
            for at in np.flatnonzero((wanted >= 0) & (self._sizes[self._times, cohort] > 0) & (self._times != base)):
                later = max(cohort + 1, int(np.searchsorted(starts, ticks[at], "right")))
                treated = self._side(self._run(self._times[at], cohort, cohort + 1), bases)
                control = self._side(self._run(self._times[at], later, count), bases)
                if len(treated.units) and len(control.units):
                    yield _Comparison(int(wanted[at]), treated, control)

    def _regressors(self, side: _Side) -> Array:
        base = self._controls.take(side.base, axis=1)
        return np.vstack([base, self._controls.take(side.now, axis=1) - base])

    def _adjusted(self, treated: _Side, control: _Side) -> _Adjusted | None:
        """None if the untreated units cannot show what the treated ones' controls do."""
        total = control.weights.sum()
        mean = control.weights @ control.change / total
        effects, residuals = treated.change - mean, control.change - mean
        pull = control.weights * (treated.weights.sum() / total)
        if not len(self._controls):
            return _Adjusted(effects, residuals, pull, 0.0)
        own, other = self._regressors(treated), self._regressors(control)
        # Rounding is relative to a control's level, also for its change.
        noise = np.tile(np.abs(np.hstack([own, other])[: len(self._controls)]).max(axis=1), 2)[:, None] * 1e-13
        centre = other @ control.weights[:, None] / total
        own, other = (np.where(np.abs(x - centre) > noise, x - centre, 0.0) for x in (own, other))
        scale = nonzero(np.abs(np.hstack([own, other])).max(axis=1))
        own, other = own / scale, other / scale
        values, vectors = np.linalg.eigh(other * control.weights @ other.T)
        kept = values > COLLINEAR * total
        if np.abs(vectors[:, ~kept].T @ own @ treated.weights).max(initial=0.0) > 1e-5 * treated.weights.sum():
            return None
        own, other = ((vectors[:, kept] / np.sqrt(values[kept])).T @ x for x in (own, other))
        slopes = other @ (control.weights * residuals)
        pull += control.weights * (own @ treated.weights @ other)
        leverage = control.weights * np.square(other).sum(axis=0)
        return _Adjusted(effects - slopes @ own, residuals - slopes @ other, pull, leverage)

    def averages(self, targets: Targets) -> tuple[Averages, Array]:
        """And a mask of the panel's cells that were compared as treated."""
        panel, clusters, compared = self._panel, self._clusters, np.zeros(len(self._order), bool)
        sums = _ByUnit(targets, panel, clusters) if clusters else _ByCell(targets, panel, self._order)
        totals, sizes = np.zeros((2, len(targets)))
        for target, treated, control in self._comparisons(targets):
            if (adjusted := self._adjusted(treated, control)) is not None:
                totals[target] += treated.weights @ adjusted.effects
                sizes[target] += treated.weights.sum()
                sums.add(target, treated, control, adjusted)
                compared[self._order.take(treated.now)] = True
        return sums.averages(totals / nonzero(sizes)[:, 0], sizes), compared


class _ByUnit:
    """Each unit's part in the estimates. A treated unit's residual is its effect less the estimate, so the errors
    count the cohorts' shares as estimated too."""

    def __init__(self, targets: Targets, panel: Panel, clusters: Clusters) -> None:
        shape = len(targets), panel.adoption.unit.size
        require_memory(80.0 * shape[0] * shape[1], "The event study", "Narrow it with " + keyword("window") + ".")
        self._clusters = clusters
        self._scores, self._treated, self._loads, self._fitted = np.zeros((4, *shape))

    def add(self, target: int, treated: _Side, control: _Side, adjusted: _Adjusted) -> None:
        np.add.at(self._scores[target], treated.units, treated.weights * adjusted.effects)
        np.add.at(self._treated[target], treated.units, treated.weights)
        load = np.abs(adjusted.pull)
        share = self._clusters.weights(control.units, control.weights) / control.weights.sum()
        np.subtract.at(self._scores[target], control.units, adjusted.pull * adjusted.residuals)
        np.add.at(self._loads[target], control.units, load)
        np.add.at(self._fitted[target], control.units, load * (share + adjusted.leverage))

    def averages(self, estimates: Array, sizes: Array) -> Averages:
        scores = self._scores - estimates[:, None] * self._treated
        scores, treated, loads, fitted = (
            self._clusters.totals(part) / nonzero(sizes) for part in (scores, self._treated, self._loads, self._fitted)
        )
        # A cluster's leverage among the treated is its share of them.
        return Averages(estimates, sizes, ClusterParts(scores, loads + treated, fitted + treated**2), None)


class _ByCell:
    """The weight of each cell's mean in the estimates."""

    def __init__(self, targets: Targets, panel: Panel, order: Array) -> None:
        self._panel, self._order, self._weights = panel, order, np.zeros((len(targets), len(order)))

    def add(self, target: int, treated: _Side, control: _Side, adjusted: _Adjusted) -> None:
        for side, weights in ((treated, treated.weights), (control, -adjusted.pull)):
            self._weights[target, self._order[side.now]] += weights
            self._weights[target, self._order[side.base]] -= weights

    def averages(self, estimates: Array, sizes: Array) -> Averages:
        per_weight = self._panel.by_code(self._weights / nonzero(sizes) / self._panel.weights)
        return Averages(estimates, sizes, None, partial(_row_weights, self._panel.key, per_weight))


def _row_weights(key: GroupIndex, per_weight: Array, rows: Rows) -> Array:
    weights = per_weight.take(key.codes(rows.block), axis=1)
    return weights if rows.sqrt_weights is None else np.asarray(weights * rows.sqrt_weights**2)
