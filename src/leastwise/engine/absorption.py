"""Absorbed effects: find the groups, drop singletons, and take the effects out of every column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import Key
from leastwise.blocks.memory import require_memory
from leastwise.blocks.threads import in_parallel
from leastwise.design.learning import learn_design
from leastwise.engine.cells import Cells, CellTally, essential, rank, without_singletons
from leastwise.engine.effects_solver import SHARED_CELLS, EffectsSolver, dense_table
from leastwise.engine.elimination import eliminate_directly
from leastwise.engine.moments import Moments, Summary, concluded, less_singletons, summarise, take_moments
from leastwise.engine.rows import Recipe, Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError

# With three or more effects, the rank is exact while all but the largest have this few groups.
EXACT_RANK_GROUPS = 300
# From this many rows, saving a pass is worth magnifying rounding errors by up to this factor.
SUBTRACTED_FROM_ROWS, TOLERATED_LOSS = 5000, 1e3
# A group's rows are added one by one, so repeated values round the same way. This many count as one rounding error.
# It is a prime, so that taking every such row of a balanced panel meets all its periods.
RUN = 61


def _column_sums(keys: Sequence[Key], rows: Rows) -> tuple[Grouped, ...]:
    """The columns' weighted sums by each key."""
    return tuple(Grouped(key.codes(rows.block), rows.matrix.dense[1:], key.size, rows.root) for key in keys)


def _sums_and_squares(keys: Sequence[Key], rows: Rows) -> tuple[tuple[Grouped, ...], Array]:
    return _column_sums(keys, rows), np.vecdot(rows.matrix.dense, rows.matrix.dense)


def _block_rows(sample: Sample, keys: Sequence[Key]) -> int:
    return sample.block_rows(max(key.reach(sample.source) for key in keys))


def _drift(codes: Array) -> int:
    """About how many rounding errors can pile up in the sum of a block's largest group; if anything, too many."""
    return int(np.bincount(codes[::RUN] % 2**15).max()) if len(codes) > 10 * RUN else 1


def _census(recipe: Recipe, keys: Sequence[Key], count: int, block: Block) -> tuple[Summary, Any, Any, Any]:
    """The columns' moments, the table of the `keys`, and sums and drifts by the first `count`, which are effects."""
    rows = recipe.load(block)
    if not rows.block.length:
        return summarise(recipe, block, rows), None, None, None
    weights = None if rows.root is None else rows.root**2
    codes = [key.codes(rows.block) for key in keys]
    tally = CellTally(codes, tuple(key.size for key in keys), rows.copies, weights)
    return summarise(recipe, block, rows), tally, _column_sums(keys[:count], rows), [list(map(_drift, codes[:count]))]


@dataclass(frozen=True, eq=False)
class _Census:
    """What the first pass learned of the columns under `recipe`. `sums` and `drifts` are by solved effect."""

    recipe: Recipe
    moments: Moments
    sums: list[Array]
    drifts: Array


@dataclass(frozen=True, eq=False)
class Directions:
    """Orthonormal directions spanned by some effects, as tables of groups × directions to be added up."""

    tables: tuple[tuple[Key, Array], ...]

    @property
    def size(self) -> int:
        return int(self.tables[0][1].shape[1]) if self.tables else 0

    def below(self, basis: Array, rows: Rows) -> Array:
        """`basis` (directions × rows) with these directions stacked under it."""
        if not self.size:
            return basis
        own = sum(table.take(key.codes(rows.block), axis=0) for key, table in self.tables)
        return np.vstack([basis, np.transpose(own) * (1.0 if rows.root is None else rows.root)])


