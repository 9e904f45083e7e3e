"""Least squares on absorbed effects alone, for many columns at once.

The largest effect is eliminated exactly. The Schur complement of the others is solved directly if it is small,
and else by conjugate gradients: with a diagonal preconditioner on well-connected data,
and with a sparse factorisation where that stalls.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import accumulate, combinations, pairwise
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.machine import core_count
from leastwise.blocks.products import cross
from leastwise.blocks.threads import in_parallel
from leastwise.engine.cells import GRID_CELLS, Cells
from leastwise.errors import LeastwiseError

TOLERANCE = 1e-9
RIDGE = 1e-10
# A system with this few groups beside the largest effect, and this small a table of links, is solved directly.
DIRECT_GROUPS, DIRECT_CELLS = 200, 4_000_000
MAX_ITERATIONS = 20_000
SHARED_CELLS = 200_000
# Limits on the entries of the explicit Schur complement, and on the entries and work of its factor.
MAX_ENTRIES, MAX_FACTOR_WORK = 40_000_000, 2e10

Operator = Callable[[Array], Array]


def dense_table(cells: Cells, first: int, second: int) -> Array:
    """The cross-products of two keys' columns: for indicators, the total weight of each pair of groups."""
    shape = cells.sizes[first], cells.sizes[second]
    pairs = cells.codes[first].astype(np.intp) * shape[1] + cells.codes[second]
    return (
        np.bincount(pairs, cells.products(first, second), shape[0] * shape[1]).reshape(shape).astype(float, copy=False)
    )


def cross_table(cells: Cells, first: int, second: int) -> Any:
    """The same, as a sparse matrix."""
    from scipy import sparse

    shape = cells.sizes[first], cells.sizes[second]
    if shape[0] * shape[1] <= GRID_CELLS:
        return sparse.csr_array(dense_table(cells, first, second))
    weights = np.ones(len(cells)) if (products := cells.products(first, second)) is None else products
    return sparse.csr_array((weights, (cells.codes[first], cells.codes[second])), shape=shape)


def _reciprocal(values: Array) -> Array:
    return np.asarray(1 / np.where(values > 0, values, np.inf))[:, None]


class _Share(NamedTuple):
    """Some `groups` of the largest effect with their links, and some `rows` of the other effects' cross-products."""

    groups: slice
    links: Any
    rows: slice
    others: Any


