"""The first pass: cross-products of the working columns, and an account of the rows."""

from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from leastwise.blocks.accumulators import Spread, merge
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.learning import count_causes
from leastwise.design.selection import Selection
from leastwise.engine.rows import Recipe, Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError


@dataclass(eq=False)
class Moments:
    """`gram` is for columns less `shift`. `count` includes the copies of the `rows`.

    `shift_weight` is the total weight of the block that gave the shift.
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
        self.outcome = merge(self.outcome, other.outcome)
        return self


# The moments, the rows left out by cause, and the checksum with its size.
Summary: TypeAlias = tuple[Moments | None, dict[str, int], Array, Array]


def summarise(recipe: Recipe, block: Block, rows: Rows | None = None) -> Summary:
    """`rows` are the block's, if they are loaded already."""
    rows, design = rows or recipe.load(block), recipe.design
    causes, moments = {}, None
    if rows.dropped is not None:
        causes = count_causes(design.formula, design.levels, design.learned, recipe.selection, block.take(rows.dropped))
    if rows.block.length:
        log_weights, root, outcome = 0.0, rows.root, None
        if root is not None and rows.copies is None:
            log_weights = 2 * float(np.log(root).sum())
        elif root is not None and rows.copies is not None:
            log_weights = float(np.log(root * root / rows.copies) @ rows.copies)
        if design.formula.effects:
            outcome = Spread(design.outcome(rows.block), None if root is None else root * root)
        moments = Moments(rows.matrix.gram(), rows.shift, rows.count, rows.block.length, log_weights, outcome)
    return moments, causes, rows.checksum, np.abs(rows.checksum)


def take_moments(sample: Sample) -> Moments:
    return concluded(sample, sample.source.fold(partial(summarise, sample.recipe), sample.block_rows()))


def concluded(sample: Sample, summary: Summary | None) -> Moments:
    """The moments of a whole pass, once they are known to be usable."""
    if summary is None or (moments := summary[0]) is None:
        raise sample.no_rows()
    moments.dropped_rows, moments.checksum = summary[1:3]
    sample.verify(*summary[2:])
    if not np.isfinite(moments.gram.trace()):
        column = min(int(np.argmin(np.isfinite(moments.gram.diagonal()))), sample.design.width - 1)
        raise LeastwiseError(f"The values of {sample.design.names[column]} are too large to square. Rescale them.")
    sizes = summary[3][: sample.design.dense_width]
    if sizes.min() < 1e-130 and (tiny := (sizes > 0) & (sizes < 1e-130)).any():
        name = sample.design.names[sample.design.dense_columns[np.argmax(tiny)]]
        raise LeastwiseError(f"The values of {name} are too small to square. Rescale them.")
    return moments


def _summarise_unwanted(recipe: Recipe, selection: Selection, block: Block) -> Summary | None:
    unwanted = selection.weigh(block)[2]
    return summarise(recipe, block.take(unwanted.nonzero()[0])) if unwanted is not None and unwanted.any() else None


def less_singletons(sample: Sample, whole: Moments, recipe: Recipe) -> Moments | None:
    """The account of `sample`, from the `whole` that `recipe` gave before the singletons were known.

    Only the singletons are loaded. They stay in `gram`, from which their own effects take them out.
    None if they hold so much of the outcome's spread that the rest would lose digits.
    """
    part, _, checksum, _ = sample.source.fold(partial(_summarise_unwanted, recipe, sample.recipe.selection), 1 << 19)
    assert whole.outcome is not None
    outcome, gram = whole.outcome.without(part.outcome), whole.gram.copy()
    gram[0, 0] -= part.gram[0, 0]
    if not (outcome.squares > whole.outcome.squares / 100 and gram[0, 0] > whole.gram[0, 0] / 100):
        return None
    count, rows, log_weights = whole.count - part.count, whole.rows - part.rows, whole.log_weights - part.log_weights
    causes = whole.dropped_rows | {"singleton": part.rows}
    size = np.abs(whole.checksum) + np.abs(checksum)
    return concluded(
        sample, (Moments(gram, None, count, rows, log_weights, outcome), causes, whole.checksum - checksum, size)
    )
