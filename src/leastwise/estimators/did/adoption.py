"""When each unit adopts the treatment, read from the treatment column."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex, crossed_index
from leastwise.blocks.memory import require_memory
from leastwise.design.design import Design
from leastwise.design.selection import Selection
from leastwise.engine.ordering import common_clock
from leastwise.engine.rows import Recipe
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, counted
from leastwise.formula.expressions import Name
from leastwise.formula.terms import Variable
from leastwise.hints import function, keyword

# The adoption time of a unit that is never treated. It leaves room to subtract from.
NEVER = 1 << 60


class NotAdopted(LeastwiseError):
    """The term is no treatment that units adopt and keep. This `share` of its units break that pattern."""

    share = 1.0


class CellSums(NamedTuple):
    """For the `cells` of `key` that have usable rows: their unit, time, weight, and weighted `sums` of some columns."""

    key: GroupIndex
    cells: Array
    units: Array
    times: Array
    weights: Array
    sums: Array


@dataclass(frozen=True, eq=False)
class Adoption:
    """Times are in ticks, the steps of the time column. `ticks` is by level of `time`; the rest are by unit.

    `first` is when a unit is first treated, and `last_untreated` when it is last seen untreated, or else -NEVER.
    """

    unit: GroupIndex
    time: GroupIndex
    ticks: Array
    first: Array
    last_untreated: Array

    @cached_property
    def always(self) -> Array:
        return np.asarray((self.first < NEVER) & (self.last_untreated == -NEVER))

    @property
    def after_gap(self) -> Array:
        """Marks the units that are not seen in the period before they are first seen treated."""
        ticks = np.unique(self.ticks[self.ticks < NEVER])
        before = ticks[np.searchsorted(ticks, self.first) - 1]
        return np.asarray((self.first < NEVER) & ~self.always & (self.last_untreated < before))

    def date(self, tick: int) -> str:
        return self.time.group_names(np.flatnonzero(self.ticks == tick))[0]


class _Found(NamedTuple):
    """`usable` has the count, treated count, weight and sums by cell; `others` the first two of the other rows."""

    usable: Grouped | None
    others: Grouped | None


def _require_binary(values: Array, name: str, unit: GroupIndex, block: Block) -> None:
    if (odd := (values != 0) & (values != 1)).any():
        (label,) = unit.group_names(unit.codes(block)[odd][:1])
        raise NotAdopted(
            f"The first term is the treatment, and must be 0 or 1, but {name} is {values[odd][0]:g} for {unit.name} "
            f"{label}. For any dose, write I({name} > 0); for an adoption date, I(year >= {name}). "
            "For the effect of each unit of a dose, use " + function("ols", "fit") + " with the same effects."
        )


def _cell_sums(recipe: Recipe, dating: Recipe, unit: GroupIndex, cell: GroupIndex, first: int, block: Block) -> _Found:
    """The columns from `first` on are summed. A row that lacks only its outcome still shows when treatment began."""
    rows, name, usable, others = recipe.load(block), dating.design.names[1], None, None
    if rows.block.length:
        columns, scale = rows.matrix.toarray(), rows.sqrt_weights
        values = columns[[0, 1, 0, *range(first, len(columns))]]
        if scale is not None:
            values[:2] /= scale
            values[2:] *= scale
        _require_binary(values[1], name, unit, rows.block)
        usable = Grouped(cell.codes(rows.block), values, cell.size)
    if rows.dropped is not None and (dated := dating.load(block.take(rows.dropped))).block.length:
        _require_binary(dated.matrix.dense[1], name, unit, dated.block)
        others = Grouped(cell.codes(dated.block), dated.matrix.dense[1:2], cell.size, counted=True)
    return _Found(usable, others)


def _dating_recipe(sample: Sample, cell: GroupIndex) -> Recipe:
    """For every row that has a unit, a time and a treatment. The time stands in for the outcome."""
    design, selection = sample.design, sample.recipe.selection
    formula = replace(design.formula, terms=design.formula.terms[:1], outcome=Variable.of(Name(cell.columns[-1])))
    rows = Selection(where=selection.where, required=cell.columns, excluded=selection.excluded)
    return Recipe(Design(formula, design.learned, design.levels), rows)


def read_adoption(sample: Sample, unit: GroupIndex, time: GroupIndex, first_summed: int) -> tuple[Adoption, CellSums]:
    """One pass, which also sums the design's columns from `first_summed` on."""
    cell = crossed_index(sample.source, unit, time)
    require_memory(
        24.0 * cell.size * (4 + sample.design.width - first_summed), "The table of units and periods", "Use fewer."
    )
    visit = partial(_cell_sums, sample.recipe, _dating_recipe(sample, cell), unit, cell, first_summed)
    found = sample.source.fold(visit, sample.changed(dense=True).block_rows(cell.reach(sample.source)))
    if found is None or found.usable is None:
        raise sample.no_rows()
    table = found.usable.sums
    rows, treated = table[:2] if found.others is None else table[:2] + found.others.sums
    seen = slice(None) if rows.all() else np.flatnonzero(rows)
    cells = np.arange(cell.size)[seen]
    units, times = _cell_codes(cell, unit, time, cells)
    adoption = _adoption(unit, time, units, times, treated[seen] / rows[seen], sample.design.names[1])
    used = slice(None) if found.others is None else np.flatnonzero(table[0][seen])
    sums = table[2:, seen][:, used]
    return adoption, CellSums(cell, cells[used], units[used], times[used], sums[0], sums[1:])