class EffectsSolver:
    """`keys` are positions in `cells`, largest first."""

    def __init__(self, cells: Cells, keys: Sequence[int]) -> None:
        self._cells, self._keys = cells, keys
        self._inverse = _reciprocal(cells.group_weights[keys[0]])
        self._bounds = [0, *accumulate(cells.sizes[key] for key in keys[1:])]
        self._direct = self._bounds[-1] <= DIRECT_GROUPS and self._bounds[-1] * cells.sizes[keys[0]] <= DIRECT_CELLS
        self._preconditioner: Operator | None = None
        # The first solution under these weights, and that under the weights before.
        self._solution: Array | None = None
        self._start: Array | None = None

    def reweighted(self, cells: Cells) -> "EffectsSolver":
        """For the same groups under other weights. Its first solve starts where this one's ended."""
        other = EffectsSolver(cells, self._keys)
        other._start = self._solution
        return other

    def solve(self, sums: Sequence[Array], lengths: Array) -> list[Array]:
        """Effects (groups × columns) per key, from weighted sums of that shape and the columns' lengths."""
        means = sums[0] * self._inverse
        if len(self._keys) == 1:
            return [means]
        right = np.asfortranarray(np.vstack(sums[1:]) - self._totals(means, None))
        rest = self._pseudo_inverse @ right if self._direct else self._iterate(right, (TOLERANCE * lengths) ** 2)
        across = np.ascontiguousarray(rest)

        def correct(share: _Share) -> None:
            means[share.groups] -= np.multiply(share.links @ across, self._inverse[share.groups], order="F")

        in_parallel(correct, self._shares)
        return [means, *(rest[start:stop] for start, stop in pairwise(self._bounds))]

    def _totals(self, first: Array | None, rest: Array | None) -> Array:
        """The rows' effects, summed by the groups of all keys but the first.

        With no `first`, that effect is whatever best cancels the `rest`, which applies the Schur complement.
        """
        across = None if rest is None else np.ascontiguousarray(rest)

        def total(share: _Share) -> Array:
            if first is None:
                means = share.links @ across
                means *= -self._inverse[share.groups]
            image = share.links.T @ (means if first is None else first[share.groups])
            if across is not None:
                image[share.rows] += share.others @ across
            return np.asfortranarray(image)

        return np.asarray(reduce(iadd, in_parallel(total, self._shares)))

    @cached_property
    def _shares(self) -> list[_Share]:
        """The tables, cut into a share for each core."""
        if len(self._cells) < SHARED_CELLS or self._direct:
            return [_Share(slice(None), self._links, slice(None), self._others)]
        tables = in_parallel(partial(getattr, self), ["_links", "_others"])
        links, others = (_row_ranges(table, core_count()) for table in tables)
        return [_Share(*own, *other) for own, other in zip(links, others, strict=True)]

    def explained(self, sums: Sequence[Array], effects: Sequence[Array]) -> tuple[Array, Array]:
        """The cross-products that `effects` take from the columns, and their own squared lengths (keys × columns).

        The remainder of the normal equations is added, so that an error in the solve enters only squared.
        """
        products = sum(cross(total.T, own.T) for total, own in zip(sums, effects, strict=True))
        if len(self._keys) == 1:
            return (products + np.transpose(products)) / 2, np.diagonal(products)[None]
        rest = np.vstack(effects[1:])
        products += rest.T @ (np.vstack(sums[1:]) - self._totals(effects[0], rest))
        sizes = [self._cells.group_weights[key] @ own**2 for key, own in zip(self._keys, effects, strict=True)]
        return (products + np.transpose(products)) / 2, np.asarray(sizes)

    @cached_property
    def _links(self) -> Any:
        """Groups of the largest effect × groups of all the others."""
        if self._direct:
            return self._dense_tables(self._keys[0])
        from scipy import sparse

        cells, (first, *rest) = self._cells, (self._cells.codes[key] for key in self._keys)
        if (
            not cells.loadings
            and (first[1:] >= first[:-1]).all()
            and (rest[0][1:10_000] == rest[0][: min(len(first), 10_000) - 1]).mean() < 0.2
        ):
            # Sorted cells already are a table by rows, and here few of their pairs repeat.
            columns = np.stack(
                [codes + start for codes, start in zip(rest, self._bounds, strict=False)], axis=1
            ).ravel()
            weights = np.ones(len(columns)) if cells.weights is None else np.repeat(cells.weights, len(rest))
            starts = np.searchsorted(first, np.arange(len(self._inverse) + 1, dtype=first.dtype)) * len(rest)
            starts = starts.astype(columns.dtype if len(columns) < 2**31 else np.int64)
            return sparse.csr_array((weights, columns, starts), shape=(len(self._inverse), self._bounds[-1]))
        tables = in_parallel(lambda key: cross_table(self._cells, self._keys[0], key), self._keys[1:])
        return tables[0] if len(tables) == 1 else sparse.hstack(tables, format="csr")

    def _dense_tables(self, key: int) -> Array:
        return np.hstack([dense_table(self._cells, key, other) for other in self._keys[1:]])

    @cached_property
    def _pseudo_inverse(self) -> Array:
        others = self._others
        scale = np.sqrt(_reciprocal(others.diagonal()))
        values, vectors = np.linalg.eigh((others - self._links.T @ (self._links * self._inverse)) * scale * scale.T)
        vectors = vectors[:, values > 1e-11] * scale
        return np.asarray(vectors / values[values > 1e-11] @ vectors.T)

    @cached_property
    def _others(self) -> Any:
        """Cross-products of the other effects' indicators."""
        keys, cells = self._keys[1:], self._cells
        if self._direct:
            return np.vstack([self._dense_tables(key) for key in keys])
        from scipy import sparse

        blocks: list[list[Any]] = [[None] * len(keys) for _ in keys]
        for place, key in enumerate(keys):
            blocks[place][place] = sparse.diags_array(cells.group_weights[key])
        for a, b in combinations(range(len(keys)), 2):
            blocks[a][b] = cross_table(cells, keys[a], keys[b])
            blocks[b][a] = blocks[a][b].T
        # SciPy joins rows of CSR blocks without sorting them anew.
        return sparse.vstack([sparse.hstack([block.tocsr() for block in row], "csr") for row in blocks], "csr")

    @cached_property
    def _explicit_work(self) -> float:
        return float(np.square(np.diff(self._links.indptr), dtype=float).sum())

    @cached_property
    def _schur(self) -> Any:
        return (self._others - self._links.T @ self._links.multiply(self._inverse).tocsr()).tocsr()

    def _iterate(self, right: Array, targets: Array) -> Array:
        solution = np.zeros_like(right)
        if self._solution is None:
            self._solution = solution
            if self._start is not None and self._start.shape == right.shape:
                solution[:] = self._start
        cheap = self._explicit_work < 4 * self._links.nnz + 200_000
        apply: Operator = self._schur.dot if cheap else partial(self._totals, None)
        diagonal = _reciprocal(self._others.diagonal())
        if self._preconditioner is None:
            if _conjugate_gradients(apply, diagonal.__mul__, right, solution, targets, 12 if cheap else 40):
                return solution
            self._preconditioner = diagonal.__mul__
            if min(self._explicit_work, float(self._bounds[-1]) ** 2) < MAX_ENTRIES:
                self._preconditioner = _factorised(self._schur, self._others.diagonal())
        if "_schur" in self.__dict__ and self._schur.nnz < 2 * self._links.nnz:
            apply = self._schur.dot
        if _conjugate_gradients(apply, self._preconditioner, right, solution, targets, MAX_ITERATIONS):
            return solution
        raise LeastwiseError(
            f"The absorbed effects did not converge in {MAX_ITERATIONS:,} iterations, because their groups are "
            "barely connected. Absorb fewer effects, or combine two with '^'."
        )


