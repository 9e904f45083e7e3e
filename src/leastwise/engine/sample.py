"""The rows of one fit, and passes over them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Generic

import numpy as np

from leastwise.blocks import sources
from leastwise.blocks.accumulators import S, merge
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.machine import core_count
from leastwise.blocks.sources import Source
from leastwise.design.design import Design
from leastwise.design.learning import no_rows_left
from leastwise.design.matrix import Matrix
from leastwise.design.selection import SetAside
from leastwise.engine.clock import Clock
from leastwise.engine.fingerprint import Checksum, Fingerprint
from leastwise.engine.fixed_effects import FixedEffects
from leastwise.engine.moments import Census
from leastwise.engine.ordering import Ignored, Times, in_time_order, panel_clock
from leastwise.engine.rows import Recipe, Rows
from leastwise.errors import DataChanged, LeastwiseError

BLOCK_CELLS = 400_000
MAX_BLOCK_CELLS = 2_000_000


def _panel_clocks(time: str, panel: tuple[str, ...], ignored: Ignored, block: Block) -> list[Clock]:
    """Gathered rows are one block, so the list has one entry."""
    return [panel_clock(time, panel, ignored, block)]


@dataclass(frozen=True, eq=False)
class Timeline:
    """The time column of a source, and the columns that name a panel's unit. Sorting waits until it is needed."""

    source: Source
    time: str
    panel: tuple[str, ...] = ()
    ignored: Ignored = None

    @cached_property
    def times(self) -> Times:
        return Times(self.source, self.time, self.ignored)

    @cached_property
    def calendar(self) -> Clock:
        """The clock of all the times together, which takes no more than a pass."""
        return self.times.clock()

    @cached_property
    def clock(self) -> Clock:
        """The clock by which each unit advances. Units may be dated apart, as fiscal years are."""
        if not self.panel:
            return self.calendar
        clocks = self._gathered.fold_chunks(partial(_panel_clocks, self.time, self.panel, self.ignored))
        assert clocks is not None
        return clocks[0]

    @property
    def is_regular(self) -> bool:
        """Whether the times have a clock. Some fits need none."""
        with suppress(LeastwiseError):
            return self.clock is not None
        return False

    @cached_property
    def _gathered(self) -> Source:
        return self.source.gathered("Putting rows in time order")

    @cached_property
    def ordered(self) -> Source:
        arrange = partial(in_time_order, self.clock, self.panel, self.ignored)
        return self._gathered.gathered("Putting rows in time order", arrange)


@dataclass
class _Verifiable(Generic[S]):
    """What a pass asked for, None where no row was usable, beside the checksum of the rows read."""

    summary: S | None
    checksum: Checksum

    def merge(self, other: "_Verifiable[S]") -> "_Verifiable[S]":
        return _Verifiable(merge(self.summary, other.summary), merge(self.checksum, other.checksum))


def _visit(recipe: Recipe, function: Callable[[Rows], S | None], block: Block) -> _Verifiable[S]:
    rows = recipe.load(block)
    return _Verifiable(function(rows) if rows.block.length else None, Checksum.of(rows.checksum))


def _visit_with_past(recipe: Recipe, function: Callable[[Rows, int], S], reach: int, block: Block) -> _Verifiable[S]:
    assert isinstance(block.rows, slice)
    start, begin = block.rows.start, max(0, block.rows.start - reach)
    rows = recipe.load(Block(block.chunk, slice(begin, block.rows.stop)))
    past = recipe.load(Block(block.chunk, slice(begin, start))) if begin < start else None
    first, sums = (past.block.length, rows.checksum - past.checksum) if past else (0, rows.checksum)
    summary = function(rows, first) if first < rows.block.length else None
    return _Verifiable(summary, Checksum(sums, np.abs(rows.checksum)))


