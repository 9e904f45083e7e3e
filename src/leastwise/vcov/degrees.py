"""Rules that give each test its own degrees of freedom.

A rule matches the first two moments of the estimated variance under independent errors of one variance (Satterthwaite
1946; Bell and McCaffrey 2002). Contrasts are rows of length 1 in θ.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leastwise.blocks.arrays import Array


class DegreesRule(Protocol):
    def single(self, contrasts: Array) -> Array:
        """For each contrast on its own."""

    def joint(self, contrasts: Array) -> float:
        """Hotelling's, for orthonormal contrasts at once (Pustejovsky and Tipton 2018)."""

    def noise(self, contrasts: Array) -> Array:
        """A matrix M such that a unit combination v of orthonormal contrasts has 1/(v'Mv) degrees or more."""

    def without_data(self) -> "DegreesRule | None":
        """The same rule in a form that needs no rows, if that is small."""


def hotelling_degrees(restrictions: int, total_variance: Array | float) -> Array:
    """Of the Wishart distribution whose entries have this total variance, and whose mean is the identity."""
    return np.asarray(np.maximum(restrictions * (restrictions + 1) / np.maximum(total_variance, 1e-300), 1.0))


@dataclass(frozen=True, eq=False)
class BoundedDegrees:
    """Lower bounds from a rule's `noise` for all of θ. They need no data. The `terms` keep their own `term_df`."""

    matrix: Array
    terms: Array
    term_df: Array

    def single(self, contrasts: Array) -> Array:
        bound = hotelling_degrees(1, 2 * np.vecdot(contrasts @ self.matrix, contrasts))
        cosines = contrasts @ self.terms.T / np.linalg.norm(self.terms, axis=1)
        own = np.where(np.abs(cosines) > 1 - 1e-12, self.term_df, 0.0).max(axis=1)
        return np.asarray(np.where(own > 0, own, bound))

    def joint(self, contrasts: Array) -> float:
        count = len(contrasts)
        return float(hotelling_degrees(count, (count + 1) * np.trace(self.noise(contrasts))))

    def noise(self, contrasts: Array) -> Array:
        return np.asarray(contrasts @ self.matrix @ contrasts.T)

    def without_data(self) -> "BoundedDegrees":
        return self


@dataclass(frozen=True, eq=False)
class FewestDegrees:
    """The fewer of two rules' degrees of freedom, for two ways of clustering."""

    first: DegreesRule
    second: DegreesRule

    def single(self, contrasts: Array) -> Array:
        return np.asarray(np.minimum(self.first.single(contrasts), self.second.single(contrasts)))

    def joint(self, contrasts: Array) -> float:
        return min(self.first.joint(contrasts), self.second.joint(contrasts))

    def noise(self, contrasts: Array) -> Array:
        """The first, plus whatever the second exceeds it by."""
        first = self.first.noise(contrasts)
        excess, axes = np.linalg.eigh(self.second.noise(contrasts) - first)
        return np.asarray(first + axes * np.maximum(excess, 0.0) @ axes.T)

    def without_data(self) -> "FewestDegrees | None":
        first, second = self.first.without_data(), self.second.without_data()
        return FewestDegrees(first, second) if first and second else None