@dataclass(frozen=True, eq=False)
class Absorption:
    """`keys` are the `count` effects and then any other clusters; positions in it name them elsewhere.

    `cells` and `used` describe the rows kept. The solver still sees the singletons, which their own effects
    fit exactly, so they change nothing for the other rows.
    """

    keys: tuple[Key, ...]
    count: int
    cells: Cells
    used: tuple[Array, ...]
    solved: list[int]
    solver: EffectsSolver
    unused_census: list[_Census]

    @property
    def effects(self) -> tuple[Key, ...]:
        return self.keys[: self.count]

    @property
    def iterative(self) -> bool:
        return len(self.solved) > 1

    def groups(self, key: int) -> int:
        return int(self.used[key].sum())

    def nested_in(self, clusters: Sequence[Key]) -> list[int]:
        """The effects whose groups each lie within one cluster."""
        outer = [self.keys.index(cluster) for cluster in clusters]
        return [key for key in range(self.count) if key in outer or any(self.cells.nested(key, o) for o in outer)]

    def rank_of(self, keys: Sequence[int]) -> int:
        keys = essential(self.cells, keys, self.used)
        others = sum(map(self.groups, keys[1:]))
        if len(keys) > 2 and others <= EXACT_RANK_GROUPS and others * self.groups(keys[0]) <= 2e6:
            return self.groups(keys[0]) + self.directions(keys[:1], keys[1:]).size
        return rank(self.cells, keys, self.used)

    @cached_property
    def rank(self) -> int:
        return self.rank_of(self.solved)

    def slack(self) -> list[Array]:
        """Random effects, one array per key, that add up to zero on every row used."""
        generator, cells = np.random.default_rng(0), self.cells
        if self.count == 1 or (self.count == 2 and self.rank == self.groups(0) + self.groups(1) - 1):
            return [np.zeros(key.size) for key in self.effects]
        effects = [generator.normal(size=key.size) for key in self.effects]
        weights = np.ones(len(cells)) if cells.weights is None else cells.weights
        values = sum(effect[codes] for effect, codes in zip(effects, cells.codes, strict=False)) * weights
        sums = [cells.totals(key, values)[:, None] for key in self.solved]
        for key, fitted in zip(self.solved, self.solver.solve(sums, np.sqrt([weights.sum()])), strict=True):
            effects[key] -= fitted[:, 0]
        return effects

    def directions(self, removed: Sequence[int], added: Sequence[int]) -> Directions:
        """What the effects `added` span beyond those `removed`."""
        if not added:
            return Directions(())
        removed, cells = essential(self.cells, removed, self.used), self._used_cells()
        size = sum(cells.sizes[key] for key in (*removed, *added)) * sum(cells.sizes[key] for key in added)
        require_memory(32.0 * size, "The leverage of the absorbed effects", "Use vcov='HC1' or 'CR1'.")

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
        codes = tuple(own if used.all() else (np.cumsum(used) - 1).take(own) for own, used in pairs)
        return replace(self.cells, codes=codes, sizes=tuple(map(self.groups, range(self.count))))

    def remove_effects(self, sample: Sample) -> tuple[Sample, Moments, Array]:
        """The sample with the effects taken out, its moments, and the columns' lengths before."""
        sample, census = sample.changed(effects=()), self.unused_census.pop() if self.unused_census else None
        if census is None:
            sample, lengths = self._solve_again(sample)
        else:
            lengths = np.sqrt(census.moments.gram.diagonal())
            tasks = [partial(self._solve, sample, census.sums, lengths), partial(getattr, self, "rank")]
            # The solver's tables and the rank both start with work for one core.
            sample = in_parallel(call, tasks)[0] if self.iterative and len(self.cells) > SHARED_CELLS else tasks[0]()
            if census.moments.rows >= SUBTRACTED_FROM_ROWS and (moments := self._by_subtraction(sample, census)):
                return sample, moments, lengths
        moments = take_moments(sample)
        left = eliminate_directly(moments.gram[1:, 1:])
        # The solve is accurate relative to a column's length. If little of that is left, solve again for the rest.
        if left is None or (left.pivots < (1e-4 if self.iterative else 1e-10) * lengths[1:] ** 2).any():
            sample = self._solve_again(sample)[0]
            moments = take_moments(sample)
        return sample, moments, lengths

    def _by_subtraction(self, sample: Sample, census: _Census) -> Moments | None:
        """The raw moments less what the effects explain, which saves a pass; None if that loses digits."""
        raw = census.moments.gram
        explained, sizes = self.solver.explained(census.sums, [table for _, table in sample.recipe.effects])
        within = raw[1:, 1:] - explained
        left = eliminate_directly(within) if within.diagonal().min() > 0 else None
        squares = raw.diagonal()[1:]
        # An error in a group's sum is relative to the raw column, and is multiplied by the group's effect.
        rounding = squares + sizes.sum(axis=0) + np.sqrt(squares) * (census.drifts @ np.sqrt(np.abs(sizes)))
        if left is None or (rounding @ left.mix**2 > TOLERATED_LOSS * left.pivots).any():
            return None
        moments = (
            less_singletons(sample, census.moments, census.recipe) if sample.recipe.selection.alive else census.moments
        )
        if moments is not None:
            moments.gram[0, 1:] = moments.gram[1:, 0] = 0.0
            moments.gram[1:, 1:] = within
        return moments

    def _solve_again(self, sample: Sample) -> tuple[Sample, Array]:
        keys = [self.keys[key] for key in self.solved]
        grouped, squares = sample.fold(partial(_sums_and_squares, keys), _block_rows(sample, keys))
        return self._solve(sample, [part.sums.T for part in grouped], np.sqrt(squares)), np.sqrt(squares)

    def _solve(self, sample: Sample, sums: list[Array], lengths: Array) -> Sample:
        # Each column's effects lie side by side, which makes looking them up quicker.
        tables = map(np.asfortranarray, self.solver.solve(sums, lengths[1:]))
        # A correction stays a table of its own, since adding it to a large effect would round it away.
        return sample.changed(
            effects=(*sample.recipe.effects, *zip((self.keys[key] for key in self.solved), tables, strict=True))
        )


