"""The bias of logit and probit with absorbed effects, about one over a group's length (Neyman and Scott 1948).

Logit with one effect in short groups has an exact cure, the conditional likelihood. Otherwise the score is adjusted by
its expected bias (Fernández-Val 2009; Fernández-Val and Weidner 2016), which holds while the groups are not too short
for how strong the regressors are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.design.design import Design
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.estimators.conditional_logit import ConditionalSteps
from leastwise.estimators.irls import Iterate, iterates, less_offset
from leastwise.estimators.likelihoods import Likelihood, Logistic
from leastwise.estimators.predictor import LinearPredictor
from leastwise.estimators.solution import Solution
from leastwise.hints import function, keyword

CONDITIONAL, ADJUSTED = "the conditional likelihood", "an adjusted score"
# From this many rows in a group, the adjusted score leaves no bias to speak of.
LONG = 30
# Beyond this many, a bias below that share of a standard error is left as it is.
VERY_LONG, NEGLIGIBLE = 100, 0.1
# The adjusted score leaves under a tenth of bias from SHORTEST rows in a group, if it takes off under a fifth, or if
# the weighted standard deviation of the regressors' part of η within groups, in logits, is below 1.9 - 3/rows.
# benchmarks/short_groups.py measures that.
SHORTEST, MILD, DIVERGED = 2.75, 0.8, 1000


@dataclass(frozen=True, eq=False)
class _AdjustedStep:
    """Each effect adds ω(c - c̄)/2Σω · T/(T - 1) to a row's score, where c is the bend of the mean.

    `groups` has each group's c̄, and the factor that follows it.
    """

    likelihood: Likelihood
    predictor: LinearPredictor
    groups: Sequence[tuple[GroupIndex, Array]]

    def __call__(self, block: Block, matrix: Matrix) -> tuple[Array, Array, None]:
        eta = self.predictor(block, matrix)
        weights, residual, _ = self.likelihood.working(matrix.dense[-1], eta, measured=False)
        for key, table in self.groups:
            mean, factor = table.take(key.codes(block), axis=1)
            residual += (self.likelihood.bend(eta) - mean) * factor
        return weights, less_offset(self.predictor.offset, block, eta + residual), None


def _group_sums(
    likelihood: Likelihood, design: Design, predictor: LinearPredictor, keys: Sequence[GroupIndex], rows: Rows
) -> tuple[Grouped, ...]:
    eta = predictor(rows.block, design.build(rows.block)[0])
    weights = likelihood.working(design.outcome(rows.block), eta, measured=False)[0]
    weights = weights if rows.sqrt_weights is None else weights * rows.sqrt_weights**2
    values = np.array([rows.copies, weights, weights * likelihood.bend(eta)])
    return tuple(Grouped(key.codes(rows.block), values, key.size) for key in keys)


def _adjusted_step(fitted: Iterate, likelihood: Likelihood, predictor: LinearPredictor) -> _AdjustedStep:
    sample, effects, groups = fitted.sample, fitted.sample.fixed_effects, []
    assert effects is not None
    keys = [effects.keys[at] for at in effects.solved]
    for key, found in zip(
        keys, sample.raw().fold(partial(_group_sums, likelihood, sample.design, predictor, keys)), strict=True
    ):
        counts, weights, bends = found.sums
        weights = np.maximum(weights, 1e-300)
        # A group that is all but separated has next to no weight, and its rows must not be thrown about.
        factor = np.minimum(counts / np.maximum(counts - 1, 1) / weights / 2, 1e6)
        groups.append((key, np.array([bends / weights, factor])))
    return _AdjustedStep(likelihood, predictor, groups)


def _refusal(reason: str) -> LeastwiseError:
    return LeastwiseError(
        f"{reason}, so the estimates are biased by more than a correction can remove. Fit the linear probability "
        "model with "
        + function("ols", "fit")
        + ", which has no such bias. "
        + function("logit")
        + " is exact too, for a "
        "0/1 outcome without weights and one effect in short groups. "
        + keyword("correction", "none")
        + " gives the biased estimates."
    )


def _strength(solution: Solution, likelihood: Likelihood, length: float) -> float:
    within = np.linalg.norm(solution.coordinates @ solution.coef_by_column) / math.sqrt(solution.total_weight)
    in_logits = 4 * float(likelihood.slope(np.zeros(1))[0])
    return float(within * in_logits * math.sqrt(length / (length - 1)))


def corrected(fitted: Iterate, likelihood: Likelihood, *, zero_or_one: bool) -> tuple[Iterate, str]:
    """The fit without the bias, and the method that removed it; none if there was too little."""
    sample, solution, effects = fitted.sample, fitted.solution, fitted.sample.fixed_effects
    assert effects is not None
    nobs = solution.estimate.nobs
    lengths = [nobs / effects.groups(at) for at in effects.solved]
    length = 1 / sum(1 / own for own in lengths)
    largest_t = np.abs(solution.coef / np.linalg.norm(solution.estimate.bread_factor, axis=1)).max(initial=0.0)
    if not len(solution.coef) or (length >= VERY_LONG and largest_t / length < NEGLIGIBLE):
        return fitted, ""
    exact = isinstance(likelihood, Logistic) and zero_or_one and sample.recipe.selection.weights is None
    if exact and lengths[0] < LONG and min(lengths[1:], default=LONG) >= min(LONG, 3 * lengths[0]):
        steps = ConditionalSteps(sample, effects.keys[effects.solved[0]], solution.input_rows, nobs)
        *_, last = iterates(sample, fitted.after, steps)
        return last, CONDITIONAL
    groups = f"The groups of {effects.keys[effects.solved[0]].name} have {lengths[0]:.1f} rows on average"
    if length < SHORTEST:
        raise _refusal(groups)
    try:
        for last in iterates(sample, fitted.after, partial(_adjusted_step, fitted, likelihood)):
            if not _strength(last.solution, likelihood, length) < DIVERGED:
                raise LeastwiseError("The adjusted score has no root.")
    except LeastwiseError:
        raise _refusal(f"{groups}, and the regressors nearly predict the outcome within them") from None
    before, after = (np.linalg.norm(solution.coordinates @ one.coef_by_column) for one in (solution, last.solution))
    if after < MILD * before and _strength(last.solution, likelihood, length) > 1.9 - 3 / length:
        raise _refusal(f"{groups}, and the regressors are strong")
    return last, ADJUSTED
