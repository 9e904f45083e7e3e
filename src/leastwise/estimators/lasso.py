"""The lasso and the elastic net, with the penalty chosen by cross-validation on each fold's cross-products."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.factor import factorise
from leastwise.engine.folds import Folds, cluster_folds, folds_by_value, forward_folds, random_folds
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.active_set import ActiveSet
from leastwise.estimators.estimator import Estimator, Option, is_between
from leastwise.estimators.penalised import PENALTY, Penalised, PenaltyPath, Standardised, given_penalty
from leastwise.estimators.solution import Solution
from leastwise.formula.terms import Formula

FOLDS, PATH_POINTS, SMALLEST_SHARE = 10, 50, 1e-4
# The search stops once the held-out error has stayed this far above its lowest for this many penalties.
WORSE, PATIENCE = 1.02, 5
# Folds whose sizes give a χ² above this were not dealt at random.
UNEVEN = 100


class _Net:
    """The elastic net on one set of rows, from the cross-products of its constant, slopes and outcome."""

    def __init__(self, gram: Array, free: int, mix: float) -> None:
        self._means, self._free, self._mix = gram[0, 1:] / gram[0, 0], free, mix
        centred = gram[1:, 1:] / gram[0, 0] - np.outer(self._means, self._means)
        varies = centred.diagonal() > 1e-12 * gram.diagonal()[1:] / gram[0, 0]
        # A term that is constant in these rows stays at zero.
        self.sd = np.where(varies, np.sqrt(np.abs(centred.diagonal())), np.inf)
        moments = centred if free else gram[1:, 1:] / gram[0, 0]
        self.gram, right = moments[:-1, :-1] / np.outer(self.sd[:-1], self.sd[:-1]), moments[:-1, -1] / self.sd[:-1]
        self._solver, self.largest = ActiveSet(self.gram, right), float(np.abs(right).max()) / mix

    def ridge_part(self, penalty: float) -> float:
        """Over the outcome's spread, as in glmnet, so that its units change nothing."""
        return float(penalty * (1 - self._mix) / self.sd[-1])

    def standardised(self, penalty: float) -> Array:
        return self._solver(penalty * self._mix, self.ridge_part(penalty))

    def residual(self, penalty: float) -> Array:
        """As a combination of the constant, the slopes and the outcome."""
        weights = np.append(-self.standardised(penalty) / self.sd[:-1], 1.0)
        return np.append(-self._free * (weights @ self._means), weights)


@dataclass(frozen=True, eq=False)
class Lasso(Penalised):
    penalty: float | None = None
    mix: float = 1.0
    seed: int = 0

    name = method = "lasso"
    caveat = "The lasso shrinks the estimates on purpose. A term at zero may still matter, if another stands in for it."
    options = (PENALTY, Option("mix", "number", "X", "The lasso's share of an elastic net's penalty. Default: 1."))
    summary = "The lasso, which leaves terms out."
    examples = ('example:wages "log(wage) ~ ." --importance',)

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        if not is_between(mix := options.get("mix", 1.0), 1e-6, 1):
            raise LeastwiseError(f"mix must be above 0 and at most 1, not {mix!r}. For no lasso at all, use ridge.")
        return cls(given_penalty(options), float(mix), options.get("seed", 0))

    @property
    def title(self) -> str:
        return "Lasso" if self.mix == 1 else "Elastic net"

    @property
    def description(self) -> str:
        return (
            "the lasso" if self.mix == 1 else f"an elastic net with a mix of {self.mix:g}"
        ) + " on standardised terms"

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, factor = factorise(sample)
        problem = Standardised.of(sample, factor, "The lasso")
        columns = np.ix_(*[[0, *problem.slopes, sample.design.width - 1]] * 2)
        net = _Net(factor.moments.gram[columns], problem.free, self.mix)
        grid = max(net.largest, 1e-300) * np.geomspace(1, SMALLEST_SHARE, PATH_POINTS)
        if self.penalty is None:
            folds, products = self._folds(sample, problem)
            errors = self._held_out_errors(folds, products[:, columns[0], columns[1]], problem.free, grid)
            grid, at, scores = grid[: len(errors)], int(errors.argmin()), {"held_out_mse": errors[::-1]}
            chosen_by = f"cross-validation in {folds.description}"
        else:
            grid, scores, chosen_by = np.append(grid[grid > self.penalty], self.penalty), {}, ""
            at = len(grid) - 1
        path = np.array([net.standardised(penalty) for penalty in grid])
        degrees = [_degrees(net, coef, penalty) for coef, penalty in zip(path, grid, strict=True)]
        hat = _hat(problem, path[at] != 0, net.ridge_part(grid[at]) * factor.moments.gram[0, 0])
        found = PenaltyPath(
            grid[::-1],
            problem.free + np.array(degrees[::-1]),
            scores,
            problem.coefficients(path[::-1]),
            len(grid) - 1 - at,
            chosen_by,
            hat,
        )
        return sample, problem.solution(sample, found)

    def _folds(self, sample: Sample, problem: Standardised) -> tuple[Folds, Array]:
        moments = problem.factor.moments
        if sample.timeline or sample.grouping:
            folds = (
                forward_folds(sample, sample.timeline.time, FOLDS)
                if sample.timeline
                else cluster_folds(sample, sample.keys[sample.grouping], FOLDS, self.seed)
            )
            return folds, folds.products(sample)
        folds = folds_by_value(moments.gram, FOLDS, self.seed)
        shares = (products := folds.products(sample))[:, 0, 0] / moments.gram[0, 0]
        # Rows that are all alike fall into few folds, which must then be drawn by their numbers.
        if (
            sample.recipe.selection.weights is None
            and FOLDS * moments.count * np.square(shares - 1 / FOLDS).sum() > UNEVEN * moments.count / moments.rows
        ):
            folds = random_folds(moments.rows + sum(moments.dropped_rows.values()), FOLDS, self.seed)
            products = folds.products(sample)
        return folds, products

    def _held_out_errors(self, folds: Folds, products: Array, free: int, grid: Array) -> Array:
        """The mean squared error at the first penalties of the grid."""
        training = folds.training(products)
        tested = [
            fold
            for fold in folds.tested
            if products[fold, 0, 0] > 0 and training[fold, 0, 0] > 1e-9 * products[fold, 0, 0]
        ]
        if not tested:
            raise LeastwiseError("There are too few rows to choose a penalty. Give one.")
        nets, errors = [_Net(training[fold], free, self.mix) for fold in tested], list[float]()
        for penalty in grid:
            residuals = np.array([net.residual(penalty) for net in nets])
            errors.append(np.vdot(residuals, products[tested] @ residuals[:, :, None]) / products[tested, 0, 0].sum())
            if len(errors) > PATIENCE and min(errors[-PATIENCE:]) > WORSE * min(errors):
                break
        return np.array(errors)


def _degrees(net: _Net, coef: Array, penalty: float) -> float:
    """The terms that are not zero (Zou, Hastie and Tibshirani 2007), less what a ridge penalty takes."""
    if not (ridge := net.ridge_part(penalty)):
        return float(np.count_nonzero(coef))
    values = np.linalg.eigvalsh(net.gram[np.ix_(coef != 0, coef != 0)])
    return float((values / (values + ridge)).sum())


def _hat(problem: Standardised, active: Array, ridge: float) -> Array:
    """That of ridge regression on the terms that are not zero."""
    left, values, _ = np.linalg.svd(problem.terms[:, active], full_matrices=False)
    real = values > 1e-7 * values.max(initial=0.0)
    return problem.on_rows((left[:, real] * values[real] / np.sqrt(values[real] ** 2 + ridge)).T)
