"""Degrees of freedom for every contrast at once, from the covariance of the estimated covariance's own entries.

For rows or clusters g and h, let P[g, h] = δ·own[g] - projected[g] @ projected[h].T. Under independent errors of one
variance, entries (s, t) and (u, v) have the covariance Σ P[s, u]P[t, v] + P[s, v]P[t, u] (Pustejovsky and Tipton 2018).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross
from leastwise.vcov.degrees import hotelling_degrees

# The table grows with the fourth power of the terms.
MOST_TERMS, MOST_WORK = 20, 2e8


def can_tabulate(count: int, terms: int, directions: int) -> bool:
    """For `count` rows or clusters."""
    return 0 < terms <= MOST_TERMS and max(count, terms**2) * (terms * directions) ** 2 <= MOST_WORK


class PairSums(NamedTuple):
    """Over rows or clusters: what each adds with itself, and the products from which all pairs follow."""

    alone: Array
    products: Array

    @classmethod
    def of(cls, own: Array, projected: Array, copies: Array | None = None) -> "PairSums":
        """`own` is count × terms × terms, and `projected` count × terms × directions."""
        scale, diagonal = 1.0 if copies is None else np.sqrt(copies), projected @ projected.swapaxes(1, 2)
        left, taken, every = (
            cross(one.reshape(len(own), -1).T * scale) for one in (own - diagonal, diagonal, projected)
        )
        return cls(left - taken, every)


@dataclass(frozen=True, eq=False)
class TabulatedDegrees:
    """A `DegreesRule`. `table` is over the entries on and above the diagonal. No test has more than `most` degrees."""

    table: Array
    noise_matrix: Array
    most: float

    @classmethod
    def of(cls, sums: PairSums, noise: Array, most: float = np.inf) -> "TabulatedDegrees":
        terms = len(noise)
        products = sums.products.reshape(terms, -1, terms, len(sums.products) // terms).swapaxes(1, 2)
        by_pair = cross(products.reshape(terms**2, -1)).reshape((terms,) * 4)
        by_pair += sums.alone.reshape((terms,) * 4).swapaxes(1, 2)
        first, second = np.triu_indices(terms)
        return cls((by_pair + by_pair.swapaxes(2, 3))[first, second][:, first, second], noise, most)

    def _variances(self, left: Array, right: Array) -> Array:
        """Of the estimated covariance of each pair of contrasts."""
        first, second = np.triu_indices(left.shape[1])
        weights = (left[:, first] * right[:, second] + left[:, second] * right[:, first]) / (1 + (first == second))
        return np.asarray(np.vecdot(weights @ self.table, weights))

    def single(self, contrasts: Array) -> Array:
        return np.asarray(np.minimum(hotelling_degrees(1, self._variances(contrasts, contrasts)), self.most))

    def joint(self, contrasts: Array) -> float:
        count = len(contrasts)
        total = self._variances(contrasts.repeat(count, axis=0), np.tile(contrasts, (count, 1))).sum()
        return min(float(hotelling_degrees(count, total)), self.most)

    def noise(self, contrasts: Array) -> Array:
        return np.asarray(contrasts @ self.noise_matrix @ contrasts.T)

    def without_data(self) -> "TabulatedDegrees":
        return self
