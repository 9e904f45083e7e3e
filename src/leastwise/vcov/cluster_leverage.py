"""CR2 and CR3, from one small matrix per cluster, so that a cluster may have millions of rows.

With Q the orthonormal basis on a cluster's rows and A = Q'Q, the adjusted score Q'(I - QQ')^(-1/2) e equals
(I - A)^(-1/2) Q'e. Degrees of freedom follow Pustejovsky and Tipton (2018).
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped, GroupedProducts, padded
from leastwise.blocks.levels import Key
from leastwise.blocks.products import cross, cross_each
from leastwise.engine.absorption import Directions
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.vcov.cluster_forms import SMALL, Cellwise, Factored, Form, Whole
from leastwise.vcov.clustered import cluster_label, require_clusters
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.records import Covariance, Plan, unit_rows

MAX_CROSSING_GROUPS = 500
# Entries of the clusters' matrices held at once; more take further passes.
BATCH_CELLS = 12_000_000
FACTORED_WIDTH = 40
CELLWISE_GROUPS = 30


def crossing_groups(sample: Sample, key: Key) -> int:
    """The number of groups in absorbed effects that are not nested in the clusters."""
    if sample.absorption is None:
        return 0
    nested = sample.absorption.nested_in([key])
    return sum(sample.absorption.groups(effect) for effect in sample.absorption.solved if effect not in nested)


def crossing_directions(sample: Sample, key: Key, kind: str) -> Directions:
    """Effects nested in the clusters drop out of the adjustment; the others must enter it as columns."""
    if sample.absorption is None:
        return Directions(())
    if (count := crossing_groups(sample, key)) > MAX_CROSSING_GROUPS:
        raise LeastwiseError(
            f"{kind} is out of reach: absorbed effects that are not nested in {key.name!r} have {count:,} groups "
            f"(the limit is {MAX_CROSSING_GROUPS}). Use vcov='CR1'."
        )
    nested = sample.absorption.nested_in([key])
    return sample.absorption.directions(nested, [effect for effect in sample.absorption.solved if effect not in nested])


def _products(
    combinations: Array, directions: Directions, key: Key, numbering: Array, size: int, rows: Rows
) -> GroupedProducts | None:
    codes = numbering[key.codes(rows.block)]
    if codes.min() < 0:
        inside = np.flatnonzero(codes >= 0)
        rows, codes = rows.take(inside), codes[inside]
    return (
        GroupedProducts(codes, directions.below(rows.matrix.combine(combinations), rows), size) if len(codes) else None
    )


def _gathered(combinations: Array, directions: Directions, key: Key, rows: Rows) -> tuple[list[Array], list[Array]]:
    return [key.codes(rows.block)], [directions.below(rows.matrix.combine(combinations), rows)]


def _cell_sums(combinations: Array, key: Key, effect: Key, rows: Rows) -> tuple[GroupedProducts, Grouped]:
    """Cross-products by cluster, and by cell the weights and the weighted sums."""
    clusters, root = key.codes(rows.block), np.ones(rows.block.length) if rows.root is None else rows.root
    columns, cells = rows.matrix.combine(combinations), clusters * effect.size + effect.codes(rows.block)
    by_cell = Grouped(cells, np.vstack([root, columns]), key.size * effect.size, root)
    return GroupedProducts(clusters, columns, key.size), by_cell


def _count_rows(key: Key, rows: Rows) -> Grouped:
    return Grouped(key.codes(rows.block), rows.matrix.dense[:0], key.size, counted=True)


class ClusterMatrices:
    """Each cluster's A (clusters × directions × directions) and sum of scores (clusters × directions).

    `groups` lists the clusters that have rows. `kind` names the method in a refusal.
    """

    def __init__(self, sample: Sample, estimate: Estimate, key: Key, kind: str, groups: Array | None = None) -> None:
        self.sample, self.estimate, self.key = sample, estimate, key
        self.directions = crossing_directions(sample, key, kind)
        self.width = len(estimate.coef) + self.directions.size
        self._all: tuple[Array, Array] | None = None
        self.groups = self._groups_with_rows() if groups is None else groups

    def _groups_with_rows(self) -> Array:
        sample, key = self.sample, self.key
        if absorption := sample.absorption:
            return np.flatnonzero(absorption.cells.group_weights[absorption.keys.index(key)])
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
        by_cluster, by_cell = self.sample.fold(visit, self.sample.block_rows(cells))
        products, scores = _parts(by_cluster.products[self.groups])
        sums = by_cell.sums.reshape(-1, self.key.size, effect.size)[:, self.groups]
        offsets = np.zeros((len(self.groups), table.shape[1])) if offsets is None else offsets[self.groups]
        matrices = Cellwise(products, sums[2:].transpose(1, 2, 0).copy(), sums[0], table, offsets)
        if np.count_nonzero((norms := matrices.norms()) > SMALL) > self._step / 4:
            return None
        return Whole(matrices, norms), np.hstack([scores, matrices.spread(sums[1][:, None])[:, :, 0]])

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
        codes, columns = map(np.hstack, self.sample.fold(partial(_gathered, combinations, self.directions, self.key)))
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
        summary: GroupedProducts = self.sample.fold(function, block_rows)
        return summary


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
    owns, spreads = [], []
    for matrices, _ in clusters.decomposed():
        adjusted = matrices.adjusted(np.broadcast_to(columns, (len(matrices), *columns.shape)), 0.5)
        shape = (len(matrices), -1, tests, restrictions)
        left, right = (part.reshape(shape).transpose(2, 0, 3, 1) for part in (adjusted, matrices @ adjusted))
        owns.append(left @ right.swapaxes(2, 3) if restrictions > 1 else np.vecdot(left, right)[..., None])
        spreads.append(right)
    own, spread = np.concatenate(owns, axis=1), np.concatenate(spreads, axis=1)
    if restrictions == 1:
        totals = _scalar_variances(own[:, :, 0, 0], spread[:, :, 0])
    else:
        totals = np.array([_wishart_variance(*pair) for pair in zip(own, spread, strict=True)])
    return np.asarray(np.maximum(restrictions * (restrictions + 1) / np.maximum(totals, 1e-300), 1.0))


def _scalar_variances(own: Array, spread: Array) -> Array:
    """`_wishart_variance` for many tests of one restriction: `own` is tests × clusters, and `spread` has directions."""
    spread, (count, width) = np.ascontiguousarray(spread), spread.shape[1:]
    diagonal, step = np.vecdot(spread, spread), 1 + BATCH_CELLS // min(count, width) ** 2
    pairs = [
        np.square(cross_each(part if count < width else part.swapaxes(1, 2))).sum(axis=(1, 2))
        for part in (spread[start : start + step] for start in range(0, len(spread), step))
    ]
    return np.asarray(2 * (np.concatenate(pairs) + np.vecdot(own, own - 2 * diagonal)))


def _transposed_products(spread: Array) -> float:
    """Σ over pairs of restrictions s, t of tr(M²), where M = spread[:, s].T @ spread[:, t]."""
    count, restrictions, width = spread.shape
    total = 0.0
    for first in range(restrictions):
        blocks = (spread[:, first:].reshape(count, -1).T @ spread[:, first]).reshape(-1, width, width)
        total += 2 * np.einsum("tij,tji->", blocks, blocks) - np.vdot(blocks[0], blocks[0])
    return float(total)


def _wishart_variance(own: Array, spread: Array) -> float:
    """Σ over cluster pairs of tr(P²) + tr(P)², where P[g, h] = δ·own[g] - spread[g] @ spread[h].T."""
    count, _, width = spread.shape

    def size(blocks: Array) -> float:
        return float(np.square(blocks).sum() + np.square(np.trace(blocks, axis1=1, axis2=2)).sum())

    spread = np.ascontiguousarray(spread)
    flat = spread.reshape(count, -1)
    traces = np.square(cross(flat if count < flat.shape[1] else flat.T)).sum()
    # Σ tr(P²) is the same sum of products with clusters and directions in each other's place; the fewer are paired.
    pairs = float(traces) + _transposed_products(spread if width < count else np.ascontiguousarray(spread.transpose()))
    diagonal = spread @ spread.swapaxes(1, 2)
    return pairs - size(diagonal) + size(own - diagonal)


def leverage_adjusted(
    sample: Sample, estimate: Estimate, plan: Plan, per_term: bool, groups: Array | None = None
) -> Covariance:
    """`groups` lists the clusters that have rows, if that is known."""
    (key,), width = plan.clusters, len(estimate.coef)
    clusters = ClusterMatrices(sample, estimate, key, plan.kind, groups)
    groups = clusters.groups
    meat, blind = np.zeros((width, width)), []
    for matrices, scores in clusters.decomposed():
        adjusted = matrices.adjusted(scores[:, :, None], 0.5 if plan.kind == "CR2" else 1.0)
        meat += adjusted[:, :width, 0].T @ adjusted[:, :width, 0]
        blind.append(matrices.singular[:, :width])
    require_clusters(key, len(groups))
    counts, satterthwaite = {key.name: len(groups)}, plan.kind == "CR2"
    spread = Covariance(
        kind=plan.kind,
        label=cluster_label("CR2 with Satterthwaite degrees of freedom" if satterthwaite else "CR3", counts),
        to_terms=estimate.to_terms,
        meat=meat,
        df=len(groups) - 1,
        degrees=partial(_degrees, clusters) if satterthwaite else None,
        blind=np.vstack(blind) if plan.careful else None,
        groups=counts,
    )
    if not (satterthwaite and per_term):
        return spread
    # Terms with no standard error can be hundreds, and need no degrees of freedom.
    term_df, wanted = np.ones(width), ~spread.unidentified(estimate.to_terms)
    if wanted.any():
        term_df[wanted] = _degrees(clusters, unit_rows(estimate.to_terms[wanted])[:, None])
    return replace(spread, term_df=term_df)