def _cell_codes(cell: GroupIndex, unit: GroupIndex, time: GroupIndex, cells: Array) -> tuple[Array, Array]:
    """The unit and the time of each of `cells`."""
    grid = cells if cell.combinations is None else cell.combinations.labels[cells]
    units = grid // time.size
    times = grid - units * time.size
    return (units if unit.combinations is None else np.searchsorted(unit.combinations.labels, units)), times


def _ticks(time: GroupIndex, used: Array) -> Array:
    (levels,), ticks = time.levels, np.full(time.size, NEVER)
    values = levels.values[used]
    ticks[used] = common_clock(time.name, np.unique(values), levels.dated).ticks(values)
    return ticks


def _adoption(unit: GroupIndex, time: GroupIndex, units: Array, times: Array, shares: Array, name: str) -> Adoption:
    """From the share of treated rows in each cell."""
    ticks = _ticks(time, np.bincount(times, minlength=time.size) > 0)
    when, first, last = ticks.take(times), np.full(unit.size, NEVER), np.full(unit.size, -NEVER)
    np.minimum.at(first, units, np.where(shares > 0, when, NEVER))
    np.maximum.at(last, units, np.where(shares < 1, when, -NEVER))
    adoption = Adoption(unit, time, ticks, first, last)
    if len(broken := np.flatnonzero(last >= first)):
        raise _switching_off(adoption, broken, name)
    return adoption


def _switching_off(adoption: Adoption, broken: Array, name: str) -> NotAdopted:
    unit, one = adoption.unit, broken[adoption.unit.sort_order(broken)[:1]]
    label, start, end = unit.group_names(one)[0], int(adoption.first[one[0]]), int(adoption.last_untreated[one[0]])
    others = f", and likewise for {counted(len(broken) - 1, 'other')}" if len(broken) > 1 else ""
    if start == end:
        message: str = (
            f"{name} is both 0 and 1 for {unit.name} {label} in {adoption.date(start)}{others}. The first absorbed "
            "effect must be the unit that adopts as a whole, as in '| state^age_group + year'."
        )
    else:
        message = (
            f"{name} switches off: for {unit.name} {label} it is 1 in {adoption.date(start)} and 0 in "
            f"{adoption.date(end)}{others}. For the effect of ever having had it, keep it at 1 from then on. Or leave "
            "those rows out with " + keyword("where") + ", or use " + function("ols", "fit") + ", which takes the "
            "effect to be the same for all."
        )
    error = NotAdopted(message)
    error.share = len(broken) / np.count_nonzero(adoption.first < NEVER)
    return error