@dataclass(frozen=True, eq=False)
class Sample:
    """A source and the recipe for its blocks.

    `keys` index the groups of the absorbed effects, clusters and `panel`, by their columns.
    `grouping` is the first of the clusters that the call names, or else its panel.
    `census` holds what the pass that found the effects learned of the columns, which spares `factorise` a pass.
    `fixed_block_rows` overrides the size of blocks, for a method that needs all the rows at once.
    `universal` names the times in a zone that count in UTC. `notes` say how doubtful cells were read.
    """

    source: Source
    recipe: Recipe
    timeline: Timeline | None = None
    fixed_effects: FixedEffects | None = None
    keys: Mapping[tuple[str, ...], GroupIndex] = field(default_factory=dict)
    census: Census | None = None
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    fixed_block_rows: int = 0
    universal: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    panel: tuple[str, ...] = ()
    grouping: tuple[str, ...] = ()

    @property
    def design(self) -> Design:
        return self.recipe.design

    def block_rows(self, groups: int = 0) -> int:
        """Blocks that stay in cache, or longer ones when they are summed into a table of many `groups`."""
        if self.fixed_block_rows:
            return self.fixed_block_rows
        width = self.design.width if self.recipe.dense or self.recipe.extras else self.design.dense_width
        rows = max(BLOCK_CELLS // width, 2048, min(max(4 * groups, 6144), MAX_BLOCK_CELLS // width))
        return min(rows, sources.BLOCK_ROWS * (8 if groups > sources.BLOCK_ROWS else 1))

    def fold(self, function: Callable[[Rows], S | None], block_rows: int = 0) -> S:
        """One pass: the summaries that `function` gives for the usable rows of each block, merged."""
        visit: Callable[[Block], _Verifiable[S]] = partial(_visit, self.recipe, function)
        return self._verified(self.source.fold(visit, block_rows or self.block_rows()))

    def fold_by_chunk(self, function: Callable[[Rows], S]) -> Iterator[tuple[Chunk, S | None]]:
        """As `fold`, handing over each chunk's summary as it is ready. A change in the data is raised at the end."""
        visit: Callable[[Block], _Verifiable[S]] = partial(_visit, self.recipe, function)
        checksum = None
        for chunk in self.source.chunks():
            if result := sources.fold_chunk(chunk, visit, self.block_rows(), core_count()):
                checksum = merge(checksum, result.checksum)
                yield chunk, result.summary
        if checksum is None:
            raise DataChanged
        self.fingerprint.verify(checksum)

    def _verified(self, result: _Verifiable[S] | None) -> S:
        if result is not None:
            self.fingerprint.verify(result.checksum)
        if result is None or result.summary is None:
            raise self.no_rows()
        return result.summary

    def no_rows(self) -> LeastwiseError:
        design = self.design
        return no_rows_left(self.source, design.formula, design.levels, design.learned, self.recipe.selection)

    def fold_in_time(self, function: Callable[[Rows, int], S], reach: int) -> S:
        """One pass in time order. `function(rows, first)` gets each block's own rows from position `first` on,
        after those of the `reach` steps before them; `rows.block.ticks` are their times."""
        ordered = self.in_time_order()
        visit = partial(_visit_with_past, ordered.recipe, function, reach)
        return self._verified(
            ordered.source.fold(visit, self.fixed_block_rows or max(min(self.block_rows(), 16_384), 8 * reach))
        )

    def in_time_order(self) -> "Sample":
        assert self.timeline is not None
        return replace(self, source=self.timeline.ordered)

    def changed(self, **changes: Any) -> "Sample":
        """The same rows under a changed recipe."""
        return replace(self, recipe=replace(self.recipe, **changes), census=None)

    def without(self, *more: SetAside) -> "Sample":
        """Fewer rows under the same recipe."""
        return replace(self.changed(selection=self.recipe.selection.without(*more)), fingerprint=Fingerprint())

    def raw(self) -> "Sample":
        """The same rows with the design's own columns: not shifted, absorbed, whitened or reweighted."""
        return self.changed(
            shift=np.zeros(self.design.width), effects=(), whitening=None, reweighting=None, dense=False
        )

    def extended(self, extra: Callable[[Block, Matrix], Array]) -> "Sample":
        """With more columns after the outcome, which `factorise` then absorbs, weighs and whitens like the rest."""
        plain, whitening = (
            self.changed(extras=(*self.recipe.extras, extra), effects=(), whitening=None),
            self.recipe.whitening,
        )
        return plain.changed(whitening=whitening.for_columns(plain.fold)) if whitening else plain
