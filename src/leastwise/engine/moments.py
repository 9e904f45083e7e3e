"""The first pass: cross-products of the working columns, and an account of the rows."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from leastwise.data.arrays import Array
from leastwise.data.blocks import Block
from leastwise.data.summaries import Spread, merge
from leastwise.design.learning import count_causes
from leastwise.engine.rows import Recipe
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError


@dataclass(eq=False)
class Moments:
    """`gram` is for columns less `shift`. `count` includes the copies of the `rows`.

    `log_weights` is the sum of log precisions, for the likelihood.
    `outcome` is the outcome's spread before any effects were absorbed.
    """

    gram: Array
    shift: Array | None
    count: int
    rows: int
    log_weights: float
    outcome: Spread | None
    checksum: Array = field(init=False)
    dropped_rows: dict[str, int] = field(init=False)

    def gram_at(self, shift: Array) -> Array:
        """The cross-products under another shift."""
        assert self.shift is not None
        move = np.zeros(len(self.gram))
        move[: len(shift)] = self.shift - shift
        half = np.outer(move, self.gram[0] + move * (self.gram[0, 0] / 2))
        return np.asarray(self.gram + half + half.T)

    def merge(self, other: "Moments") -> "Moments":
        self.gram += other.gram if self.shift is None or other.shift is self.shift else other.gram_at(self.shift)
        self.count += other.count
        self.rows += other.rows
        self.log_weights += other.log_weights
        self.outcome = merge(self.outcome, other.outcome)
        return self


def _summarise(recipe: Recipe, block: Block) -> tuple[Moments | None, dict[str, int], Array, Array]:
    rows, design = recipe.load(block), recipe.design
    causes, moments = {}, None
    if rows.dropped is not None:
        causes = count_causes(design.formula, design.levels, design.learned, recipe.selection, block.take(rows.dropped))
    if rows.block.length:
        log_weights, root = 0.0, rows.root
        if root is not None and rows.copies is None:
            log_weights = 2 * float(np.log(root).sum())
        elif root is not None and rows.copies is not None:
            log_weights = float(np.log(root * root / rows.copies) @ rows.copies)
        outcome = Spread(design.outcome(rows.block), None if root is None else root * root) if recipe.effects else None
        moments = Moments(rows.matrix.gram(), rows.shift, rows.count, rows.block.length, log_weights, outcome)
    return moments, causes, rows.checksum, np.abs(rows.checksum)


def take_moments(sample: Sample) -> Moments:
    result = sample.source.fold(partial(_summarise, sample.recipe), sample.block_rows())
    if result is None or result[0] is None:
        raise sample.no_rows()
    moments: Moments = result[0]
    moments.dropped_rows, moments.checksum = result[1:3]
    sample.verify(*result[2:])
    if not np.isfinite(moments.gram.trace()):
        column = min(int(np.argmin(np.isfinite(moments.gram.diagonal()))), sample.design.width - 1)
        raise LeastwiseError(f"The values of {sample.design.names[column]} are too large to square. Rescale them.")
    sizes = result[3][: sample.design.dense_width]
    if sizes.min() < 1e-130 and (tiny := (sizes > 0) & (sizes < 1e-130)).any():
        name = sample.design.names[sample.design.dense_columns[np.argmax(tiny)]]
        raise LeastwiseError(f"The values of {name} are too small to square. Rescale them.")
    return moments
