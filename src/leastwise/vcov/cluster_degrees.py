"""Degrees of freedom for CR2 (Pustejovsky and Tipton 2018).

For contrasts C and a cluster's A, let P = C'AC and O = C'A(I - A)⁻¹C. The entries of the estimated variance vary, in
total, by a sum over all pairs of clusters. Σ tr(OP) + tr(O)tr(P), over single clusters, is an upper bound on it.
The bound is exact for equal clusters, and serves where the pairs would be slow.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.blocks.accumulators import merge
from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross, cross_each
from leastwise.vcov.cluster_forms import Slight, Spectral
from leastwise.vcov.cluster_matrices import BATCH_CELLS, ClusterMatrices
from leastwise.vcov.degrees import hotelling_degrees
from leastwise.vcov.light_clusters import LightClusters
from leastwise.vcov.tabulated_degrees import PairSums, TabulatedDegrees, can_tabulate

# The most clusters × directions² for which a test sums over pairs.
PAIR_WORK = 5e7
# Below this many degrees of freedom, the slack in the bound shows in an interval.
LOOSE_BELOW = 20


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """The `DegreesRule` of CR2, for `clusters` that each have a matrix and any `light` ones that have none."""

    clusters: ClusterMatrices
    light: LightClusters | None = None

    def _pairs_are_quick(self, restrictions: int) -> bool:
        cells = len(self.clusters.groups) * self.clusters.width
        return 0 < cells * self.clusters.width <= PAIR_WORK and cells * restrictions <= BATCH_CELLS

    @property
    def _complete(self) -> bool:
        """Whether the matrices hold all of the hat matrix, so that the sum over pairs is exact."""
        return self.light is None and not self.clusters.projected

    def _parts(self, contrasts: Array) -> Iterator[tuple[Spectral | Slight, Array]]:
        columns = np.pad(contrasts, ((0, 0), (0, self.clusters.directions.size))).T
        for batch in self.clusters.decomposed():
            yield from ((part, columns) for part in batch.form.parts() if len(part.gains))

    def single(self, contrasts: Array, shares: Array | None = None) -> Array:
        """`shares` has c'Ac by contrast and cluster, if that is at hand."""
        if self._complete and self._pairs_are_quick(1):
            return _degrees(self.clusters, contrasts[:, None])
        total, step = np.zeros(len(contrasts)), self.clusters.width
        for part, columns in self._parts(contrasts):
            for at in range(0, len(total), step):
                total[at : at + step] += _single_totals(part, columns[:, at : at + step])
        if self._pairs_are_quick(1) and (few := total > 2 / LOOSE_BELOW).any():
            # The sum over the pairs that are known errs wide too, with an allowance for those with a light cluster.
            allowance = 2 * self.light.largest_gain if self.light else 0.0
            total[few] = np.minimum(total[few], 2 / _degrees(self.clusters, contrasts[few, None]) + allowance)
        return hotelling_degrees(1, total + (self.light.single_totals(contrasts, shares) if self.light else 0.0))

    def joint(self, contrasts: Array) -> float:
        if self._complete and self._pairs_are_quick(len(contrasts)):
            return float(_degrees(self.clusters, contrasts[None])[0])
        total = sum(_joint_total(*pair) for pair in self._parts(contrasts))
        return float(
            hotelling_degrees(len(contrasts), total + (self.light.joint_total(contrasts) if self.light else 0))
        )

    def noise(self, contrasts: Array) -> Array:
        noise = np.eye(len(contrasts)) * (self.light.largest_gain if self.light else 0.0)
        return np.asarray(noise + sum(_noise(*pair) for pair in self._parts(contrasts)))

    def without_data(self) -> TabulatedDegrees | None:
        clusters, sums = self.clusters, None
        if not (self._complete and can_tabulate(len(clusters.groups), clusters.terms, clusters.width)):
            return None
        columns = np.eye(clusters.width, clusters.terms)
        for _, matrices, _ in clusters.decomposed():
            adjusted = matrices.adjusted(np.broadcast_to(columns, (len(matrices), *columns.shape)), 0.5)
            projected = (matrices @ adjusted).swapaxes(1, 2)
            sums = merge(sums, PairSums.of(projected @ adjusted, projected))
        return sums and TabulatedDegrees.of(sums, self.noise(np.eye(clusters.terms)))


def _times(part: Slight, columns: Array) -> Array:
    return np.asarray(part.matrices @ np.broadcast_to(columns, (len(part.gains), *columns.shape)))


def _loadings(part: Spectral, columns: Array) -> Array:
    """Clusters × axes × contrasts, in one product."""
    return np.asarray((part.axes.reshape(-1, len(columns)) @ columns).reshape(*part.gains.shape, -1))


def _single_totals(part: Spectral | Slight, columns: Array) -> Array:
    if isinstance(part, Slight):
        return np.asarray(2 * part.gains @ np.square(np.einsum("gkt,kt->gt", _times(part, columns), columns)))
    squares = np.square(_loadings(part, columns))
    return np.asarray(2 * (squares.sum(axis=1) * (part.gains[:, None] @ squares)[:, 0]).sum(axis=0))


