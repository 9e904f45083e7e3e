"""The first pass over a sample, which gives its moments."""

from functools import partial

import numpy as np

from leastwise.blocks.chunks import Block
from leastwise.design.selection import Cause, Selection
from leastwise.engine.fingerprint import Checksum
from leastwise.engine.moments import BlockMoments, Moments, summarise
from leastwise.engine.rows import Recipe
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError


def take_moments(sample: Sample) -> Moments:
    return concluded(sample, sample.source.fold(partial(summarise, sample.recipe), sample.block_rows()))


def concluded(sample: Sample, summary: BlockMoments | None) -> Moments:
    """The moments of a whole pass, once they are known to be usable."""
    if summary is None or (moments := summary.moments) is None:
        raise sample.no_rows()
    moments.dropped_rows, moments.checksum = summary.dropped, summary.checksum.sums
    sample.fingerprint.verify(summary.checksum)
    if not np.isfinite(moments.gram.trace()):
        column = min(int(np.argmin(np.isfinite(moments.gram.diagonal()))), sample.design.width - 1)
        raise LeastwiseError(f"The values of {sample.design.names[column]} are too large to square. Rescale them.")
    sizes = summary.checksum.sizes[: sample.design.dense_width]
    if sizes.min() < 1e-130 and (tiny := (sizes > 0) & (sizes < 1e-130)).any():
        name = sample.design.names[sample.design.dense_columns[np.argmax(tiny)]]
        raise LeastwiseError(f"The values of {name} are too small to square. Rescale them.")
    return moments


def _summarise_unwanted(recipe: Recipe, selection: Selection, block: Block) -> BlockMoments | None:
    unwanted = selection.weigh(block)[2]
    return summarise(recipe, block.take(unwanted.nonzero()[0])) if unwanted is not None and unwanted.any() else None


def less_singletons(sample: Sample, whole: Moments, recipe: Recipe) -> Moments | None:
    """The account of `sample`, from the `whole` that `recipe` gave before the singletons were known.

    Only the singletons are loaded. They stay in `gram`, from which their own effects take them out.
    None if they hold so much of the outcome's spread that the rest would lose digits.
    """
    singletons = sample.source.fold(partial(_summarise_unwanted, recipe, sample.recipe.selection), 1 << 19)
    assert singletons and singletons.moments and singletons.moments.outcome and whole.outcome
    part, checksum = singletons.moments, singletons.checksum.sums
    outcome, gram = whole.outcome.without(singletons.moments.outcome), whole.gram.copy()
    gram[0, 0] -= part.gram[0, 0]
    if not (outcome.squares > whole.outcome.squares / 100 and gram[0, 0] > whole.gram[0, 0] / 100):
        return None
    count, rows, log_weights = whole.count - part.count, whole.rows - part.rows, whole.log_weights - part.log_weights
    causes = whole.dropped_rows | {Cause("singleton"): part.rows}
    left = Checksum(whole.checksum - checksum, np.abs(whole.checksum) + np.abs(checksum))
    return concluded(sample, BlockMoments(Moments(gram, None, count, rows, log_weights, outcome), causes, left))
