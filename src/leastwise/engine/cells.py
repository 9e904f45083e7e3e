"""The table of combinations of absorbed keys: all that the effects' own algebra needs to know of the rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import combinations

import numpy as np

from leastwise.blocks.accumulators import distinct
from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.memory import require_memory
from leastwise.blocks.threads import in_parallel

# A grid of up to this many combinations is counted in place; a larger one is listed by row.
GRID_CELLS = 1 << 20
LISTED_ROWS = 1 << 23
_PREVIEW = 20_000


@dataclass(frozen=True, eq=False)
class Cells:
    """For each cell, its group under each key, its rows and its weight. None stands for ones. Cells may repeat.

    A key of slopes has `loadings`: what each cell has in its group's column, in place of an indicator's 1.
    """

    codes: tuple[Array, ...]
    sizes: tuple[int, ...]
    counts: Array | None
    weights: Array | None
    loadings: Mapping[int, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.codes[0])

    def take(self, kept: Array) -> "Cells":
        counts, weights = (None if values is None else values[kept] for values in (self.counts, self.weights))
        loadings = {key: values[kept] for key, values in self.loadings.items()}
        return Cells(tuple(codes[kept] for codes in self.codes), self.sizes, counts, weights, loadings)

    def products(self, first: int, second: int) -> Array | None:
        """Each cell's part in the cross-product of two keys' columns."""
        factors = [one for one in (self.weights, *map(self.loadings.get, (first, second))) if one is not None]
        return reduce(np.multiply, factors) if factors else None

    def totals(self, key: int, values: Array | None) -> Array:
        return np.bincount(self.codes[key], values, self.sizes[key]).astype(np.float64, copy=False)

    @cached_property
    def group_weights(self) -> list[Array]:
        """For each key, the squared length of each group's column, which is the group's total weight."""
        totals = self._by_key(self.weights)
        for key in self.loadings:
            totals[key] = self.totals(key, self.products(key, key))
        return totals

    def group_counts(self) -> list[Array]:
        """For each key, a fresh array of the rows in each group."""
        return [own.copy() for own in self.group_weights] if self.counts is self.weights else self._by_key(self.counts)

    def _by_key(self, values: Array | None) -> list[Array]:
        total, keys = partial(self.totals, values=values), range(len(self.sizes))
        return in_parallel(total, keys) if len(self) > GRID_CELLS else list(map(total, keys))

    def nested(self, inner: int, outer: int) -> bool:
        """Whether each group of `inner` lies within one group of `outer`."""
        owner = np.empty(self.sizes[inner], self.codes[outer].dtype)
        for rows in (slice(_PREVIEW), slice(None)):
            owner[self.codes[inner][rows]] = self.codes[outer][rows]
            if (owner[self.codes[inner][rows]] != self.codes[outer][rows]).any():
                return False
        return True

    def components(self, large: int, small: int, used: Array) -> int:
        """Connected components of the graph that links two keys' groups. `used` marks the groups of `small`."""
        size, anchor = self.sizes[small], np.zeros(self.sizes[large], np.intp)
        labels, count, unused = np.arange(size), size, size - np.count_nonzero(used)
        # A part of the cells joins most groups, and few of the others then link different components.
        for rows in (slice(4 * size + _PREVIEW), slice(None)):
            own, other = labels.take(self.codes[small][rows]), self.codes[large][rows]
            anchor[other] = own
            linked = anchor.take(other)
            moves = (linked != own).nonzero()[0]
            count, merged = _components(linked.take(moves), own.take(moves), count)
            labels = merged.take(labels)
            if count - unused == 1 or len(own) == len(self):
                break
        return int(count - unused)