def _joint_total(part: Spectral | Slight, columns: Array) -> float:
    if isinstance(part, Slight):
        own = columns.T @ _times(part, columns)
        return float(part.gains @ (np.square(own).sum(axis=(1, 2)) + np.square(np.trace(own, axis1=1, axis2=2))))
    products = cross_each(_loadings(part, columns))
    lengths = np.diagonal(products, axis1=1, axis2=2)
    return float(
        np.vdot(part.gains, np.square(products).sum(axis=2)) + lengths.sum(axis=1) @ np.vecdot(part.gains, lengths)
    )


def _noise(part: Spectral | Slight, columns: Array) -> Array:
    """Σ P times a bound on the largest eigenvalue of O."""
    if isinstance(part, Slight):
        own = columns.T @ _times(part, columns)
        return np.asarray(np.tensordot(part.gains * np.sqrt(np.square(own).sum(axis=(1, 2))), own, 1))
    loadings = _loadings(part, columns)
    traces = np.vecdot(part.gains, np.square(loadings).sum(axis=2))
    largest = np.minimum(traces, np.maximum(part.gains.max(axis=1) - 1, 0.0))
    return cross((loadings * np.sqrt(largest)[:, None, None]).reshape(-1, loadings.shape[2]).T)


def _degrees(clusters: ClusterMatrices, contrasts: Array) -> Array:
    """Satterthwaite's degrees of freedom for one restriction, and Hotelling's (HTZ) for several."""
    tests, restrictions, width = contrasts.shape
    step = max(1, BATCH_CELLS // (len(clusters.groups) * clusters.width * restrictions))
    if tests > step:
        return np.concatenate([_degrees(clusters, contrasts[start : start + step]) for start in range(0, tests, step)])
    columns = np.zeros((clusters.width, tests * restrictions))
    columns[:width] = contrasts.reshape(-1, width).T
    owns, projections = [], []
    for _, matrices, _ in clusters.decomposed():
        adjusted = matrices.adjusted(np.broadcast_to(columns, (len(matrices), *columns.shape)), 0.5)
        shape = (len(matrices), -1, tests, restrictions)
        left, right = (part.reshape(shape).transpose(2, 0, 3, 1) for part in (adjusted, matrices @ adjusted))
        owns.append(left @ right.swapaxes(2, 3) if restrictions > 1 else np.vecdot(left, right)[..., None])
        projections.append(right)
    own, projected = np.concatenate(owns, axis=1), np.concatenate(projections, axis=1)
    if restrictions == 1:
        totals = _scalar_variances(own[:, :, 0, 0], projected[:, :, 0])
    else:
        totals = np.array([_wishart_variance(*pair) for pair in zip(own, projected, strict=True)])
    return hotelling_degrees(restrictions, totals)


def _scalar_variances(own: Array, projected: Array) -> Array:
    """`_wishart_variance` for many tests of one restriction. `own` is tests × clusters; `projected` adds directions."""
    projected, (count, width) = np.ascontiguousarray(projected), projected.shape[1:]
    diagonal, step = np.vecdot(projected, projected), 1 + BATCH_CELLS // min(count, width) ** 2
    pairs = [
        np.square(cross_each(part if count < width else part.swapaxes(1, 2))).sum(axis=(1, 2))
        for part in (projected[start : start + step] for start in range(0, len(projected), step))
    ]
    return np.asarray(2 * (np.concatenate(pairs) + np.vecdot(own, own - 2 * diagonal)))


def _transposed_products(projected: Array) -> float:
    """Σ over pairs of restrictions s, t of tr(M²), where M = projected[:, s].T @ projected[:, t]."""
    count, restrictions, width = projected.shape
    total = 0.0
    for first in range(restrictions):
        blocks = (projected[:, first:].reshape(count, -1).T @ projected[:, first]).reshape(-1, width, width)
        total += 2 * np.einsum("tij,tji->", blocks, blocks) - np.vdot(blocks[0], blocks[0])
    return float(total)


def _wishart_variance(own: Array, projected: Array) -> float:
    """Σ over cluster pairs of tr(P²) + tr(P)², where P[g, h] = δ·own[g] - projected[g] @ projected[h].T."""
    count, _, width = projected.shape

    def size(blocks: Array) -> float:
        return float(np.square(blocks).sum() + np.square(np.trace(blocks, axis1=1, axis2=2)).sum())

    projected = np.ascontiguousarray(projected)
    flat = projected.reshape(count, -1)
    traces = np.square(cross(flat if count < flat.shape[1] else flat.T)).sum()
    # Σ tr(P²) is the same sum of products with clusters and directions in each other's place; the fewer are paired.
    pairs = float(traces) + _transposed_products(
        projected if width < count else np.ascontiguousarray(projected.transpose())
    )
    diagonal = projected @ projected.swapaxes(1, 2)
    return pairs - size(diagonal) + size(own - diagonal)
