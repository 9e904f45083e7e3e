"""Passes that find the groups of absorbed effects, drop singletons, and take the effects out of every column."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.blocks.threads import in_parallel
from leastwise.design.learning import learn_design
from leastwise.engine.cells import CellTally, essential, without_singletons
from leastwise.engine.effects_solver import SHARED_CELLS, EffectsSolver
from leastwise.engine.elimination import eliminate_directly
from leastwise.engine.fingerprint import Fingerprint
from leastwise.engine.first_pass import concluded, less_singletons, take_moments
from leastwise.engine.fixed_effects import FixedEffects
from leastwise.engine.moments import BlockMoments, Census, Moments, summarise
from leastwise.engine.rows import Recipe, Reweighting, Rows
from leastwise.engine.sample import Sample
from leastwise.engine.slopes import Slopes
from leastwise.errors import LeastwiseError

# From this many rows, saving a pass is worth magnifying rounding errors by up to this factor.
SUBTRACTED_FROM_ROWS, TOLERATED_LOSS = 5000, 1e3
# A group's rows are added one by one, so repeated values round the same way. This many count as one rounding error.
# It is a prime, so that taking every such row of a balanced panel meets all its periods.
RUN = 61


def _column_sums(keys: Sequence[GroupIndex], rows: Rows) -> tuple[Grouped, ...]:
    """The columns' weighted sums by each key."""
    block, columns = rows.block, rows.matrix.dense[1:]
    return tuple(Grouped(key.codes(block), key.loaded(columns, block), key.size, rows.sqrt_weights) for key in keys)


class _ColumnSums(NamedTuple):
    by_effect: tuple[Grouped, ...]
    squares: Array


def _sums_and_squares(keys: Sequence[GroupIndex], rows: Rows) -> _ColumnSums:
    return _ColumnSums(_column_sums(keys, rows), np.vecdot(rows.matrix.dense, rows.matrix.dense))


def _block_rows(sample: Sample, keys: Sequence[GroupIndex]) -> int:
    return sample.block_rows(max(key.reach(sample.source) for key in keys))


def _drift(codes: Array) -> int:
    """About how many rounding errors can pile up in the sum of a block's largest group; if anything, too many."""
    return int(np.bincount(codes[::RUN] % 2**15).max()) if len(codes) > 10 * RUN else 1


class _GroupTotals(NamedTuple):
    """The table of all the keys, the columns' sums by each effect, and each block's drift by effect."""

    table: CellTally
    sums: tuple[Grouped, ...]
    drifts: list[list[int]]

    def census(self, recipe: Recipe, moments: Moments, solved: list[int]) -> Census:
        return Census(recipe, moments, [self.sums[key].sums.T for key in solved], np.max(self.drifts, axis=0)[solved])


class _BlockCensus(NamedTuple):
    moments: BlockMoments
    groups: _GroupTotals | None


def _block_census(recipe: Recipe, keys: Sequence[GroupIndex], count: int, block: Block) -> _BlockCensus:
    """The first `count` of the `keys` are effects."""
    rows = recipe.load(block)
    if not rows.block.length:
        return _BlockCensus(summarise(recipe, block, rows), None)
    weights = None if rows.sqrt_weights is None else rows.sqrt_weights**2
    codes = [key.codes(rows.block) for key in keys]
    table = CellTally(codes, tuple(key.size for key in keys), rows.frequencies, weights)
    groups = _GroupTotals(table, _column_sums(keys[:count], rows), [list(map(_drift, codes[:count]))])
    return _BlockCensus(summarise(recipe, block, rows), groups)


def _take_census(sample: Sample, keys: Sequence[GroupIndex], count: int) -> tuple[Moments, _GroupTotals]:
    found = sample.source.fold(partial(_block_census, sample.recipe, keys, count), _block_rows(sample, keys[:count]))
    if found is None or found.groups is None:
        raise sample.no_rows()
    return concluded(sample, found.moments), found.groups


def with_fixed_effects(sample: Sample, clusters: Sequence[GroupIndex] = (), *, singletons: bool = False) -> Sample:
    """The sample with its formula's effects found, ready for `factorise`. It keeps its `singletons` only if asked."""
    design = sample.design
    effects = [sample.keys[effect] for effect in design.formula.effects]
    slopes = [(sample.keys[slope.groups], sample.keys[slope.variable,]) for slope in design.formula.slopes]
    keys = tuple(dict.fromkeys([*effects, *clusters, *(variable for _, variable in slopes)]))
    largest = max(key.size for key in effects)
    what = f"Absorbing {largest:,} groups from {design.width:,} columns"
    require_memory(40.0 * largest * design.width, what, "Absorb the large categories too, after '|'.")
    sample = sample.changed(dense=True)
    moments, groups = _take_census(sample, keys, len(effects))
    everything = cells = groups.table.cells
    counts = cells.group_counts()[: len(effects)]
    solved = essential(cells, range(len(effects)), [rows > 0 for rows in counts])
    census: Census | None = groups.census(sample.recipe, moments, solved)
    if not singletons and (left := without_singletons(cells, counts)) is not None:
        if not left.any():
            names = ", ".join(key.name for key in effects)
            raise LeastwiseError(f"No rows are left: each is alone in its group of {names}. Absorb a coarser effect.")
        cells = cells.take(np.flatnonzero(left))
        alive = tuple((key, rows > 0) for key, rows in zip(effects, counts, strict=True))
        sample = replace(
            sample.changed(selection=replace(sample.recipe.selection, alive=alive)), fingerprint=Fingerprint()
        )
        if design.levels or design.learned:
            relearned = learn_design(design.formula, sample.source, sample.recipe.selection)
            if design.learned or any(len(own) != len(design.levels[v]) for v, own in relearned.levels.items()):
                sample, census = sample.changed(design=relearned), None
    used = tuple(rows > 0 for rows in counts)
    found = FixedEffects(keys, len(effects), cells, used, solved, EffectsSolver(everything, solved))
    if slopes:
        found, census = _with_slopes(found, slopes), None
    return replace(sample, fixed_effects=found, census=census)


