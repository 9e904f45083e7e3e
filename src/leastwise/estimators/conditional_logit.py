"""Logit given each group's number of successes, which takes its effect out of the likelihood (Chamberlain 1980).

The score is Σ x(y - π), where π is a row's chance of success given that number. So the fit is least squares with the
group's effect absorbed, as for any logit, with π in the place of μ. The weights are Hájek's (1964) approximation to the
conditional covariance, which decides only the path and the bread: the estimates are exact.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.design.design import Design
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.estimators.irls import less_offset
from leastwise.estimators.likelihoods import Logistic
from leastwise.estimators.predictor import LinearPredictor
from leastwise.formula.expressions import Expression

# In a longer group, π is μ to within a share of about one over its length, and its recursion would be slow.
LONGEST_EXACT = 500
_TABLE_CELLS = 1_000_000
_LOGISTIC = Logistic()


def _centred(eta: Array, successes: Array) -> Array:
    """For rows × groups: η with the effects at which each group expects its own number of successes."""
    rank = np.sort(eta, axis=0)
    middle = np.take_along_axis(rank, len(eta) - successes + np.array([[-1], [0]]), axis=0).mean(axis=0)
    eta = eta - middle
    for _ in range(100):
        step = (successes - _LOGISTIC.mean(eta).sum(axis=0)) / np.maximum(_LOGISTIC.slope(eta).sum(axis=0), 1e-300)
        # A group whose successes all lie far above its failures is settled whatever its effect.
        eta += step.clip(-1, 1)
        if np.abs(step * _LOGISTIC.slope(eta).sum(axis=0)).max() < 1e-12:
            break
    return np.asarray(eta)


def _chances(eta: Array, successes: Array) -> tuple[Array, Array, Array]:
    """Each row's chances of success and of failure given its group's total, and the chance of that total.

    One table has the chances of each count among the rows before, and one of the count still needed from those after.
    """
    length, groups = eta.shape
    hit, miss = _LOGISTIC.mean(eta), _LOGISTIC.mean(-eta)
    if length > LONGEST_EXACT:
        return hit, miss, np.ones(groups)
    before = np.zeros((length, successes.max() + 1, groups))
    before[0, 0] = 1.0
    for row in range(1, length):
        before[row] = before[row - 1] * miss[row - 1]
        before[row, 1:] += before[row - 1, :-1] * hit[row - 1]
    after, chances = 1.0 * (np.arange(successes.max() + 1)[:, None] == successes), np.empty((2, length, groups))
    for row in reversed(range(length)):
        with_hit, after = after[1:] * hit[row], after * miss[row]
        chances[:, row] = np.einsum("sg,sg->g", before[row, :-1], with_hit), np.einsum("sg,sg->g", before[row], after)
        after[:-1] += with_hit
    return chances[0] / after[0], chances[1] / after[0], after[0]


@dataclass(frozen=True, eq=False)
class _Tabulated:
    """A step whose working weights, outcomes and losses are listed by input row."""

    values: Array
    offset: Expression | None

    def __call__(self, block: Block, matrix: Matrix) -> tuple[Array, Array, Array]:
        weights, outcome, loss = self.values.take(block.positions, axis=1)
        return weights, less_offset(self.offset, block, outcome), loss


def _listed(design: Design, key: GroupIndex, rows: Rows) -> list[Array]:
    table = np.array([rows.block.positions, key.codes(rows.block), design.outcome(rows.block)], dtype=np.int64)
    return [table if rows.frequencies is None else table.repeat(rows.frequencies.astype(np.intp), axis=1)]


def _predicted(design: Design, predictor: LinearPredictor, rows: Rows) -> list[tuple[Array, Array]]:
    return [(rows.block.positions, predictor(rows.block, design.build(rows.block)[0]))]


class ConditionalSteps:
    """Makes the step at any predictor. It holds a few numbers for each row, as a group's rows may lie anywhere."""

    def __init__(self, sample: Sample, key: GroupIndex, input_rows: int, nobs: int) -> None:
        require_memory(100.0 * max(input_rows, nobs), "The conditional likelihood", "Use the linear model.")
        self._rows, self._input_rows = sample.raw(), input_rows
        positions, codes, outcomes = np.hstack(self._rows.fold(partial(_listed, sample.design, key)))
        order, lengths = np.argsort(codes, kind="stable"), np.bincount(codes)
        starts = np.cumsum(lengths) - lengths
        # Groups of one length are worked on together, as rows × groups.
        self._batches = []
        for length in np.unique(lengths[lengths > 0]).tolist():
            firsts = starts[lengths == length]
            for part in np.array_split(firsts, min(len(firsts), 1 + len(firsts) * length**2 // _TABLE_CELLS)):
                members = order[part + np.arange(length)[:, None]]
                self._batches.append((positions[members], outcomes[members]))

    def __call__(self, predictor: LinearPredictor) -> _Tabulated:
        predicted, values = np.zeros(self._input_rows), np.zeros((3, self._input_rows))
        for positions, eta in self._rows.fold(partial(_predicted, self._rows.design, predictor)):
            predicted[positions] = eta
        for positions, outcomes in self._batches:
            eta = _LOGISTIC.bounded(_centred(predicted[positions], outcomes.sum(axis=0)))
            hit, miss, total = _chances(eta, outcomes.sum(axis=0))
            variances = np.maximum(hit * miss, 1e-100)
            # With this factor, the weights less their group's mean give each group its true total variance.
            weights = variances / np.maximum(1 - np.square(variances / variances.sum(axis=0)).sum(axis=0), 0.5)
            losses = 2 * (np.logaddexp(0, (1 - 2 * outcomes) * eta) + np.log(total) / len(eta))
            values[:, positions] = weights, eta + np.where(outcomes, miss, -hit) / weights, losses
        return _Tabulated(values, predictor.offset)
