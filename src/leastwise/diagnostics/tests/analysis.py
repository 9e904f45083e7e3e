"""The least-squares problem that the tests examine, and passes over its rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import S
from leastwise.blocks.arrays import Array
from leastwise.engine.demeaning import remove_effects
from leastwise.engine.fixed_effects import Directions
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.least_squares import least_squares
from leastwise.estimators.row_view import Extra, RowModel, RowView
from leastwise.estimators.solution import Solution
from leastwise.hints import joined
from leastwise.model.defaults import choose_covariance
from leastwise.model.fit import Fit, require_fit
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.heteroskedastic import Heteroskedastic
from leastwise.vcov.leverage import Leverage
from leastwise.vcov.records import Test

MIN_RESIDUAL_DF = 2
# Beyond this many rows × groups, only the largest absorbed effect counts towards leverage.
EXACT_LEVERAGE_CELLS = 2e6
# A pass makes dozens of columns per block, which should stay in cache.
BLOCK_ROWS = 16_384
INDEPENDENT = Heteroskedastic(leverage_power=2)


class Untestable(LeastwiseError):
    """The test does not apply; the message says why."""


def unavailable(name: str, null: str, reason: str) -> Test:
    return Test(name, null, np.nan, None, np.nan, note=reason)


class Scope(NamedTuple):
    """The rows of a pass, and how to view them."""

    sample: Sample
    model: RowModel


def _viewed(model: RowModel, accumulate: Callable[[RowView], S], rows: Rows) -> S:
    return accumulate(RowView(model, rows))


def uses_stand_in(fit: Fit) -> bool:
    """The tests need residuals that are orthogonal to the regressors, so some fits borrow those of least squares."""
    return not fit.estimator.orthogonal_residuals


@dataclass(frozen=True, eq=False)
class ResidualAnalysis:
    """A fit, and the least-squares `solution` whose residuals stand for its errors."""

    fit: Fit
    solution: Solution

    @classmethod
    def of(cls, fit: Fit) -> "ResidualAnalysis":
        if not fit.estimator.linear and not fit.estimator.likelihood:
            raise Untestable(f"The tests are for linear models, and do not apply to {fit.estimator.description}.")
        if not uses_stand_in(fit):
            return cls(fit, fit.solution)
        try:
            return cls(fit, least_squares(fit.sample, fit.solution.factor))
        except LeastwiseError:
            raise Untestable("The tests rest on least squares, which has no solution for this model.") from None

    @property
    def estimate(self) -> Estimate:
        return self.solution.estimate

    @property
    def sample(self) -> Sample:
        return self.fit.sample

    @property
    def intercept(self) -> int:
        """1 if the first direction of the basis is the constant."""
        return int(self.fit.design.formula.intercept)

    @property
    def instrumented(self) -> bool:
        return self.fit.estimator.instrumented

    def require_residuals(self) -> None:
        if self.estimate.df_resid < MIN_RESIDUAL_DF:
            raise Untestable("Too few rows are left over after fitting to learn anything from the residuals.")
        outcome = self.solution.coordinates[self.intercept :, -1]
        if self.estimate.ssr <= 1e-26 * (outcome @ outcome):
            raise Untestable("The fit is exact, so there are no residuals to examine.")

    @cached_property
    def row_model(self) -> RowModel:
        self.require_residuals()
        estimate, fixed_effects = self.estimate, self.sample.fixed_effects
        if (
            fixed_effects
            and estimate.nobs * sum(map(fixed_effects.groups, fixed_effects.solved[1:])) > EXACT_LEVERAGE_CELLS
        ):
            leverage = Leverage(estimate, Directions(()), fixed_effects.weighed()[:1])
        else:
            leverage = Leverage.of(self.sample, estimate)
        return replace(RowModel.of(self.fit.estimator, self.sample, self.solution), leverage=leverage)

    @cached_property
    def fitted(self) -> Array:
        """The fitted values in the basis, centred if there is an intercept; of length 1, or else zero."""
        position = np.linalg.solve(self.estimate.bread_factor, self.estimate.coef)
        position[: self.intercept] = 0.0
        length = np.linalg.norm(position)
        return position / length if length > 1e-10 * np.sqrt(self.estimate.ssr) else 0 * position

    @cached_property
    def dependence(self) -> Covariance:
        """A covariance for the dependence between rows that the call describes, even if the fit's own ignores it."""
        fit = self.fit
        if fit.variance.kind.allows_dependence:
            return fit.variance.kind
        try:
            kind = choose_covariance(fit.specification.changed(vcov=None, draws=None), fit.estimator, self.sample)[0]
            if kind.serial:
                self.sample.in_time_order()
        except LeastwiseError:
            return INDEPENDENT
        return kind if kind.allows_dependence else INDEPENDENT

    def extended(self, extra: Extra) -> Sample:
        """The sample with more columns, weighted, whitened and absorbed like the rest."""
        sample = self.sample.extended(extra)
        return remove_effects(sample)[0] if sample.fixed_effects else sample

    def scope(self, extra: Extra | None = None) -> Scope:
        """With `extra` columns, made from the view where that lets a large category stay as codes."""
        if extra and (self.sample.fixed_effects or self.sample.recipe.whitening):
            return Scope(self.extended(extra), self.row_model)
        return Scope(self.sample, replace(self.row_model, extra=extra) if extra else self.row_model)

    def measure(self, accumulate: Callable[[RowView], S], scope: Scope | None = None) -> S:
        """One pass."""
        sample, model = scope or self.scope()
        groups = max((key.size for key in self.dependence.clusters), default=0)
        # The basis is dense, whatever the design's columns are.
        most = min(sample.changed(dense=True).block_rows(groups), max(BLOCK_ROWS, groups // 4))
        visit: Callable[[Rows], S] = partial(_viewed, model, accumulate)
        return sample.fold(visit, sample.fixed_block_rows or most)


def guarded(
    fit: Fit, caller: str, name: str, null: str, run: Callable[[ResidualAnalysis], Test], *, linear: bool = False
) -> Test:
    """The test on a fit, or the reason that it does not apply. Some tests are only for `linear` models."""
    if not require_fit(fit, caller).estimator.linear and linear:
        return unavailable(name, null, f"It is for linear models, and does not apply to {fit.estimator.description}.")
    try:
        test = run(ResidualAnalysis.of(fit))
    except Untestable as reason:
        return unavailable(name, null, str(reason))
    if uses_stand_in(fit):
        return noted(test, "It uses the residuals of least squares on the same model.")
    return test


def noted(test: Test, note: str) -> Test:
    return replace(test, note=joined(" ", filter(None, [test.note, note])))
