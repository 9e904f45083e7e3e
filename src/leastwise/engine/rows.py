"""Turn a block into working columns: drop unusable rows, shift, absorb, weigh and whiten."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from leastwise.blocks import one_reading
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex
from leastwise.design.design import Design
from leastwise.design.matrix import Matrix
from leastwise.design.selection import Selection, either

_PROBE_PERIOD = 1021
# Places in a block, as shares of it, that no period in the data lines up with.
_SCATTERED = np.sqrt(np.arange(2, 33) * np.pi) * 7 % 1
HELD_CELLS = 500_000


@dataclass(slots=True)
class Rows:
    """The usable rows of a block.

    `matrix` holds the working columns: the design's, less `shift` and any absorbed effects, times `sqrt_weights`.
    `sqrt_weights` is √(weight × copies), and `frequencies` is the frequency weight; None stands for ones.
    `checksum` fingerprints the raw values. `dropped` lists the rows of the original block that were left out.
    `loss` is the weighted sum of those of a reweighting.
    """

    block: Block
    matrix: Matrix
    sqrt_weights: Array | None
    frequencies: Array | None
    shift: Array | None
    checksum: Array
    dropped: Array | None
    loss: float = 0.0

    @property
    def count(self) -> int:
        return self.block.length if self.frequencies is None else int(self.frequencies.sum())

    @property
    def copies(self) -> Array:
        """The frequency weights, spelled out even if they are all one."""
        return np.ones(self.block.length) if self.frequencies is None else self.frequencies

    def take(self, kept: Array) -> "Rows":
        sqrt_weights, frequencies = (
            None if values is None else values[kept] for values in (self.sqrt_weights, self.frequencies)
        )
        return Rows(
            self.block.take(kept),
            self.matrix.take(kept),
            sqrt_weights,
            frequencies,
            self.shift,
            self.checksum,
            self.dropped,
        )


Loader = Callable[[Block], Rows]


class Whitening(ABC):
    """A GLS transformation of the rows. It sets `sqrt_weights` to each row's own factor."""

    @abstractmethod
    def __call__(self, load: Loader, block: Block) -> Rows: ...

    def for_columns(self, fold: Callable[[Callable[[Rows], Any]], Any]) -> "Whitening":
        """For the same rows with other columns, over which `fold` makes a pass before whitening."""
        return self


class Reweighting(Protocol):
    """One step of iteratively reweighted least squares: from a block's design, its working weights and outcome.

    The third value is each row's loss, if that is to be summed.
    """

    def __call__(self, block: Block, matrix: Matrix) -> tuple[Array, Array, Array | None]: ...


def _typical_rows(length: int, sqrt_weights: Array | None) -> Array:
    """A few rows of a block, drawn by weight. A centre far from the heavy rows would round away their digits."""
    if sqrt_weights is None:
        return np.asarray(_SCATTERED * length, np.intp)
    cumulative = np.cumsum(sqrt_weights * sqrt_weights)
    return np.asarray(np.searchsorted(cumulative, _SCATTERED * cumulative[-1]).clip(max=length - 1))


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
    effects: tuple[tuple[GroupIndex, Array], ...] = ()
    extras: tuple[Callable[[Block, Matrix], Array], ...] = ()
    whitening: Whitening | None = None
    reweighting: Reweighting | None = None
    dense: bool = False

    def load(self, block: Block) -> Rows:
        return self._load(block) if self.whitening is None else self.whitening(self._load, block)

    def _load(self, block: Block) -> Rows:
        rows = self._read(block) if (held := one_reading.held.get()) is None else self._recall(held, block)
        rows.shift = self.shift
        if rows.block.length:
            if self.reweighting is not None:
                weights, rows.matrix.dense[-1], losses = self.reweighting(rows.block, rows.matrix)
                if losses is not None:
                    rows.loss = float(losses.sum() if rows.sqrt_weights is None else losses.dot(rows.sqrt_weights**2))
                rows.sqrt_weights = (
                    np.sqrt(weights) if rows.sqrt_weights is None else rows.sqrt_weights * np.sqrt(weights)
                )
            rows.shift = self._shifted(rows.matrix, rows.sqrt_weights)
            if self.dense or self.extras or self.effects:
                rows.matrix = self._completed(rows.block, rows.matrix)
            if rows.sqrt_weights is not None:
                rows.matrix.dense *= rows.sqrt_weights
        return rows

    def _recall(self, held: dict[Any, Rows], block: Block) -> Rows:
        if block.length < block.chunk.length or block.length * self.design.dense_width > HELD_CELLS:
            return self._read(block)
        # One chunk at a time, or a stream of short batches would all be kept.
        if (key := (self.design, self.selection)) not in held or held[key].block.chunk is not block.chunk:
            held[key] = self._read(block)
        rows, matrix = held[key], held[key].matrix
        matrix = Matrix(matrix.dense.copy(), matrix.indicators, matrix.places)
        return Rows(rows.block, matrix, rows.sqrt_weights, rows.frequencies, None, rows.checksum, rows.dropped)

    def _read(self, block: Block) -> Rows:
        """The usable rows, with the design's own columns."""
        matrix, unwanted = self.design.build(block)
        weight, frequencies, excluded = self.selection.weigh(block)
        probe = _probe(block)
        unwanted = either(unwanted, excluded)
        # One product both fingerprints the block and shows which columns have missing values.
        sums = matrix.dense.dot(probe)
        if not math.isfinite(sum(sums.tolist())):
            unwanted = either(unwanted, *(~np.isfinite(matrix.dense[at]) for at in np.flatnonzero(~np.isfinite(sums))))
        dropped = None
        if unwanted is not None and len(lost := unwanted.nonzero()[0]):
            kept, dropped = (~unwanted).nonzero()[0], lost
            block, matrix, probe = block.take(kept), matrix.take(kept), probe.take(kept)
            weight, frequencies = (None if values is None else values.take(kept) for values in (weight, frequencies))
            sums = matrix.dense.dot(probe)
        others = [group.codes for group in matrix.indicators] + ([] if weight is None else [weight])
        if self.selection.time is not None:
            others.append(block.floats(self.selection.time))
        checksum = np.concatenate([sums, list(map(probe.dot, others))]) if others else sums
        return Rows(block, matrix, None if weight is None else np.sqrt(weight), frequencies, None, checksum, dropped)

    def _shifted(self, matrix: Matrix, sqrt_weights: Array | None) -> Array | None:
        """Subtract a typical value from each column, so that cross-products keep their digits."""
        if not self.design.formula.intercept:
            return None
        shift = self.shift
        if shift is None:
            shift = np.zeros(self.design.width)
            # A median of a few rows is cheap, and an outlier cannot make it round the others away.
            some = matrix.dense.take(_typical_rows(matrix.dense.shape[1], sqrt_weights), axis=1)
            some.sort()
            shift[matrix.places] = some[:, some.shape[1] // 2]
            shift[0] = 0.0
        matrix.dense -= shift[matrix.places, None]
        return shift

    def _completed(self, block: Block, matrix: Matrix) -> Matrix:
        dense = matrix.toarray()
        for extra in self.extras:
            dense = np.vstack([dense, extra(block, Matrix(dense))])
        # One effect after another: the first carries any large offset, which rounding must not mix into the rest.
        for key, table in self.effects:
            dense[1:] -= key.loaded(table.T.take(key.codes(block), axis=1, mode="wrap"), block)
        return Matrix(dense)
