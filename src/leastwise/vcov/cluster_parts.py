"""Clustered errors for estimates that are weighted sums of the outcomes, and not the coefficients of one regression.

The small-sample care is that of CR2, with one number in place of each cluster's matrix. For the difference between two
groups of clusters it gives Welch's variance, on about Bell and McCaffrey's (2002) degrees of freedom.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross
from leastwise.vcov.clustered import require_clusters
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.degrees import hotelling_degrees

# A cluster with more leverage than this is all but alone in its role, so its residuals hide its error.
ALONE = 0.9
# The other clusters stand in for such ones, if those hold less than this share of the variance.
MOST_HIDDEN = 0.5


class ClusterParts(NamedTuple):
    """Each is estimates × clusters. With v a row's weight in an estimate:

    `scores` sums v × residual. `loads` is half the sum of |v|, or the cluster's weight on one side of the comparison.
    `fitted` sums |v| × leverage, so that over the load it is the cluster's leverage.
    """

    scores: Array
    loads: Array
    fitted: Array


@dataclass(frozen=True, eq=False)
class ShareDegrees:
    """A `DegreesRule`. With s a cluster's share of each estimate's variance, `overlap` is Σ ss'/(1 - leverage)."""

    overlap: Array

    @classmethod
    def of(cls, shares: Array, leverage: Array) -> "ShareDegrees":
        """The diagonal bounds 1/df. So does taking all the residuals to be from one mean, which is closer where a few
        clusters are unequal."""
        overlap, odds = cross(shares / np.sqrt(1 - leverage)), shares * leverage / (1 - leverage)
        one_mean = np.vecdot(shares, shares) + odds.sum(axis=1) ** 2 - np.vecdot(odds, odds)
        scale = np.sqrt(np.minimum(one_mean / np.maximum(overlap.diagonal(), 1e-300), 1.0))
        return cls(overlap * scale * scale[:, None])

    def single(self, contrasts: Array) -> Array:
        squares = np.square(contrasts)
        return hotelling_degrees(1, 2 * np.vecdot(squares @ self.overlap, squares))

    def joint(self, contrasts: Array) -> float:
        projection = contrasts.T @ contrasts
        spread = np.square(projection) + np.outer(projection.diagonal(), projection.diagonal())
        return float(hotelling_degrees(len(contrasts), np.vdot(spread, self.overlap)))

    def noise(self, contrasts: Array) -> Array:
        return np.asarray(contrasts * self.overlap.diagonal() @ contrasts.T)

    def without_data(self) -> "ShareDegrees":
        return self


def from_parts(kind: Covariance, parts: ClusterParts, count: int) -> CovarianceEstimate:
    """For `count` clusters that have rows. A `kind` that needs no leverage gets the plain sum, times G/(G - 1)."""
    (key,) = kind.clusters
    require_clusters(key, count)
    variances = np.square(parts.loads)
    totals = variances.sum(axis=1, keepdims=True)
    leverage = parts.fitted / np.maximum(parts.loads, 1e-300)
    seen = leverage < ALONE
    visible = np.vecdot(variances, seen)[:, None] / totals
    withheld = visible[:, 0] < 1 - MOST_HIDDEN
    bread_factor, unidentified = np.diag(np.sqrt(totals[:, 0])), np.eye(len(totals))[withheld]
    if not kind.needs_leverage:
        meat = cross(parts.scores / np.sqrt(totals)) * count / (count - 1)
        return CovarianceEstimate(
            kind, kind.name, bread_factor, meat, count - 1, unidentified=unidentified, groups={key.name: count}
        )
    totals *= np.maximum(visible, 1e-300)
    gains = seen / np.sqrt(1 - np.minimum(leverage, ALONE))
    rule = ShareDegrees.of(variances / totals * seen, np.minimum(leverage, ALONE))
    return CovarianceEstimate(
        kind=kind,
        method="adjusted for leverage as in CR2, with Satterthwaite degrees of freedom",
        bread_factor=bread_factor,
        meat=cross(parts.scores * gains / np.sqrt(totals)),
        df=count - 1,
        term_df=rule.single(np.eye(len(totals))),
        degrees=rule,
        unidentified=unidentified,
        groups={key.name: count},
    )
