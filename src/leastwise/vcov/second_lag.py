"""A second step of prewhitening, at the one further lag that stands out, such as a season.

Scores at lag j have about the covariance Γⱼ = ρⱼΦⱼ, for the errors' autocorrelation ρⱼ and the basis' Φⱼ.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.vcov.estimate import Estimate

LONGEST_LAG = 24
# In standard errors. Among all the lags, chance reaches it in about one series in twenty.
STANDS_OUT = 2.8
LINGERING_LAGS, LINGERS = 8, 1.3
LARGEST_SLOPE = 0.9


class SecondLag(NamedTuple):
    """With the residuals' uncorrected `correlations` at one step less, at the `lag`, and at one step more."""

    lag: int
    correlations: tuple[float, ...]


def lagged_products(residuals: Array, ticks: Array, first: int) -> Array:
    """For lags 0 to `LONGEST_LAG` + 1: the sums of products, and of pairs, whose later row is from `first` on."""
    reach = LONGEST_LAG + 1
    places = reach + np.cumsum(np.minimum(np.diff(ticks, prepend=ticks[0]), reach + 1)).astype(np.intp)
    filled = np.zeros((2, places[-1] + 1))
    filled[0, places], filled[1, places] = residuals, 1.0
    start = places[first]
    return np.array([np.correlate(row[start - reach :], row[start:])[::-1] for row in filled])


def _beyond_first_lag(products: Array) -> tuple[Array, Array]:
    """The residuals' autocorrelations from lag 0; and from lag 2, in standard errors, those that lag 1 leaves."""
    sums, pairs = products
    if not sums[0] > 0:
        return sums, sums[:0]
    raw = np.clip(sums / np.maximum(pairs, 1) / (sums[0] / pairs[0]), -0.999, 0.999)
    lags = np.arange(2, min(LONGEST_LAG, int(pairs[0]) // 4) + 1)
    left = ((1 + raw[1] ** 2) * raw[lags] - raw[1] * (raw[lags - 1] + raw[lags + 1])) / (1 - raw[1] ** 2)
    return raw, left * np.sqrt(pairs[lags])


def standing_out(products: Array) -> SecondLag | None:
    """The lag at which the residuals are most correlated once their first lag is taken out."""
    raw, scores = _beyond_first_lag(products)
    if scores.max(initial=0.0) < STANDS_OUT:
        return None
    lag = 2 + int(scores.argmax())
    return SecondLag(lag, tuple(raw[lag - 1 : lag + 2]))


def lingers(products: Array) -> bool:
    """Whether the next lags together are correlated beyond what the first explains, so that a short window won't do."""
    scores = _beyond_first_lag(products)[1][:LINGERING_LAGS]
    return bool(len(scores) and scores.sum() > LINGERS * math.sqrt(len(scores)))


def predecessors(ticks: Array, lag: int) -> tuple[Array, Array]:
    """The rows that have one `lag` steps before them, and those earlier rows."""
    earlier = np.searchsorted(ticks, ticks - lag)
    later = np.flatnonzero(ticks[earlier] == ticks - lag)
    return later, earlier[later]


def _basis_products(basis: Array, lag: int, rows: Rows, first: int) -> Array:
    columns, products = rows.matrix.combine(basis), []
    for own in (lag - 1, lag, lag + 1):
        later, earlier = predecessors(rows.block.ticks, own)
        products.append(cross(columns[:, later[later >= first]], columns[:, earlier[later >= first]]))
    return np.array(products)


class SecondStep(NamedTuple):
    """Scores become themselves less `slope` times those `lag` steps before, or `start` times them without such a row.

    `sensitivity` is as for `WindowDegrees`.
    """

    lag: int
    slope: Array
    start: Array
    sensitivity: Array

    def whitened(self, scores: Array, ticks: Array) -> Array:
        later, earlier = predecessors(ticks, self.lag)
        result = self.start @ scores
        result[:, later] = scores[:, later] - self.slope @ scores[:, earlier]
        return np.asarray(result)


def second_step(sample: Sample, hat: Estimate, found: SecondLag, axes: Array, slopes: Array) -> SecondStep:
    """For scores along `axes`, which the first step has whitened with these `slopes`."""
    lag, nobs = found.lag, hat.nobs
    products = sample.fold_in_time(partial(_basis_products, axes.T @ hat.basis, lag), lag + 1)
    products = (products + products.swapaxes(1, 2)) / 2 * nobs / (nobs - lag)
    corrected = (nobs * np.array(found.correlations) + np.trace(products, axis1=1, axis2=2)) / max(hat.df_resid - 2, 1)
    before, at, after = np.clip(corrected, -1, 1)[:, None, None] * products
    left = at * (1 + np.outer(slopes, slopes)) - slopes[:, None] * before - after * slopes
    spread = np.sqrt(1 - slopes**2)
    values, vectors = np.linalg.eigh((left + left.T) / 2 / np.outer(spread, spread))
    values = np.clip(values, -LARGEST_SLOPE, LARGEST_SLOPE)
    slope, start = (spread[:, None] * (vectors * own @ vectors.T) / spread for own in (values, np.sqrt(1 - values**2)))
    sensitivity = vectors * (np.abs(values) / (1 - values) / math.sqrt(nobs)) @ vectors.T
    return SecondStep(lag, slope, start, sensitivity)
