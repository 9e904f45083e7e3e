"""Each cluster's share of the hat matrix, as one small matrix, so that a cluster may have millions of rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped, GroupedProducts, padded
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.products import cross_each
from leastwise.engine.fixed_effects import Directions
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.engine.slopes import Slopes
from leastwise.errors import LeastwiseError
from leastwise.hints import keyword
from leastwise.vcov.cluster_forms import SMALL, Cellwise, Factored, Form, Projected, Whole
from leastwise.vcov.crossing import crossing_effects, crossing_products
from leastwise.vcov.estimate import Estimate

MAX_CROSSING_GROUPS = 500
# Entries of the clusters' matrices held at once; more take further passes.
BATCH_CELLS = 6_000_000
FACTORED_WIDTH = 40
# Sums by cell pay beyond this many groups in the crossing effect, or this many rows.
CELLWISE_GROUPS, CELLWISE_ROWS = 30, 20_000


def crossing_groups(sample: Sample, key: GroupIndex) -> int:
    """The number of groups in absorbed effects that are not nested in the clusters."""
    return sum(map(sample.fixed_effects.groups, crossing_effects(sample, key))) if sample.fixed_effects else 0


def crossing_directions(sample: Sample, key: GroupIndex, kind: str) -> Directions:
    """Effects nested in the clusters drop out of the adjustment; the others must enter it as columns."""
    if sample.fixed_effects is None:
        return Directions(())
    if (count := crossing_groups(sample, key)) > MAX_CROSSING_GROUPS:
        raise LeastwiseError(
            f"{kind} is out of reach: absorbed effects that are not nested in {key.name!r} have {count:,} "
            f"groups (the limit is {MAX_CROSSING_GROUPS}). Use " + keyword("vcov", "CR2-bound") + "."
        )
    nested = sample.fixed_effects.nested_in([key])
    return sample.fixed_effects.directions(
        nested, [effect for effect in sample.fixed_effects.solved if effect not in nested]
    )


def numbered(key: GroupIndex, groups: Array) -> Array:
    """For each of the key's groups, its place among `groups`, or -1."""
    numbering = np.full(key.size, -1)
    numbering[groups] = np.arange(len(groups))
    return numbering