def _row_ranges(matrix: Any, count: int) -> Iterator[tuple[slice, Any]]:
    """A CSR matrix as `count` runs of rows with like numbers of entries, without copying them."""
    cuts = np.searchsorted(matrix.indptr, np.linspace(0, matrix.nnz, count + 1)).tolist()
    for start, stop in pairwise(cuts):
        entries = slice(matrix.indptr[start], matrix.indptr[stop])
        part = type(matrix)((stop - start, matrix.shape[1]))
        part.data, part.indices = matrix.data[entries], matrix.indices[entries]
        part.indptr = matrix.indptr[start : stop + 1] - matrix.indptr[start]
        yield slice(start, stop), part


def _conjugate_gradients(
    apply: Operator, precondition: Operator, right: Array, solution: Array, targets: Array, most: int
) -> bool:
    """Improve `solution` in place until each column's preconditioned residual meets its target.

    Columns should be contiguous, or NumPy's inner loops are only as long as their number.
    """
    residual = right - apply(solution) if solution.any() else right.copy(order="K")
    direction, previous = np.zeros_like(right), np.ones(right.shape[1])
    active = np.ones(right.shape[1], bool)
    for _ in range(most):
        smoothed = precondition(residual)
        energy = np.vecdot(residual.T, smoothed.T)
        active &= energy > targets
        if not active.any():
            return True
        direction *= np.where(active, energy / previous, 0.0)
        direction += smoothed
        image = apply(direction)
        curvature = np.vecdot(direction.T, image.T)
        active &= curvature > 0
        step = np.where(active, energy, 0.0) / np.where(active, curvature, 1.0)
        solution += step * direction
        residual -= step * image
        previous = np.where(active, energy, 1.0)
    return False


def _factorised(schur: Any, totals: Array) -> Operator:
    """A sparse factorisation of the Schur complement or, if its fill-in could be large, of its strongest tree."""
    from scipy import sparse
    from scipy.sparse.csgraph import minimum_spanning_tree
    from scipy.sparse.linalg import splu

    matrix = (schur + sparse.diags_array(np.where(totals > 0, RIDGE * totals, 1.0))).tocsr()
    order = _small_fill_order(matrix)
    if order is None:
        strength = abs(sparse.triu(matrix, 1)).tocsr()
        strength.eliminate_zeros()
        strength.data = 1 / strength.data
        tree = matrix.multiply(minimum_spanning_tree(strength) > 0)
        tree = tree + tree.T
        # Diagonal dominance keeps it positive definite when there are more than two effects.
        diagonal = np.maximum(matrix.diagonal(), (1 + RIDGE) * abs(tree).sum(axis=1))
        matrix, order = (tree + sparse.diags_array(diagonal)).tocsr(), None
    ordering = "MMD_AT_PLUS_A" if order is None else "NATURAL"
    order = np.arange(len(totals)) if order is None else order
    solve = splu(matrix[order][:, order].tocsc(), ordering, diag_pivot_thresh=0, options={"SymmetricMode": True}).solve
    restore = np.argsort(order)
    return lambda vectors: solve(vectors[order])[restore]


def _small_fill_order(matrix: Any) -> Array | None:
    """An order whose envelope, which bounds the fill-in, is affordable. Hubs such as years go last."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    degrees = np.diff(matrix.indptr)
    hubs = degrees > max(10 * degrees.mean(), 200)
    inner = np.flatnonzero(~hubs)
    order = np.concatenate([inner[reverse_cuthill_mckee(matrix[inner][:, inner], True)], np.flatnonzero(hubs)])
    place = np.argsort(order)
    starts = np.minimum.reduceat(place[matrix.indices], matrix.indptr[:-1])
    heights = np.cumsum(np.bincount(starts, minlength=len(order)) - 1).astype(float)
    return order if heights.sum() < MAX_ENTRIES and heights @ heights < MAX_FACTOR_WORK else None
