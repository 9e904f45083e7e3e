"""The table of units by periods, on which the comparisons are made."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leastwise.blocks.accumulators import distinct
from leastwise.blocks.arrays import Array
from leastwise.blocks.columns import Numbers
from leastwise.blocks.levels import GroupIndex
from leastwise.design.selection import Cause, InGroups, SetAside
from leastwise.engine.cells import CellTally
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.estimators.did.adoption import NEVER, Adoption, CellSums

ALWAYS_TREATED, ALL_TREATED = Cause("always treated"), Cause("in a period with no untreated unit")
OUTSIDE_WINDOW, NO_COMPARISON = Cause("outside the window"), Cause("with no comparison")


@dataclass(frozen=True, eq=False)
class Clusters:
    """`of_unit` numbers each unit's cluster from 0 to `size`. It is None where the units are the clusters."""

    size: int
    of_unit: Array | None = None

    @classmethod
    def holding_units(cls, sample: Sample, unit: GroupIndex, keys: tuple[GroupIndex, ...]) -> "Clusters | None":
        """None unless the `keys` are one way of clustering that keeps each unit whole."""
        if keys == (unit,):
            return cls(unit.size)
        if len(keys) != 1 or not (cells := sample.fold(partial(_pairs, unit, keys[0])).cells).nested(0, 1):
            return None
        of_unit = np.zeros(unit.size, np.intp)
        of_unit[cells.codes[0]] = cells.codes[1]
        return cls(keys[0].size, of_unit)

    def of(self, units: Array) -> Array:
        return units if self.of_unit is None else self.of_unit.take(units)

    def totals(self, by_unit: Array) -> Array:
        """From rows × units to rows × clusters."""
        return (
            by_unit
            if self.of_unit is None
            else np.array([np.bincount(self.of_unit, row, self.size) for row in by_unit])
        )

    def weights(self, units: Array, weights: Array, bins: Array | None = None, *, once: bool = True) -> Array:
        """For each cell, the weight of its whole cluster in its bin. `once` says that no unit repeats in a bin."""
        if self.of_unit is None and once:
            return weights
        pairs = (
            self.of(units)
            if bins is None
            else Numbers(bins.astype(np.int64) * self.size + self.of(units)).coded().codes
        )
        return np.bincount(pairs, weights).take(pairs)


def _pairs(unit: GroupIndex, cluster: GroupIndex, rows: Rows) -> CellTally:
    return CellTally([unit.codes(rows.block), cluster.codes(rows.block)], (unit.size, cluster.size), None, None)


@dataclass(frozen=True, eq=False)
class Panel:
    """One entry for each unit and period that has usable rows. `cells` are their codes under `key`.

    `times` are levels of the time column. `means` are columns × cells, with the outcome last.
    The treatment may act from `anticipation` periods before its adoption.
    """

    adoption: Adoption
    anticipation: int
    key: GroupIndex
    cells: Array
    units: Array
    times: Array
    weights: Array
    means: Array

    @classmethod
    def of(cls, adoption: Adoption, anticipation: int, table: CellSums) -> "Panel":
        key, cells, units, times, weights, sums = table
        return cls(adoption, anticipation, key, cells, units, times, weights, sums / weights)

    @cached_property
    def events(self) -> Array:
        """Periods since adoption, and far below zero for a unit that never adopts."""
        return np.asarray(self.adoption.ticks.take(self.times) - self.adoption.first.take(self.units))

    @cached_property
    def exposed(self) -> Array:
        """Marks the cells that the treatment may affect."""
        return np.asarray(self.events >= -self.anticipation)

    @cached_property
    def exposed_cells(self) -> Array:
        return np.flatnonzero(self.exposed)

    @cached_property
    def present(self) -> Array:
        """The units that have cells."""
        return distinct(self.units)

    @cached_property
    def dates(self) -> Array:
        """The distinct times of adoption, in order, which name the cohorts. The last is NEVER."""
        first = self.adoption.first
        return np.append(distinct(first[first < NEVER]), NEVER)

    @cached_property
    def cohorts(self) -> Array:
        """By unit."""
        return np.asarray(np.searchsorted(self.dates, self.adoption.first))

    def take(self, kept: Array) -> "Panel":
        arrays = {
            name: getattr(self, name).compress(kept, axis=-1)
            for name in ("cells", "units", "times", "weights", "means")
        }
        return replace(self, **arrays)

    def marking(self, marked: Array) -> InGroups:
        """The rows of some of the cells."""
        return InGroups(self.key, self.by_code(marked))

    def by_code(self, values: Array) -> Array:
        """From cells to all the groups of `key`, so that rows can look them up."""
        if len(self.cells) == self.key.size:
            return values
        spread = np.zeros((*values.shape[:-1], self.key.size), values.dtype)
        spread[..., self.cells] = values
        return spread

    def of_cells(self, by_code: Array) -> Array:
        return by_code if len(self.cells) == self.key.size else by_code.take(self.cells, axis=-1)

    def comparable(self, window: tuple[int, int] | None) -> tuple["Panel", list[SetAside]]:
        """Without the cells that cannot have a comparison or are not asked for, and why each was left out."""
        untreated = np.bincount(self.times, ~self.exposed, self.adoption.time.size)
        causes = {}
        if self.adoption.always.any():
            causes[ALWAYS_TREATED] = self.adoption.always.take(self.units)
        if not untreated.all():
            causes[ALL_TREATED] = (untreated == 0).take(self.times)
        if window:
            causes[OUTSIDE_WINDOW] = self.exposed & ((self.events < window[0]) | (self.events > window[1]))
        if not (causes := {cause: marked for cause, marked in causes.items() if marked.any()}):
            return self, []
        kept = ~np.any(list(causes.values()), axis=0)
        return self.take(kept), [(cause, self.marking(marked)) for cause, marked in causes.items()]
