"""The linear predictor of a solution, for any rows."""

from dataclasses import dataclass

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex
from leastwise.design.evaluate import evaluate
from leastwise.design.matrix import Matrix
from leastwise.engine.sample import Sample
from leastwise.estimators.solution import Solution
from leastwise.formula.expressions import Expression


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """`coef` is by design column. `effects` has a value for each group, NaN for one with no rows in the fit.

    The first effect carries the level, and each other one but the slopes averages zero over the rows.
    An effect whose groups are unions of another's is zero throughout.
    """

    coef: Array
    effects: tuple[tuple[GroupIndex, Array], ...] = ()
    offset: Expression | None = None

    @classmethod
    def of(cls, sample: Sample, solution: Solution) -> "LinearPredictor":
        coef, offset = solution.coef_by_column, sample.recipe.selection.offset
        if (fixed_effects := sample.fixed_effects) is None:
            return cls(coef, (), offset)
        outcome_less_terms = np.append(-coef[1:-1], 1.0)
        values = [np.zeros(key.size) for key in fixed_effects.effects]
        for key, table in sample.recipe.effects:
            values[fixed_effects.effects.index(key)] += table @ outcome_less_terms
        first, *others = sorted(set(fixed_effects.solved) - fixed_effects.slopes.keys())
        for other in others:
            mean = np.average(values[other], weights=fixed_effects.cells.group_weights[other])
            values[other] -= mean
            values[first] += mean
        for at in set(range(fixed_effects.count)) - fixed_effects.slopes.keys():
            values[at][~fixed_effects.used[at]] = np.nan
        return cls(coef, tuple(zip(fixed_effects.effects, values, strict=True)), offset)

    def __call__(self, block: Block, matrix: Matrix) -> Array:
        """`matrix` holds the design's own columns. A row of an unknown group gets NaN."""
        values = matrix.combine(self.coef)
        for key, effect in self.effects:
            codes = key.codes(block)
            own = key.loaded(effect.take(codes, mode="wrap"), block)
            values += own if codes.min(initial=0) >= 0 else np.where(codes >= 0, own, np.nan)
        return values if self.offset is None else values + evaluate(self.offset, block, {})

    def towards(self, other: "LinearPredictor", share: float) -> "LinearPredictor":
        """That share of the way to another predictor on the same groups."""
        pairs = zip(self.effects, other.effects, strict=True)
        effects = tuple((key, own + share * (new - own)) for (key, own), (_, new) in pairs)
        return LinearPredictor(self.coef + share * (other.coef - self.coef), effects, self.offset)