def _with_slopes(found: FixedEffects, pairs: Sequence[tuple[GroupIndex, GroupIndex]]) -> FixedEffects:
    """Each pair is some groups, and the variable on which each of them has a slope."""
    cells, first = found.cells, found.count
    slopes = [Slopes.of(groups, variable, cells, found.keys) for groups, variable in pairs]
    own = [[cells.codes[found.keys.index(key)] for key in pair] for pair in pairs]
    keys = (*found.effects, *slopes, *found.keys[first:])
    cells = replace(
        cells,
        codes=(*cells.codes[:first], *(groups for groups, _ in own), *cells.codes[first:]),
        sizes=tuple(key.size for key in keys),
        loadings={first + at: slope.loadings(*own[at]) for at, slope in enumerate(slopes)},
    )
    used = (*found.used, *(slope.varied for slope in slopes))
    solved = essential(cells, [*found.solved, *cells.loadings], used)
    return FixedEffects(keys, len(used), cells, used, solved, EffectsSolver(cells, solved))


def reweighted(sample: Sample, reweighting: Reweighting) -> Sample:
    """The same rows with a working weight and outcome, ready for `factorise`. The effects keep their structure."""
    sample = sample.changed(reweighting=reweighting, shift=None, effects=())
    if (effects := sample.fixed_effects) is None:
        return sample
    moments, groups = _take_census(sample, effects.keys, effects.count)
    cells = groups.table.cells
    effects = replace(
        effects, cells=cells, solver=effects.solver.reweighted(cells), original=effects.original or effects
    )
    return replace(sample, fixed_effects=effects, census=groups.census(sample.recipe, moments, effects.solved))


def _effects_of(sample: Sample) -> FixedEffects:
    assert sample.fixed_effects is not None
    return sample.fixed_effects


def remove_effects(sample: Sample) -> tuple[Sample, Moments, Array]:
    """The sample with the effects taken out, its moments, and the columns' lengths before."""
    effects, census, sample = _effects_of(sample), sample.census, sample.changed(effects=())
    if census is None:
        sample, lengths = _solve_again(sample)
    else:
        lengths = np.sqrt(census.moments.gram.diagonal())
        tasks = [partial(_solve, sample, census.sums, lengths), partial(getattr, effects, "rank")]
        # The solver's tables and the rank both start with work for one core.
        sample = in_parallel(call, tasks)[0] if effects.iterative and len(effects.cells) > SHARED_CELLS else tasks[0]()
        if census.moments.rows >= SUBTRACTED_FROM_ROWS and (moments := _by_subtraction(sample, census)):
            return sample, moments, lengths
    moments = take_moments(sample)
    left = eliminate_directly(moments.gram[1:, 1:])
    # The solve is accurate relative to a column's length. If little of that is left, solve again for the rest.
    if left is None or (left.pivots < (1e-4 if effects.iterative else 1e-10) * lengths[1:] ** 2).any():
        sample = _solve_again(sample)[0]
        moments = take_moments(sample)
    return sample, moments, lengths


def _by_subtraction(sample: Sample, census: Census) -> Moments | None:
    """The raw moments less what the effects explain, which saves a pass; None if that loses digits."""
    effects, raw = _effects_of(sample), census.moments.gram
    explained, sizes = effects.solver.explained(census.sums, [table for _, table in sample.recipe.effects])
    within = raw[1:, 1:] - explained
    left = eliminate_directly(within) if within.diagonal().min() > 0 else None
    squares = raw.diagonal()[1:]
    # An error in a group's sum is relative to the raw column, and is multiplied by the group's effect.
    rounding = squares + sizes.sum(axis=0) + np.sqrt(squares) * (census.drifts @ np.sqrt(np.abs(sizes)))
    if left is None or (rounding @ left.mix**2 > TOLERATED_LOSS * left.pivots).any():
        return None
    dropped_since = sample.recipe.selection is not census.recipe.selection
    moments = less_singletons(sample, census.moments, census.recipe) if dropped_since else deepcopy(census.moments)
    if moments is not None:
        moments.gram[0, 1:] = moments.gram[1:, 0] = 0.0
        moments.gram[1:, 1:] = within
    return moments


def _solve_again(sample: Sample) -> tuple[Sample, Array]:
    effects = _effects_of(sample)
    keys = [effects.keys[key] for key in effects.solved]
    found = sample.fold(partial(_sums_and_squares, keys), _block_rows(sample, keys))
    lengths = np.sqrt(found.squares)
    return _solve(sample, [part.sums.T for part in found.by_effect], lengths), lengths


def _solve(sample: Sample, sums: list[Array], lengths: Array) -> Sample:
    effects = _effects_of(sample)
    # Each column's effects lie side by side, which makes looking them up quicker.
    tables = map(np.asfortranarray, effects.solver.solve(sums, lengths[1:]))
    # A correction stays a table of its own, since adding it to a large effect would round it away.
    return sample.changed(
        effects=(*sample.recipe.effects, *zip((effects.keys[key] for key in effects.solved), tables, strict=True))
    )