def with_absorption(sample: Sample, effects: Sequence[Key], clusters: Sequence[Key]) -> Sample:
    """The sample without its singletons, ready for `factorise`."""
    keys, design = tuple(dict.fromkeys([*effects, *clusters])), sample.design
    largest = max(key.size for key in effects)
    what = f"Absorbing {largest:,} groups from {design.width:,} columns"
    require_memory(40.0 * largest * design.width, what, "Absorb the large categories too, after '|'.")
    sample = sample.changed(dense=True)
    visit = partial(_census, sample.recipe, keys, len(effects))
    result = sample.source.fold(visit, _block_rows(sample, effects))
    moments, (_, tally, sums, drifts) = concluded(sample, result and result[0]), result
    everything = cells = tally.cells
    counts = cells.group_counts()[: len(effects)]
    solved = essential(cells, range(len(effects)), [rows > 0 for rows in counts])
    census = [_Census(sample.recipe, moments, [sums[key].sums.T for key in solved], np.max(drifts, axis=0)[solved])]
    if (left := without_singletons(cells, counts)) is not None:
        if not left.any():
            names = ", ".join(key.name for key in effects)
            raise LeastwiseError(f"No rows are left: each is alone in its group of {names}. Absorb a coarser effect.")
        cells = cells.take(np.flatnonzero(left))
        alive = tuple((key, rows > 0) for key, rows in zip(effects, counts, strict=True))
        sample = replace(sample.changed(selection=replace(sample.recipe.selection, alive=alive)), fingerprint=[])
        if design.levels or design.learned:
            relearned = learn_design(design.formula, sample.source, sample.recipe.selection)
            if design.learned or any(len(own) != len(design.levels[v]) for v, own in relearned.levels.items()):
                sample, census = sample.changed(design=relearned), []
    used = tuple(rows > 0 for rows in counts)
    solver = EffectsSolver(everything, solved)
    return replace(sample, absorption=Absorption(keys, len(effects), cells, used, solved, solver, census))