def chosen_products(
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


def _gathered(combinations: Array, directions: Directions, key: GroupIndex, numbering: Array, rows: Rows) -> _EveryRow:
    codes = numbering[key.codes(rows.block)]
    inside = np.flatnonzero(codes >= 0)
    rows = rows.take(inside)
    return _EveryRow([codes[inside]], [directions.below(rows.matrix.combine(combinations), rows)])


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


def rows_by_cluster(sample: Sample, key: GroupIndex) -> Array:
    return np.asarray(sample.fold(partial(_count_rows, key), sample.block_rows(key.size)).sums[0])


class Batch(NamedTuple):
    """Some clusters, with their A in one of its forms and their sums of basis × least-squares residual."""

    groups: Array
    form: Form
    scores: Array


class ClusterMatrices:
    """Each cluster's A = Q'Q (directions × directions), for the orthonormal basis Q on its rows.

    `groups` lists the clusters to read; by default, all that have rows. `kind` names the method in a refusal.
    Absorbed effects that cross the clusters become further directions or, if `projected`, enter by their cells' sums.
    """

    def __init__(
        self,
        sample: Sample,
        estimate: Estimate,
        key: GroupIndex,
        kind: str,
        groups: Array | None = None,
        *,
        projected: bool = False,
    ) -> None:
        self.sample, self.key, self.terms = sample, key, len(estimate.coef)
        self.projected = projected and bool(crossing_effects(sample, key))
        self.directions = Directions(()) if projected else crossing_directions(sample, key, kind)
        self.width = self.terms + self.directions.size
        self._combinations = np.vstack([estimate.hat.residual, estimate.hat.basis])
        self._nobs = estimate.nobs
        self._step = max(1, BATCH_CELLS // (self.width + 1) ** 2)
        self._all: tuple[Array, Array] | None = None
        self.groups = self._groups_with_rows() if groups is None else groups

    @cached_property
    def _counts(self) -> Array:
        return rows_by_cluster(self.sample, self.key).astype(np.intp)

    def _groups_with_rows(self) -> Array:
        sample, key = self.sample, self.key
        if fixed_effects := sample.fixed_effects:
            return np.flatnonzero(fixed_effects.cells.group_weights[fixed_effects.keys.index(key)])
        if self.width >= FACTORED_WIDTH or key.size > self._step:
            return np.flatnonzero(self._counts)
        # One pass can hold every cluster's matrix, and shows which have rows.
        summary = self._read(np.arange(key.size))
        groups = summary.counts.nonzero()[0]
        self._all = _parts(summary.products[groups])
        return groups

    def decomposed(self) -> Iterable[Batch]:
        """The clusters in batches, each in its smallest form. A single batch is decomposed only once."""
        return [self._single] if self._single else (read() for read in self._readers)

    @cached_property
    def _single(self) -> Batch | None:
        return self._cellwise() or (self._readers[0]() if len(self._readers) == 1 else None)

    @cached_property
    def _readers(self) -> list[Callable[[], Batch]]:
        """With many terms, a cluster's rows are gathered if they fit in a batch. Those of like size share one."""
        large, readers = self.groups, list[Callable[[], Batch]]()
        if self.width >= FACTORED_WIDTH and not self.projected:
            fits = self._counts[self.groups] <= min(BATCH_CELLS // (self.width + 1), 20 * self.width)
            large, small = self.groups[~fits], self.groups[fits]
            small = small[np.argsort(-self._counts[small], kind="stable")]
            while len(small):
                size = max(1, BATCH_CELLS // (max(self._counts[small[0]], 1) * (self.width + 1)))
                readers.append(partial(self._from_rows, small[:size]))
                small = small[size:]
        return readers + [partial(self._whole, large[at : at + self._step]) for at in range(0, len(large), self._step)]

    def _whole(self, groups: Array) -> Batch:
        matrices, scores = self._all or _parts(self._read(groups).products)
        if not self.projected:
            return Batch(groups, Whole.of(matrices), scores)
        crossing = crossing_products(self.sample, self._combinations[1:], self.key, numbered(self.key, groups))
        return Batch(groups, Projected(matrices, crossing), scores)

    def _cellwise(self) -> Batch | None:
        """For one crossing effect with many groups, beside at most the clusters' own effect."""
        tables = dict(self.directions.tables)
        offsets = tables.pop(self.key, None)
        if len(tables) != 1 or any(isinstance(key, Slopes) for key in tables):
            return None
        ((effect, table),) = tables.items()
        long = self.directions.size >= max(CELLWISE_GROUPS, 5 * self.terms)
        crowded = self._nobs > CELLWISE_ROWS
        if not (long or crowded) or (cells := self.key.size * effect.size) * (self.terms + 2) > 2 * BATCH_CELLS:
            return None
        visit = partial(_cell_sums, self._combinations, self.key, effect)
        found = self.sample.fold(visit, self.sample.block_rows(cells))
        products, scores = _parts(found.by_cluster.products[self.groups])
        sums = found.by_cell.sums.reshape(-1, self.key.size, effect.size)[:, self.groups]
        offsets = np.zeros((len(self.groups), table.shape[1])) if offsets is None else offsets[self.groups]
        matrices = Cellwise(products, sums[2:].transpose(1, 2, 0).copy(), sums[0], table, offsets)
        if np.count_nonzero((norms := matrices.norms()) > SMALL) > self._step / 2:
            return None
        scores = np.hstack([scores, matrices.along_effect(sums[1][:, None])[:, :, 0]])
        return Batch(self.groups, Whole(matrices, norms), scores)

    def _from_rows(self, groups: Array) -> Batch:
        visit = partial(_gathered, self._combinations, self.directions, self.key, numbered(self.key, groups))
        found, counts = self.sample.fold(visit), self._counts[groups]
        batch = padded(
            np.hstack(found.columns), np.cumsum(counts) - counts, counts, np.argsort(np.hstack(found.clusters))
        )
        basis = np.ascontiguousarray(batch[:, 1:])
        form = Factored(basis.swapaxes(1, 2)) if 2 * counts[0] <= self.width else Whole.of(cross_each(basis))
        return Batch(groups, form, (basis @ batch[:, 0, :, None])[:, :, 0])

    def batches(self) -> Iterator[tuple[Array, Array]]:
        """Each A in full, and the sums of scores."""
        for at in range(0, len(self.groups), self._step):
            yield self._all or _parts(self._read(self.groups[at : at + self._step]).products)

    def _read(self, groups: Array) -> GroupedProducts:
        visit = partial(
            chosen_products, self._combinations, self.directions, self.key, numbered(self.key, groups), len(groups)
        )
        block_rows = self.sample.fixed_block_rows or min(
            self.sample.block_rows(64 * len(groups)), 4_000_000 // (self.width + 1)
        )
        return self.sample.fold(visit, block_rows)


def _parts(products: Array) -> tuple[Array, Array]:
    """A and the sum of scores, from the cross-products of the residual and the basis."""
    return products[:, 1:, 1:], products[:, 0, 1:]
