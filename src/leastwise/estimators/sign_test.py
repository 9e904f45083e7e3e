"""P-values and intervals for quantile regression, from the signs of the residuals (Gutenbrunner and others 1993).

The kernel sandwich needs the density of the errors where the influential rows lie, and a small sample has few.
A score test needs it only to choose a direction: the fit is moved so that one contrast changes and the other scores
stay about zero. Each row that the fit then crosses adds to the contrast's score, whose variance is known. A value is
rejected if that score rejects it, and so does a sandwich with the same density.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross, mixed
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.estimators.quantile_estimate import QuantileEstimate, normal_kernel
from leastwise.vcov.covariance import CovarianceEstimate, WaldTest, unit_rows
from leastwise.vcov.distributions import t_critical, t_p_value
from leastwise.vcov.leverage import squared_lengths
from leastwise.vcov.wald import degrees_of_freedom

# A row's bandwidth is this share of Powell's, widened by the standard error of its fitted value.
NARROWING = 0.3
# A distance of z standard errors falls in bin BINS·z/(z + _HALFWAY), on its side of the estimate.
BINS, _HALFWAY = 256, 4.0
_EDGES = np.linspace(0.0, 1.0, BINS + 1)
_NORMAL_DF = 1e12


def _local_density(estimate: QuantileEstimate, fitted_variance: Array, rows: Rows) -> Array:
    basis, weights = rows.matrix.combine(estimate.basis), 1.0 if rows.sqrt_weights is None else rows.sqrt_weights**2
    variances = np.einsum("ij,ij->j", mixed(fitted_variance, basis), basis) / weights
    bandwidths = np.sqrt((NARROWING * estimate.bandwidth) ** 2 + np.maximum(variances, 0.0))
    return cross(basis * np.sqrt(normal_kernel(rows.matrix.combine(estimate.residual) / np.sqrt(weights), bandwidths)))


def _crossings(estimate: QuantileEstimate, directions: Array, scales: Array, rows: Rows) -> Array:
    """For each direction, what the rows add to its score: by bin on each side, and last those on the fitted line.

    The fit passes through some rows. Each counts half, and only as far as this direction is what holds it there.
    """
    basis, residuals = rows.matrix.combine(estimate.basis), rows.matrix.combine(estimate.residual)
    sqrt_weights = 1.0 if rows.sqrt_weights is None else rows.sqrt_weights
    on_line = np.flatnonzero(np.abs(residuals) <= 10 * estimate.zero * sqrt_weights)
    leverage, sums = np.maximum(squared_lengths(basis[:, on_line]), 1e-300), []
    for loadings, scale in zip(mixed(directions, basis), scales, strict=True):
        sizes, reach = np.abs(loadings), np.abs(residuals)
        reach /= reach + _HALFWAY * scale * sizes + 1e-300
        bins = (reach * (BINS * (1 - 1e-12))).astype(np.intp)
        bins += BINS * (residuals * loadings > 0)
        bins[on_line] = 2 * BINS
        sizes *= sqrt_weights
        sizes[on_line] *= np.square(loadings[on_line]) / leverage / 2
        sums.append(np.bincount(bins, sizes, 2 * BINS + 1))
    return np.array(sums)


class ScoreCurve(NamedTuple):
    """The standardised score at the edges of the bins, for values below the estimate and above it."""

    scores: Array
    se: float
    df: float

    def p_value(self, distance: float) -> float:
        z = abs(distance) / self.se
        score = np.interp(z / (z + _HALFWAY), _EDGES, self.scores[int(distance < 0)])
        return float(t_p_value(min(z, score), self.df))

    def reach(self, level: float) -> tuple[float, float]:
        critical = t_critical(level, self.df)
        below, above = (self._end(side, critical) for side in self.scores)
        return below, -above

    def _end(self, scores: Array, critical: float) -> float:
        if (first := int(np.searchsorted(scores, critical))) >= BINS:
            return np.inf
        place = np.interp(critical, scores[first - 1 : first + 1], _EDGES[first - 1 : first + 1]) if first else 0.0
        return float(self.se * max(_HALFWAY * place / (1 - place), critical))


@dataclass(frozen=True, eq=False)
class SignTests:
    """An `Inversion`. A pickled one keeps the tests of the terms, and leaves other contrasts to the t test."""

    estimate: QuantileEstimate
    vcov: CovarianceEstimate
    _sample: Sample | None = field(repr=False)

    source = "by the sign test"
    description = "p-values and intervals by the sign test"

    def __post_init__(self) -> None:
        # The table must not depend on data that may change later.
        _ = self._of_terms

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sample": None}

    def without_data(self) -> "SignTests":
        return self

    @cached_property
    def _bread(self) -> Array:
        assert self._sample is not None
        estimate = self.estimate
        powell = np.linalg.solve(estimate.hat.bread_factor, estimate.bread_factor)
        visit = partial(_local_density, estimate, powell @ estimate.independent_meat @ powell.T)
        return np.asarray(np.linalg.pinv(self._sample.fold(visit), hermitian=True))

    def _curves(self, weights: Array) -> list[ScoreCurve]:
        """For combinations × terms."""
        assert self._sample is not None
        vcov, wanted = self.vcov, weights @ self.estimate.hat.bread_factor
        directions, df = wanted @ self._bread, np.full(len(weights), _NORMAL_DF)
        errors = np.sqrt(np.vecdot(directions @ self.estimate.independent_meat, directions))
        if vcov.kind.allows_dependence:
            variances = [np.vecdot(directions @ one.meat, directions) for one in vcov.each]
            errors = np.sqrt(np.max([*variances, 0.25 * errors**2], axis=0)) / vcov.fixed_b_scale
            df = degrees_of_freedom(vcov, weights)
        lengths = np.linalg.norm(directions, axis=1)
        scales = errors * lengths / np.vecdot(directions, wanted)
        sums = self._sample.fold(partial(_crossings, self.estimate, directions / lengths[:, None], scales))
        sides = np.pad(sums[:, :-1].reshape(-1, 2, BINS).cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
        scores = (sides + sums[:, -1, None, None]) * (lengths / errors)[:, None, None]
        return list(map(ScoreCurve, scores, errors, df))

    @cached_property
    def _of_terms(self) -> list[ScoreCurve]:
        return self._curves(np.eye(len(self.estimate.coef)))

    def tests(self, contrasts: Array, df: Array) -> list[ScoreCurve | None]:
        terms = self.estimate.bread_factor
        cosines = unit_rows(contrasts) @ unit_rows(terms).T
        nearest = np.abs(cosines).argmax(axis=1)
        multiples = np.vecdot(contrasts, terms[nearest]) / np.vecdot(terms[nearest], terms[nearest])
        rest = np.linalg.norm(contrasts - multiples[:, None] * terms[nearest], axis=1)
        own = rest <= 1e-12 * np.linalg.norm(contrasts, axis=1)
        found: list[ScoreCurve | None] = [None] * len(contrasts)
        for at in np.flatnonzero(own):
            scores, se, own_df = self._of_terms[nearest[at]]
            found[at] = ScoreCurve(scores if multiples[at] > 0 else scores[::-1], se * abs(multiples[at]), own_df)
        if self._sample is not None and not own.all():
            curves = self._curves(np.linalg.solve(terms.T, contrasts[~own].T).T)
            for at, curve in zip(np.flatnonzero(~own), curves, strict=True):
                found[at] = curve
        return found

    def joint_p(self, contrasts: Array, distances: Array, wald: WaldTest) -> float | None:
        test = self.tests(contrasts, np.array([wald.df]))[0] if len(contrasts) == 1 else None
        return test.p_value(distances[0]) if test else None
