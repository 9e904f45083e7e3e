"""Turn a block into working columns: drop unusable rows, shift, absorb, weigh and whiten."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import iadd
from typing import Protocol

import numpy as np

from leastwise.data.arrays import Array
from leastwise.data.blocks import Block
from leastwise.data.levels import Key
from leastwise.design.design import Design
from leastwise.design.matrix import Matrix
from leastwise.design.selection import Selection, either

_PROBE_PERIOD = 1021


@dataclass(slots=True)
class Rows:
    """The usable rows of a block.

    `matrix` holds the working columns: the design's, less `shift` and any absorbed effects, times `root`.
    `root` is √(weight × copies), and `copies` is the frequency weight; None stands for ones.
    `checksum` fingerprints the raw values. `dropped` lists the rows of the original block that were left out.
    """

    block: Block
    matrix: Matrix
    root: Array | None
    copies: Array | None
    shift: Array | None
    checksum: Array
    dropped: Array | None

    @property
    def count(self) -> int:
        return self.block.length if self.copies is None else int(self.copies.sum())

    def take(self, kept: Array) -> "Rows":
        root, copies = (None if values is None else values[kept] for values in (self.root, self.copies))
        return Rows(
            self.block.take(kept), self.matrix.take(kept), root, copies, self.shift, self.checksum, self.dropped
        )


Loader = Callable[[Block], Rows]


class Whitening(Protocol):
    """A GLS transformation of the rows. It sets `root` to each row's own factor."""

    def __call__(self, load: Loader, block: Block) -> Rows: ...


@lru_cache
def _scattered(length: int) -> Array:
    """A few places in a block, that no period in the data lines up with."""
    return np.asarray(np.sqrt(np.arange(2, 33) * np.pi) * 7 % 1 * length).astype(np.intp)


@lru_cache
def _probe_table(size: int) -> Array:
    return np.resize(0.5 + (np.arange(_PROBE_PERIOD) ** 2 * 0.6180339887498949) % 1, size + _PROBE_PERIOD)


def _probe(block: Block) -> Array:
    """Fixed, irregular weights by input row, so that a checksum notices rows that have moved."""
    if not isinstance(block.rows, slice) or block.chunk.positions is not None:
        return _probe_table(0).take(block.positions % _PROBE_PERIOD)
    start = (block.chunk.offset + block.rows.start) % _PROBE_PERIOD
    return _probe_table(1 << block.length.bit_length())[start : start + block.length]


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that a worker needs to load a block.

    `shift` is subtracted from the design's columns; until it is known, each block uses its own.
    `effects` pairs each absorbed key with its table of groups × columns.
    `extras` each append columns, computed from the block and its shifted, unweighted columns so far.
    `dense` turns indicators into ordinary columns.
    """

    design: Design
    selection: Selection
    shift: Array | None = None
    effects: tuple[tuple[Key, Array], ...] = ()
    extras: tuple[Callable[[Block, Matrix], Array], ...] = ()
    whitening: Whitening | None = None
    dense: bool = False

    def load(self, block: Block) -> Rows:
        return self._load(block) if self.whitening is None else self.whitening(self._load, block)

    def _load(self, block: Block) -> Rows:
        matrix, unwanted = self.design.build(block)
        weight, copies, excluded = self.selection.weigh(block)
        probe = _probe(block)
        unwanted = either(unwanted, excluded)
        # One product both fingerprints the block and shows whether any value is missing.
        sums = matrix.dense.dot(probe)
        if not math.isfinite(sum(sums.tolist())):
            unwanted = either(unwanted, matrix.incomplete())
        dropped = None
        if unwanted is not None and unwanted.any():
            kept, dropped = np.flatnonzero(~unwanted), np.flatnonzero(unwanted)
            block, matrix, probe = block.take(kept), matrix.take(kept), probe[kept]
            weight, copies = (None if values is None else values[kept] for values in (weight, copies))
            sums = matrix.dense.dot(probe)
        others = [probe.dot(group.codes) for group in matrix.indicators] + (
            [] if weight is None else [probe.dot(weight)]
        )
        if self.selection.time is not None:
            others.append(probe.dot(block.floats(self.selection.time)))
        checksum = np.concatenate([sums, others]) if others else sums
        root = None if weight is None else np.sqrt(weight)
        if not block.length:
            return Rows(block, matrix, root, copies, self.shift, checksum, dropped)
        shift = self._shifted(matrix)
        if self.dense or self.extras or self.effects:
            matrix = self._completed(block, matrix)
        if root is not None:
            matrix.dense *= root
        return Rows(block, matrix, root, copies, shift, checksum, dropped)

    def _shifted(self, matrix: Matrix) -> Array | None:
        """Subtract a typical value from each column, so that cross-products keep their digits."""
        if not self.design.formula.intercept:
            return None
        shift = self.shift
        if shift is None:
            shift = np.zeros(self.design.width)
            # A median of a few rows is cheap, and an outlier cannot make it round the others away.
            some = matrix.dense.take(_scattered(matrix.dense.shape[1]), axis=1)
            some.sort()
            shift[matrix.places] = some[:, some.shape[1] // 2]
            shift[0] = 0.0
        matrix.dense -= shift[matrix.places, None]
        return shift

    def _completed(self, block: Block, matrix: Matrix) -> Matrix:
        dense = matrix.toarray()
        for extra in self.extras:
            dense = np.vstack([dense, extra(block, Matrix(dense))])
        values = (table.take(key.codes(block), axis=0) for key, table in self.effects)
        # The first effect carries any large offset, so it is taken off alone, before rounding can mix it in.
        for part in (next(values), reduce(iadd, values)) if len(self.effects) > 1 else values:
            dense[1:] -= part.T
        return Matrix(dense)
