"""The one view of a fit's rows, for predictions, tests and plots. Each value is computed when it is first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.threads import unlocked_cache
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Recipe, Rows
from leastwise.engine.sample import Sample
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.predictor import LinearPredictor
from leastwise.estimators.solution import Solution
from leastwise.vcov.covariance import unit_rows
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.leverage import FULL_LEVERAGE, Leverage

Extra = Callable[[Block, Matrix], Array]


@dataclass(frozen=True, eq=False)
class RowModel:
    """All that a worker needs to view the rows of a block. Arrays are combinations of its working columns.

    `link` is set unless the model is linear. With instruments, `actual` gives the regressors where the basis holds
    their first-stage fits, and `unexplained` the part of the fitted value that the instruments do not predict.
    A model of the mean alone has its fitted value in `constant`, since outcome less residual would vary by rounding.
    `extra` makes further columns, where the block's own do not already end with them.
    """

    recipe: Recipe
    estimate: Estimate
    link: tuple[LinearPredictor, Estimator] | None = None
    actual: Array | None = None
    unexplained: Array | None = None
    constant: float | None = None
    leverage: Leverage | None = None
    extra: Extra | None = None

    @classmethod
    def of(cls, estimator: Estimator, sample: Sample, solution: Solution) -> "RowModel":
        estimate, columns = solution.estimate, solution.columns
        if not estimator.linear:
            return cls(sample.recipe, estimate, (LinearPredictor.of(sample, solution), estimator))
        if (unexplained := solution.first_stage_residual(columns, solution.coef)) is None:
            return cls(sample.recipe, estimate, constant=float(solution.coef[0]) if columns == [0] else None)
        actual = (solution.coordinates[:, columns] @ estimate.bread_factor).T @ solution.factor.to_basis
        return cls(sample.recipe, estimate, actual=actual, unexplained=unexplained)

    @cached_property
    def slopes(self) -> Array:
        """The directions of the slopes in the basis, or of a lone intercept."""
        skipped = self.recipe.design.formula.intercept and len(self.estimate.coef) > 1
        return unit_rows(self.estimate.bread_factor[int(skipped) :])


class RowView:
    """The values of one copy of each row; `counted` applies the frequency weights."""

    def __init__(self, model: RowModel, rows: Rows) -> None:
        self.model, self.block, self.design, self.frequencies = model, rows.block, model.recipe.design, rows.frequencies
        width = len(model.estimate.residual)
        self._appended = rows.matrix.dense[width:]
        self.rows = replace(rows, matrix=Matrix(rows.matrix.dense[:width])) if len(self._appended) else rows

    def counted(self, values: Array) -> Array:
        return values if self.frequencies is None else np.asarray(values * self.frequencies)

    def _one_copy(self, values: Array) -> Array:
        return values if self.frequencies is None else np.asarray(values / np.sqrt(self.frequencies))

    def weighted(self, combination: Array) -> Array:
        """On the scale where the errors are meant to be alike."""
        return self._one_copy(self.rows.matrix.combine(combination))

    def unweighted(self, combination: Array) -> Array:
        """In the data's own units."""
        values = self.unwhitened.matrix.combine(combination)
        return values if self.unwhitened.sqrt_weights is None else np.asarray(values / self.unwhitened.sqrt_weights)

    @unlocked_cache
    def unwhitened(self) -> Rows:
        recipe = self.model.recipe
        return self.rows if recipe.whitening is None else replace(recipe, whitening=None).load(self.block)

    @unlocked_cache
    def sqrt_precision(self) -> Array | None:
        """The square root of the working weight; None stands for ones."""
        return None if self.rows.sqrt_weights is None else self._one_copy(self.rows.sqrt_weights)

    @unlocked_cache
    def mean(self) -> Array:
        """The fitted value, on the outcome's scale."""
        if self.model.link is None:
            return np.asarray(self.design.outcome(self.block) - self.residual)
        return self.model.link[1].mean(self.linear_predictor)

    @unlocked_cache
    def linear_predictor(self) -> Array:
        if self.model.link is None:
            return self.mean
        return self.model.link[0](self.block, self.design.build(self.block)[0])

    @unlocked_cache
    def exogenous_mean(self) -> Array:
        """With instruments, from the first stage, since an endogenous regressor is meant to move with the error."""
        if self.model.constant is not None:
            return np.full(self.block.length, self.model.constant)
        return self.mean if self.model.unexplained is None else self.mean - self.unweighted(self.model.unexplained)

    @unlocked_cache
    def residual(self) -> Array:
        """The outcome less the mean. A linear model has it from the centred columns, which keeps its digits."""
        if self.model.link is None:
            return self.unweighted(self.model.estimate.residual)
        return np.asarray(self.design.outcome(self.block) - self.mean)

    @unlocked_cache
    def weighted_residual(self) -> Array:
        """Pearson's residual."""
        return self.weighted(self.model.estimate.residual)

    @unlocked_cache
    def scaled_residual(self) -> Array:
        """The weighted residual, scaled to a mean square of 1."""
        estimate = self.model.estimate
        return self.weighted(estimate.residual / np.sqrt(estimate.ssr / estimate.nobs))

    @unlocked_cache
    def even_residual(self) -> Array:
        """The scaled residual, without the shrinking that small absorbed groups cause."""
        if (absorbed := self.absorbed_leverage) is None:
            return self.scaled_residual
        return np.where(absorbed < FULL_LEVERAGE, self.scaled_residual / np.sqrt(1 - absorbed), 0.0)

    @property
    def _hat(self) -> Leverage:
        assert self.model.leverage is not None
        return self.model.leverage

    @unlocked_cache
    def _directions(self) -> Array:
        return self._hat.basis(self.rows)

    @property
    def basis(self) -> Array:
        """The orthonormal basis of the regressors, or of their first-stage fits, as directions × rows."""
        return self._directions[: len(self.model.estimate.coef)]

    @property
    def actual(self) -> Array | None:
        return None if self.model.actual is None else self.weighted(self.model.actual)

    @unlocked_cache
    def leverage(self) -> Array:
        return self._hat.values(self.rows, self._directions)

    @unlocked_cache
    def absorbed_leverage(self) -> Array | None:
        """The part of the leverage that is due to absorbed effects."""
        return None if not self._hat.swept else self.leverage - np.einsum("ij,ij->j", self.basis, self.basis)

    @unlocked_cache
    def inflation(self) -> Array:
        """1 / (1 - leverage), or 0 for a row that is fitted exactly."""
        return np.where(self.leverage < FULL_LEVERAGE, 1 / (1 - self.leverage), 0.0)

    @unlocked_cache
    def extra(self) -> Array:
        """The columns beyond the design's."""
        rows, matrix = self.rows, self.rows.matrix
        if self.model.extra is None:
            return self._one_copy(self._appended)
        if rows.sqrt_weights is None:
            return self.model.extra(rows.block, matrix)
        unweighted = Matrix(matrix.dense / rows.sqrt_weights, matrix.indicators, matrix.places)
        return np.asarray(self.model.extra(rows.block, unweighted) * self.sqrt_precision)
