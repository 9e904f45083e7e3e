"""CR2 and CR3, from one small matrix per cluster, so that a cluster may have millions of rows.

With Q the orthonormal basis on a cluster's rows and A = Q'Q, the adjusted score Q'(I - QQ')^(-1/2) e equals
(I - A)^(-1/2) Q'e. Degrees of freedom follow Pustejovsky and Tipton (2018).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped, GroupedProducts, padded
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.products import cross, cross_each
from leastwise.engine.fixed_effects import Directions
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.hints import keyword
from leastwise.vcov.cluster_forms import SMALL, Cellwise, Factored, Form, Whole
from leastwise.vcov.clustered import Clustered, require_clusters, score_sums
from leastwise.vcov.covariance import Covariance, CovarianceEstimate, unit_rows
from leastwise.vcov.estimate import Estimate

MAX_CROSSING_GROUPS = 500
# Entries of the clusters' matrices held at once; more take further passes.
BATCH_CELLS = 12_000_000
FACTORED_WIDTH = 40
CELLWISE_GROUPS = 30


def crossing_groups(sample: Sample, key: GroupIndex) -> int:
    """The number of groups in absorbed effects that are not nested in the clusters."""
    if sample.fixed_effects is None:
        return 0
    nested = sample.fixed_effects.nested_in([key])
    return sum(sample.fixed_effects.groups(effect) for effect in sample.fixed_effects.solved if effect not in nested)


def crossing_directions(sample: Sample, key: GroupIndex, kind: str) -> Directions:
    """Effects nested in the clusters drop out of the adjustment; the others must enter it as columns."""
    if sample.fixed_effects is None:
        return Directions(())
    if (count := crossing_groups(sample, key)) > MAX_CROSSING_GROUPS:
        raise LeastwiseError(
            f"{kind} is out of reach: absorbed effects that are not nested in {key.name!r} have {count:,} "
            f"groups (the limit is {MAX_CROSSING_GROUPS}). Use " + keyword("vcov", "CR1") + "."
        )
    nested = sample.fixed_effects.nested_in([key])
    return sample.fixed_effects.directions(
        nested, [effect for effect in sample.fixed_effects.solved if effect not in nested]
    )


def _products(
    combinations: Array, directions: Directions, key: GroupIndex, numbering: Array, size: int, rows: Rows
) -> GroupedProducts | None:
    codes = numbering[key.codes(rows.block)]
    if codes.min() < 0:
        inside = np.flatnonzero(codes >= 0)
        rows, codes = rows.take(inside), codes[inside]
    return (
        GroupedProducts(codes, directions.below(rows.matrix.combine(combinations), rows), size) if len(codes) else None
    )


class _EveryRow(NamedTuple):
    clusters: list[Array]
    columns: list[Array]


def _gathered(combinations: Array, directions: Directions, key: GroupIndex, rows: Rows) -> _EveryRow:
    return _EveryRow([key.codes(rows.block)], [directions.below(rows.matrix.combine(combinations), rows)])


class _CellSums(NamedTuple):
    """Cross-products by cluster, and by cell the weights and the weighted sums."""

    by_cluster: GroupedProducts
    by_cell: Grouped


def _cell_sums(combinations: Array, key: GroupIndex, effect: GroupIndex, rows: Rows) -> _CellSums:
    clusters, sqrt_weights = (
        key.codes(rows.block),
        np.ones(rows.block.length) if rows.sqrt_weights is None else rows.sqrt_weights,
    )
    columns, cells = rows.matrix.combine(combinations), clusters * effect.size + effect.codes(rows.block)
    by_cell = Grouped(cells, np.vstack([sqrt_weights, columns]), key.size * effect.size, sqrt_weights)
    return _CellSums(GroupedProducts(clusters, columns, key.size), by_cell)


def _count_rows(key: GroupIndex, rows: Rows) -> Grouped:
    return Grouped(key.codes(rows.block), rows.matrix.dense[:0], key.size, counted=True)


class ClusterMatrices:
    """Each cluster's A (clusters × directions × directions) and sum of scores (clusters × directions).

    `groups` lists the clusters that have rows. `kind` names the method in a refusal.
    """

    def __init__(
        self, sample: Sample, estimate: Estimate, key: GroupIndex, kind: str, groups: Array | None = None
    ) -> None:
        self.sample, self.estimate, self.key = sample, estimate, key
        self.directions = crossing_directions(sample, key, kind)
        self.width = len(estimate.coef) + self.directions.size
        self._all: tuple[Array, Array] | None = None
        self.groups = self._groups_with_rows() if groups is None else groups

    def _groups_with_rows(self) -> Array:
        sample, key = self.sample, self.key
        if fixed_effects := sample.fixed_effects:
            return np.flatnonzero(fixed_effects.cells.group_weights[fixed_effects.keys.index(key)])
        if self.width >= FACTORED_WIDTH or key.size > self._step:
            return np.flatnonzero(sample.fold(partial(_count_rows, key), sample.block_rows(key.size)).sums[0])
        # One pass can hold every cluster's matrix, and shows which have rows.
        summary = self._read(np.arange(key.size))
        groups = summary.counts.nonzero()[0]
        self._all = _parts(summary.products[groups])
        return groups

    def decomposed(self) -> Iterable[tuple[Form, Array]]:
        """The clusters in batches, each in its smallest form. A single batch is decomposed only once."""
        if self._single is not None:
            return [self._single]
        return ((Whole.of(matrices), scores) for matrices, scores in self.batches())

    @cached_property
    def _single(self) -> tuple[Form, Array] | None:
        if (compact := self._cellwise() or self._factored()) is not None or len(self.groups) > self._step:
            return compact
        ((matrices, scores),) = self.batches()
        return Whole.of(matrices), scores

    @property
    def _step(self) -> int:
        return max(1, BATCH_CELLS // (self.width + 1) ** 2)

    def _cellwise(self) -> tuple[Whole, Array] | None:
        """For one crossing effect with many groups, beside at most the clusters' own effect."""
        tables, terms = dict(self.directions.tables), len(self.estimate.coef)
        offsets = tables.pop(self.key, None)
        if len(tables) != 1 or self.directions.size < max(CELLWISE_GROUPS, 5 * terms):
            return None
        ((effect, table),) = tables.items()
        if (cells := self.key.size * effect.size) * (terms + 2) > BATCH_CELLS:
            return None
        combinations = np.vstack([self.estimate.residual, self.estimate.basis])
        visit = partial(_cell_sums, combinations, self.key, effect)
        found = self.sample.fold(visit, self.sample.block_rows(cells))
        products, scores = _parts(found.by_cluster.products[self.groups])
        sums = found.by_cell.sums.reshape(-1, self.key.size, effect.size)[:, self.groups]
        offsets = np.zeros((len(self.groups), table.shape[1])) if offsets is None else offsets[self.groups]
        matrices = Cellwise(products, sums[2:].transpose(1, 2, 0).copy(), sums[0], table, offsets)
        if np.count_nonzero((norms := matrices.norms()) > SMALL) > self._step / 4:
            return None
        return Whole(matrices, norms), np.hstack([scores, matrices.along_effect(sums[1][:, None])[:, :, 0]])

    def _factored(self) -> tuple[Factored, Array] | None:
        """For many terms and small clusters, as with an indicator for each cluster."""
        width = self.width
        if (
            width < FACTORED_WIDTH
            or self.estimate.nobs > width * len(self.groups)
            or self.estimate.nobs * width > 2 * BATCH_CELLS
        ):
            return None
        combinations = np.vstack([self.estimate.residual, self.estimate.basis])
        found = self.sample.fold(partial(_gathered, combinations, self.directions, self.key))
        codes, columns = np.hstack(found.clusters), np.hstack(found.columns)
        counts = np.bincount(codes)[self.groups]
        if counts.max() > width or counts.max() * len(counts) * width > 4 * BATCH_CELLS:
            return None
        batch = padded(columns, np.cumsum(counts) - counts, counts, np.argsort(codes))
        return Factored(batch[:, 1:].swapaxes(1, 2)), np.einsum("gkr,gr->gk", batch[:, 1:], batch[:, 0])

    def batches(self) -> Iterator[tuple[Array, Array]]:
        step = self._step
        if self._all is None and len(self.groups) <= step:
            self._all = _parts(self._read(self.groups).products)
        if self._all is not None:
            yield self._all
            return
        for start in range(0, len(self.groups), step):
            yield _parts(self._read(self.groups[start : start + step]).products)

    def _read(self, groups: Array) -> GroupedProducts:
        numbering = np.full(self.key.size, -1)
        numbering[groups] = np.arange(len(groups))
        combinations = np.vstack([self.estimate.residual, self.estimate.basis])
        function = partial(_products, combinations, self.directions, self.key, numbering, len(groups))
        block_rows = self.sample.fixed_block_rows or min(
            self.sample.block_rows(64 * len(groups)), 4_000_000 // (self.width + 1)
        )
        return self.sample.fold(function, block_rows)


