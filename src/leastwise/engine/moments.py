"""Cross-products of the working columns, and an account of the rows."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import RunningVariance, merge
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.learning import count_causes
from leastwise.design.selection import Cause
from leastwise.engine.fingerprint import Checksum
from leastwise.engine.rows import Recipe, Rows


@dataclass(eq=False)
class Moments:
    """`gram` is for columns less `shift`. `count` includes the copies of the `rows`.

    `shift_weight` is the total weight of the block that gave the shift.
    `log_weights` is the sum of log precisions, for the likelihood.
    `outcome` is the outcome's spread before any effects were absorbed. `loss` is that of a reweighting.
    """

    gram: Array
    shift: Array | None
    count: int
    rows: int
    log_weights: float
    outcome: RunningVariance | None
    loss: float = 0.0
    checksum: Array = field(init=False)
    dropped_rows: dict[Cause, int] = field(init=False)
    shift_weight: float = field(init=False)

    def __post_init__(self) -> None:
        self.shift_weight = float(self.gram[0, 0])

    def gram_at(self, shift: Array) -> Array:
        """The cross-products under another shift."""
        assert self.shift is not None
        move = np.zeros(len(self.gram))
        move[: len(shift)] = self.shift - shift
        half = np.outer(move, self.gram[0] + move * (self.gram[0, 0] / 2))
        return np.asarray(self.gram + half + half.T)

    def merge(self, other: "Moments") -> "Moments":
        if self.shift is not None and other.shift is not None and other.shift_weight > 2 * self.shift_weight:
            # The heaviest block's centre is near the centre of all the rows, wherever the light ones lie.
            self.gram, self.shift, self.shift_weight = self.gram_at(other.shift), other.shift, other.shift_weight
        self.gram += other.gram if self.shift is None or other.shift is self.shift else other.gram_at(self.shift)
        self.count += other.count
        self.rows += other.rows
        self.log_weights += other.log_weights
        self.loss += other.loss
        self.outcome = merge(self.outcome, other.outcome)
        return self


class BlockMoments(NamedTuple):
    """`moments` is None if no row is usable. `dropped` counts the others by cause."""

    moments: Moments | None
    dropped: dict[Cause, int]
    checksum: Checksum


def summarise(recipe: Recipe, block: Block, rows: Rows | None = None) -> BlockMoments:
    """`rows` are the block's, if they are loaded already."""
    rows, design = rows or recipe.load(block), recipe.design
    causes, moments = {}, None
    if rows.dropped is not None:
        causes = count_causes(design.formula, design.levels, design.learned, recipe.selection, block.take(rows.dropped))
    if rows.block.length:
        # Working weights are no precisions, and a working outcome has no spread worth knowing.
        log_weights, sqrt_weights, outcome = 0.0, None if recipe.reweighting else rows.sqrt_weights, None
        if sqrt_weights is not None and rows.frequencies is None:
            log_weights = 2 * float(np.log(sqrt_weights).sum())
        elif sqrt_weights is not None and rows.frequencies is not None:
            log_weights = float(np.log(sqrt_weights * sqrt_weights / rows.frequencies) @ rows.frequencies)
        if design.formula.effects and not recipe.reweighting:
            outcome = RunningVariance.of(
                design.outcome(rows.block), None if sqrt_weights is None else sqrt_weights * sqrt_weights
            )
        moments = Moments(
            rows.matrix.gram(), rows.shift, rows.count, rows.block.length, log_weights, outcome, rows.loss
        )
    return BlockMoments(moments, causes, Checksum.of(rows.checksum))


@dataclass(frozen=True, eq=False)
class Census:
    """What the first pass learned of the columns under `recipe`. `sums` and `drifts` are by solved effect."""

    recipe: Recipe
    moments: Moments
    sums: list[Array]
    drifts: Array
