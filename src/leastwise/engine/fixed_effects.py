"""The structure of absorbed effects: their groups, nesting and rank."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.engine.cells import Cells, essential, rank
from leastwise.engine.effects_solver import EffectsSolver, dense_table
from leastwise.engine.rows import Rows
from leastwise.engine.slopes import Slopes
from leastwise.hints import keyword

# With three or more effects, the rank is exact while all but the largest have this few groups.
EXACT_RANK_GROUPS = 300

WeighedEffects = tuple[tuple[GroupIndex, Array], ...]


@dataclass(frozen=True, eq=False)
class Directions:
    """Orthonormal directions spanned by some effects, as tables of groups × directions to be added up."""

    tables: tuple[tuple[GroupIndex, Array], ...]

    @property
    def size(self) -> int:
        return int(self.tables[0][1].shape[1]) if self.tables else 0

    def below(self, basis: Array, rows: Rows) -> Array:
        """`basis` (directions × rows) with these directions stacked under it."""
        if not self.size:
            return basis
        own = sum(key.loaded(table.take(key.codes(rows.block), axis=0).T, rows.block) for key, table in self.tables)
        return np.vstack([basis, own * (1.0 if rows.sqrt_weights is None else rows.sqrt_weights)])


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """`keys` are the `count` effects, with any slopes last, and then other groupings such as clusters.

    Positions in `keys` name them elsewhere.
    `cells` and `used` describe the rows kept. The solver still sees the singletons, which their own effects
    fit exactly, so they change nothing for the other rows.
    """

    keys: tuple[GroupIndex, ...]
    count: int
    cells: Cells
    used: tuple[Array, ...]
    solved: list[int]
    solver: EffectsSolver
    # The same effects under other weights, whose rank serves for these too.
    original: "FixedEffects | None" = None

    @property
    def effects(self) -> tuple[GroupIndex, ...]:
        return self.keys[: self.count]

    @property
    def slopes(self) -> dict[int, Slopes]:
        return {at: key for at, key in enumerate(self.effects) if isinstance(key, Slopes)}

    @property
    def iterative(self) -> bool:
        return len(self.solved) > 1

    def groups(self, key: int) -> int:
        return int(self.used[key].sum())

    def weighed(self) -> WeighedEffects:
        """The effects that were solved for, from the largest, each with the total weights of its groups."""
        totals = self.cells.group_weights
        # A group that has no slope takes no share of its rows.
        return tuple((self.keys[key], np.where(totals[key] > 0, totals[key], np.inf)) for key in self.solved)

    def nested_in(self, clusters: Sequence[GroupIndex]) -> list[int]:
        """The effects whose groups each lie within one cluster."""
        outer = [self.keys.index(cluster) for cluster in clusters]
        return [key for key in range(self.count) if key in outer or any(self.cells.nested(key, o) for o in outer)]

    def rank_of(self, keys: Sequence[int]) -> int:
        keys = essential(self.cells, keys, self.used)
        others = sum(map(self.groups, keys[1:]))
        if len(keys) > 2 and others <= EXACT_RANK_GROUPS and others * self.groups(keys[0]) <= 2e6:
            return self.groups(keys[0]) + self.directions(keys[:1], keys[1:]).size
        levels = [key for key in keys if key not in self.slopes]
        return rank(self.cells, levels, self.used) + sum(self._new_slopes(key, levels) for key in keys[len(levels) :])

    def _new_slopes(self, key: int, levels: Sequence[int]) -> int:
        """Effects that fix the variable, as those of years do, already hold one trend for each connected set."""
        variable, cells = self.keys.index(self.slopes[key].variable), self.cells
        held = [cells.components(key, other, self.used[other]) for other in levels if cells.nested(other, variable)]
        return max(self.groups(key) - max(held, default=0), 0)

    @cached_property
    def rank(self) -> int:
        return self.original.rank if self.original else self.rank_of(self.solved)

    def slack(self) -> list[Array]:
        """Random effects, one array per key, that add up to zero on every row used."""
        generator, cells = np.random.default_rng(0), self.cells
        if self.count == 1 or (
            self.count == 2 and not self.slopes and self.rank == self.groups(0) + self.groups(1) - 1
        ):
            return [np.zeros(key.size) for key in self.effects]
        effects = [generator.normal(size=key.size) for key in self.effects]
        weights = np.ones(len(cells)) if cells.weights is None else cells.weights
        loadings = [cells.loadings.get(key, 1.0) for key in range(self.count)]
        values = sum(effects[key][cells.codes[key]] * loadings[key] for key in range(self.count)) * weights
        sums = [cells.totals(key, values * loadings[key])[:, None] for key in self.solved]
        for key, fitted in zip(self.solved, self.solver.solve(sums, np.sqrt([weights.sum()])), strict=True):
            effects[key] -= fitted[:, 0]
        return effects

    def directions(self, removed: Sequence[int], added: Sequence[int]) -> Directions:
        """What the effects `added` span beyond those `removed`."""
        if not added:
            return Directions(())
        removed, cells = essential(self.cells, removed, self.used), self._used_cells()
        size = sum(cells.sizes[key] for key in (*removed, *added)) * sum(cells.sizes[key] for key in added)
        require_memory(
            32.0 * size,
            "The leverage of the absorbed effects",
            "Use " + keyword("vcov", "HC1") + " or " + keyword("vcov", "CR1") + ".",
        )

        def against_added(key: int) -> Array:
            return np.hstack([dense_table(cells, key, other) for other in added])

        gram = np.vstack([against_added(key) for key in added])
        lengths = np.sqrt(gram.diagonal())
        sums = [against_added(key) for key in removed]
        means = EffectsSolver(cells, removed).solve(sums, lengths) if removed else []
        gram -= sum(total.T @ mean for total, mean in zip(sums, means, strict=True))
        values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
        mix = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9]) / lengths[:, None]
        parts = [*(-mean @ mix for mean in means), *np.split(mix, np.cumsum([cells.sizes[key] for key in added]))]
        tables = []
        for key, part in zip((*removed, *added), parts, strict=False):
            # The rows of unused groups are never touched, so they take no memory.
            table = np.zeros((self.keys[key].size, mix.shape[1]))
            table[self.used[key]] = part
            tables.append((self.keys[key], table))
        return Directions(tuple(tables))

    def _used_cells(self) -> Cells:
        """The cells of the effects, numbering only the groups that have rows: a subsample may leave most empty."""
        pairs = zip(self.cells.codes, self.used, strict=False)
        codes = tuple(own if used.all() else (np.cumsum(used) - 1).clip(min=0).take(own) for own, used in pairs)
        return replace(self.cells, codes=codes, sizes=tuple(map(self.groups, range(self.count))))