def _parts(products: Array) -> tuple[Array, Array]:
    """A and the sum of scores, from the cross-products of the residual and the basis."""
    return products[:, 1:, 1:], products[:, 0, 1:]


def _degrees(clusters: ClusterMatrices, contrasts: Array) -> Array:
    """Satterthwaite's degrees of freedom for one restriction, and Hotelling's (HTZ) for several."""
    tests, restrictions, width = contrasts.shape
    step = max(1, BATCH_CELLS // (len(clusters.groups) * clusters.width * restrictions))
    if tests > step:
        return np.concatenate([_degrees(clusters, contrasts[start : start + step]) for start in range(0, tests, step)])
    columns = np.zeros((clusters.width, tests * restrictions))
    columns[:width] = contrasts.reshape(-1, width).T
    owns, projections = [], []
    for matrices, _ in clusters.decomposed():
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
    return np.asarray(np.maximum(restrictions * (restrictions + 1) / np.maximum(totals, 1e-300), 1.0))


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


@dataclass(frozen=True, kw_only=True)
class ClusterLeverageAdjusted(Covariance):
    """CR2 with Satterthwaite degrees of freedom or, with `jackknife`, CR3 on G - 1.

    Beyond `most_clusters`, if that is set, it gives CR1.
    """

    jackknife: bool = False
    most_clusters: int | None = None

    needs_leverage = True
    fewest_cluster_ways = most_cluster_ways = 1

    @property
    def name(self) -> str:
        return "CR3" if self.jackknife else "CR2"

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        (key,), present = self.clusters, None
        if self.most_clusters is not None and key.size > self.most_clusters:
            (sums,) = score_sums(sample, estimate, self.clusters)
            if len(present := sums.present) > self.most_clusters:
                plain = Clustered(clusters=self.clusters, withholds_unidentified=self.withholds_unidentified)
                return plain.from_sums(sample, estimate, [sums])
        return self._adjusted(ClusterMatrices(sample, estimate, key, self.name, present), per_term)

    def _adjusted(self, clusters: ClusterMatrices, per_term: bool) -> CovarianceEstimate:
        estimate, key, width = clusters.estimate, clusters.key, len(clusters.estimate.coef)
        groups = clusters.groups
        meat, unidentified = np.zeros((width, width)), []
        for matrices, scores in clusters.decomposed():
            adjusted = matrices.adjusted(scores[:, :, None], 1.0 if self.jackknife else 0.5)
            meat += adjusted[:, :width, 0].T @ adjusted[:, :width, 0]
            unidentified.append(matrices.singular[:, :width])
        require_clusters(key, len(groups))
        counts, satterthwaite = {key.name: len(groups)}, not self.jackknife
        vcov = CovarianceEstimate(
            kind=self,
            method="CR2 with Satterthwaite degrees of freedom" if satterthwaite else "CR3",
            bread_factor=estimate.bread_factor,
            meat=meat,
            df=len(groups) - 1,
            degrees=partial(_degrees, clusters) if satterthwaite else None,
            unidentified=np.vstack(unidentified) if self.withholds_unidentified else None,
            groups=counts,
        )
        if not (satterthwaite and per_term):
            return vcov
        # Terms with no standard error can be hundreds, and need no degrees of freedom.
        term_df, wanted = np.ones(width), ~vcov.is_unidentified(estimate.bread_factor)
        if wanted.any():
            term_df[wanted] = _degrees(clusters, unit_rows(estimate.bread_factor[wanted])[:, None])
        return replace(vcov, term_df=term_df)
