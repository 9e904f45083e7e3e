"""CR2 for clusters of little leverage, from sums alone.

A cluster's leverage L = tr(A) bounds every eigenvalue of A. Dividing its scores by √(1 - L) therefore corrects at least
as much as CR2 does, and by at most 1% more.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.blocks.products import cross, mixed
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.leverage import squared_lengths

LIGHT = 0.02
# If every light cluster has less leverage than this, that alone shows their degrees of freedom to be ample.
SLIGHT = 0.005


class ClusterSums(NamedTuple):
    """By cluster, along the last axis: its leverage, its scores, and c'Ac for each of some contrasts."""

    leverage: Array
    scores: Array
    shares: Array


def _block_sums(estimate: Estimate, contrasts: Array, key: GroupIndex, rows: Rows) -> Grouped:
    basis, (matrix, scale) = rows.matrix.combine(estimate.hat.basis), estimate.scores(rows)
    values = np.empty((1 + len(basis) + len(contrasts), rows.block.length))
    values[0] = squared_lengths(basis)
    np.multiply(matrix.combine(estimate.basis) if estimate.start else basis, scale, out=values[1 : 1 + len(basis)])
    np.square(mixed(contrasts, basis), out=values[1 + len(basis) :])
    return Grouped(key.codes(rows.block), values, key.size)


def _fold(sample: Sample, key: GroupIndex, width: int, visit: "partial[Grouped]") -> Array:
    require_memory(32.0 * key.size * width, f"Summing by {key.name}", "Use fewer terms.")
    return sample.fold(visit, sample.changed(dense=True).block_rows(key.reach(sample.source))).sums


def cluster_sums(sample: Sample, estimate: Estimate, key: GroupIndex, contrasts: Array) -> ClusterSums:
    terms = len(estimate.coef)
    sums = _fold(sample, key, 2 * terms, partial(_block_sums, estimate, contrasts, key))
    return ClusterSums(sums[0], sums[1 : 1 + terms], sums[1 + terms :])


def _shares(working: Array, together: bool, key: GroupIndex, rows: Rows) -> Grouped:
    loadings = rows.matrix.combine(working)
    return Grouped(key.codes(rows.block), squared_lengths(loadings)[None] if together else loadings**2, key.size)


@dataclass(frozen=True, eq=False)
class LightClusters:
    """`gains` has 1/(1 - L) for each light cluster of `key`, and zero for the others."""

    sample: Sample
    basis: Array
    key: GroupIndex
    gains: Array

    @property
    def largest_gain(self) -> float:
        """A bound on the eigenvalues of A(I - A)⁻¹."""
        return float(self.gains.max() - 1)

    def meat(self, scores: Array) -> Array:
        return cross(scores * np.sqrt(self.gains))

    def _totals(self, shares: Array) -> Array:
        """Their part of the variance of each estimated variance, given c'Ac as contrasts × clusters."""
        return np.asarray(2 * np.square(shares) @ self.gains)

    def _read(self, contrasts: Array, *, together: bool) -> Array:
        visit = partial(_shares, contrasts @ self.basis, together, self.key)
        return self._totals(_fold(self.sample, self.key, len(contrasts), visit))

    def single_totals(self, contrasts: Array, shares: Array | None = None) -> Array:
        """`shares` spare a pass, if there is a row of them for each contrast."""
        if self.largest_gain <= SLIGHT:
            return np.full(len(contrasts), 2 * self.largest_gain)
        if shares is not None and len(shares):
            return self._totals(shares)
        step = max(len(self.basis), 32)
        parts = (contrasts[at : at + step] for at in range(0, len(contrasts), step))
        return np.concatenate([self._read(part, together=False) for part in parts])

    def joint_total(self, contrasts: Array) -> float:
        """With tr(P)² as a bound on tr(P²)."""
        return float(self._read(contrasts, together=True)[0])
