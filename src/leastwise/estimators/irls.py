"""Maximum likelihood by iteratively reweighted least squares (Nelder and Wedderburn 1972). Each step is one pass."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.evaluate import evaluate
from leastwise.design.matrix import Matrix
from leastwise.engine.demeaning import reweighted
from leastwise.engine.rows import Reweighting
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, listing
from leastwise.estimators.least_squares import fit_least_squares
from leastwise.estimators.likelihoods import Likelihood
from leastwise.estimators.predictor import LinearPredictor
from leastwise.estimators.solution import Solution
from leastwise.formula.expressions import Expression

MAX_STEPS, MAX_HALVINGS = 200, 40
# The root mean square by which a step may still move η. The estimates are then right to about its square.
TOLERANCE = 1e-7
# Rounding in nearly collinear columns can keep steps from shrinking. At this size they no longer matter.
NOISE = 1e-5


def require_in_range(likelihood: Likelihood, name: str, outcome: Array) -> None:
    if outcome.min() < 0 or outcome.max() > likelihood.highest:
        values = listing(f"{value:.6g}" for value in np.unique(outcome[(outcome < 0) | (outcome > likelihood.highest)]))
        if not likelihood.binary:
            raise LeastwiseError(f"A Poisson outcome cannot be negative, but {name} includes {values}.")
        raise LeastwiseError(
            f"The outcome must be 0 or 1, two labels, or a share between 0 and 1, but {name} includes {values}. "
            f"Name the event, as in I({name} == {outcome.max():.6g}), or give percentages as I({name} / 100)."
        )


def less_offset(offset: Expression | None, block: Block, values: Array) -> Array:
    return values if offset is None else np.asarray(values - evaluate(offset, block, {}))


@dataclass(frozen=True, eq=False)
class FirstStep:
    """It starts from each outcome, moved halfway to their `mean`."""

    likelihood: Likelihood
    mean: float
    offset: Expression | None

    def __call__(self, block: Block, matrix: Matrix) -> tuple[Array, Array, None]:
        eta = self.likelihood.link((matrix.dense[-1] + self.mean) / 2)
        weights, residual, _ = self.likelihood.working(matrix.dense[-1], eta, measured=False)
        return weights, less_offset(self.offset, block, eta + residual), None


@dataclass(frozen=True, eq=False)
class ScoringStep:
    """Fisher's scoring or, with `newton`, Newton's method. Given the outcome's `name`, it vets and measures."""

    likelihood: Likelihood
    predictor: LinearPredictor
    name: str | None = None
    newton: bool = False

    def __call__(self, block: Block, matrix: Matrix) -> tuple[Array, Array, Array | None]:
        eta, outcome = self.predictor(block, matrix), matrix.dense[-1]
        if self.name is not None:
            require_in_range(self.likelihood, self.name, outcome)
        weights, residual, loss = self.likelihood.working(outcome, eta, measured=self.name is not None)
        if self.newton:
            curvature = self.likelihood.curvature(eta, residual)
            weights, residual = weights * curvature, residual / curvature
        residual += eta
        return weights, less_offset(self.predictor.offset, block, residual), loss


class Iterate(NamedTuple):
    """The least-squares problem at the predictor `before`, and the predictor `after` that it gives."""

    sample: Sample
    solution: Solution
    before: LinearPredictor
    after: LinearPredictor
    converged: bool
    # The loss is falling as slowly as it does when some rows are separated.
    slow: bool


def _step_size(solution: Solution, before: LinearPredictor) -> float:
    """The weighted root mean square by which the coefficients move η."""
    move = solution.coordinates @ (solution.coef_by_column - before.coef)
    return float(np.linalg.norm(move) / math.sqrt(solution.total_weight))


def _effects_move(sample: Sample, before: LinearPredictor, after: LinearPredictor) -> float:
    """The same for the absorbed effects, added up."""
    totals = sample.fixed_effects.cells.group_weights if sample.fixed_effects else []
    pairs = zip(before.effects, after.effects, totals, strict=False)
    return sum(math.sqrt(np.nansum(own * (new - old) ** 2) / own.sum()) for (_, old), (_, new), own in pairs)


def first_predictor(sample: Sample, likelihood: Likelihood, mean: float) -> LinearPredictor:
    step = FirstStep(likelihood, mean, sample.recipe.selection.offset)
    return LinearPredictor.of(*fit_least_squares(reweighted(sample, step)))


def iterates(
    sample: Sample, start: LinearPredictor, step_at: Callable[[LinearPredictor], Reweighting]
) -> Iterator[Iterate]:
    """Up to one that has converged. A step that raises the loss is halved, if the steps measure it."""
    current, last, loss, gain, size, halvings = start, start, math.inf, math.inf, math.inf, 0
    for _ in range(MAX_STEPS):
        sample, solution = reweighted(sample, step_at(current)), None
        # Absorbed effects give the loss before they are solved for, which wild weights could make fail.
        if sample.census:
            moments = sample.census.moments
        else:
            sample, solution = fit_least_squares(sample)
            moments = solution.factor.moments
        rounding = 1e-12 * (abs(loss) + moments.gram[0, 0] if moments.loss <= loss else abs(loss))
        if not moments.loss <= loss + rounding:
            if (halvings := halvings + 1) > MAX_HALVINGS:
                break
            current = last.towards(current, 0.5)
            continue
        if solution is None:
            sample, solution = fit_least_squares(sample)
        earlier_gain, gain, loss = gain, loss - moments.loss, moments.loss
        earlier_size, size = size, _step_size(solution, current)
        after = LinearPredictor.of(sample, solution)
        # The effects may still be moving when the slopes have stopped, or trade a constant that moves no row.
        settled = _effects_move(sample, current, after) <= NOISE or gain <= max(1e-9 * solution.total_weight, rounding)
        converged = settled and (size <= TOLERANCE or (NOISE >= size >= earlier_size and gain <= rounding))
        slow = math.isfinite(earlier_gain) and gain > 0.05 * earlier_gain
        yield Iterate(sample, solution, current, after, converged, slow)
        if converged:
            return
        last, current, halvings = current, after, 0
    raise LeastwiseError(
        f"The fit did not converge in {MAX_STEPS} steps. Look for wild values, and for terms that are nearly "
        "collinear or that nearly predict the outcome."
    )


def for_later_passes(last: Iterate) -> Sample:
    """The same working columns, without the work of measuring the loss."""
    step = last.sample.recipe.reweighting
    return last.sample.changed(reweighting=replace(step, name=None)) if isinstance(step, ScoringStep) else last.sample