def _components(starts: Array, ends: Array, size: int) -> tuple[int, Array]:
    """The number of components of a graph, and each node's."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(
        coo_array((np.ones(len(starts)), (starts, ends)), (size, size)), directed=False
    )
    return int(count), labels


def without_singletons(cells: Cells, counts: list[Array]) -> Array | None:
    """Drop, again and again, each row that is alone in a group. Updates `counts`; returns the cells that are left."""
    lonely = [np.flatnonzero(rows == 1) for rows in counts]
    if not any(map(len, lonely)):
        return None
    # Once a group is down to one cell, the sum of its cells' numbers names that cell.
    numbers = np.arange(len(cells), dtype=np.float64)
    sums = [cells.totals(key, numbers) for key in range(len(counts))]
    left = np.ones(len(cells), bool)
    while len(gone := distinct(np.concatenate([s[g] for s, g in zip(sums, lonely, strict=True)]).astype(np.intp))):
        left[gone] = False
        for key, rows in enumerate(counts):
            groups = cells.codes[key][gone]
            np.subtract.at(rows, groups, 1.0)
            np.subtract.at(sums[key], groups, gone.astype(np.float64))
            lonely[key] = groups[rows[groups] == 1]
    return left


def essential(cells: Cells, keys: Sequence[int], used: Sequence[Array]) -> list[int]:
    """The keys, largest first, without those whose groups are unions of another's. Any slopes come last."""
    chosen: list[int] = []
    for key in sorted((key for key in keys if key not in cells.loadings), key=lambda key: -used[key].sum()):
        if not any(cells.nested(finer, key) for finer in chosen):
            chosen.append(key)
    return chosen + [key for key in keys if key in cells.loadings and used[key].any()]


def rank(cells: Cells, keys: Sequence[int], used: Sequence[Array]) -> int:
    """Independent parameters of the `essential` keys. Exact for two; an upper bound for more."""
    shared = {pair: cells.components(*pair, used[pair[1]]) for pair in combinations(keys, 2)}
    redundant = sum(max(count for (_, later), count in shared.items() if later == key) for key in keys[1:])
    return int(sum(used[key].sum() for key in keys)) - redundant


class CellTally:
    """The summary that becomes `Cells`."""

    def __init__(self, codes: list[Array], sizes: tuple[int, ...], counts: Array | None, weights: Array | None) -> None:
        self._sizes, self._limit = sizes, LISTED_ROWS
        self._grid: Grouped | None = None
        self._parts: list[Cells] = []
        if len(sizes) == 1 or math.prod(sizes) <= GRID_CELLS:
            cell = codes[0] if len(sizes) == 1 else np.ravel_multi_index(codes, sizes)
            given = np.array([values for values in (counts, weights) if values is not None]).reshape(-1, len(cell))
            self._grid = Grouped(cell, given, math.prod(sizes), counted=counts is None)
        else:
            self._parts = [Cells(tuple(part.astype(np.int32) for part in codes), sizes, counts, weights)]

    def merge(self, other: "CellTally") -> "CellTally":
        if self._grid and other._grid:
            self._grid.merge(other._grid)
        self._parts += other._parts
        if (listed := sum(map(len, self._parts))) > self._limit:
            what = "The table of combinations of the absorbed effects"
            require_memory(listed * (60 + 24 * len(self._sizes)), what, "Absorb fewer or coarser effects.")
            self._parts = [self._distinct()]
            self._limit = max(LISTED_ROWS, 3 * len(self._parts[0]))
        return self

    def _distinct(self) -> Cells:
        cells = self.cells
        if math.prod(self._sizes) >= 2**62:
            return cells
        grid, inverse = np.unique(np.ravel_multi_index(cells.codes, self._sizes), return_inverse=True)
        codes = tuple(part.astype(np.int32) for part in np.unravel_index(grid, self._sizes))
        counts, weights = (np.bincount(inverse, values).astype(np.float64) for values in (cells.counts, cells.weights))
        return Cells(codes, self._sizes, counts, weights)

    @property
    def cells(self) -> Cells:
        if self._grid:
            sums = self._grid.sums
            grid = np.flatnonzero(sums[0])
            counts, *weights = sums.take(grid, axis=1)
            codes = (grid,) if len(self._sizes) == 1 else np.unravel_index(grid, self._sizes)
            return Cells(codes, self._sizes, counts, weights[0] if weights else counts)
        codes = tuple(map(np.concatenate, zip(*(part.codes for part in self._parts), strict=True)))
        return Cells(codes, self._sizes, self._joined("counts"), self._joined("weights"))

    def _joined(self, name: str) -> Array | None:
        values = [getattr(part, name) for part in self._parts]
        if all(part is None for part in values):
            return None
        return np.concatenate(
            [np.ones(len(part)) if v is None else v for part, v in zip(self._parts, values, strict=True)]
        )
