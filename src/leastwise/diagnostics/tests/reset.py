"""Functional form: Ramsey's RESET, and curves in each regressor."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.products import cross
from leastwise.design.coding import CodedTerm
from leastwise.design.matrix import Matrix
from leastwise.diagnostics.tests.analysis import INDEPENDENT, ResidualAnalysis, Scope, guarded, noted, unavailable
from leastwise.diagnostics.tests.scores import (
    NEW_SHARE,
    Dependence,
    Gram,
    Regressors,
    Sums,
    independent_test,
    more_cautious,
    new_directions,
    regression_sums,
    single_test,
)
from leastwise.estimators.row_view import RowView
from leastwise.model.fit import Fit
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.distributions import chi2_p_value, f_p_value
from leastwise.vcov.records import Test, TestName

NULL = "the mean is linear in the terms"
NO_CURVE = "No curve can be added: the model already fits a separate mean for each value of its regressors."
POWERS = [0, 1]


def numeric_terms(analysis: ResidualAnalysis, *, instrumented: bool = False) -> list[CodedTerm]:
    """The exogenous terms that are one numeric variable, and perhaps the `instrumented` ones."""
    kept, roles = set(analysis.solution.columns), ("exogenous", "endogenous") if instrumented else ("exogenous",)
    return [
        term
        for term in analysis.fit.design.terms
        if term.role in roles and term.size == len(term.parts) == 1 and term.parts[0].levels is None
        if term.start in kept
    ]


def column_centres(analysis: ResidualAnalysis) -> Array:
    """Near the mean of each column that absorbed effects leave unshifted; else zero."""
    centres = np.zeros(analysis.fit.design.width)
    if fixed_effects := analysis.sample.fixed_effects:
        for key, table in analysis.sample.recipe.effects:
            if (at := fixed_effects.keys.index(key)) not in fixed_effects.slopes:
                centres[1:] += table[fixed_effects.used[at]].mean(axis=0)
    return centres


@dataclass(frozen=True, eq=False)
class Curves:
    """The square and cube of the fitted values, then the squares of `columns`, then their distances from the mean.

    The square of a skewed regressor rests on its few largest values, and the distance on all of them.
    """

    fitted: Array
    columns: list[int]
    centres: Array
    scales: Array

    @classmethod
    def of(cls, analysis: ResidualAnalysis, columns: list[int]) -> "Curves":
        factor, centres = analysis.solution.factor, column_centres(analysis)
        size = np.sqrt(factor.moments.gram[0, 0])
        fitted = analysis.fitted @ analysis.estimate.basis * size
        fitted[0] -= fitted @ centres
        lengths = np.linalg.norm(factor.coordinates[analysis.intercept :, columns], axis=0)
        if analysis.intercept:
            means = factor.coordinates[0] / factor.coordinates[0, 0]
            centres = means - analysis.sample.recipe.shift
        return cls(fitted, columns, centres[columns, None], size / lengths[:, None])

    def __call__(self, block: Block, matrix: Matrix) -> Array:
        count = len(self.columns)
        curves = np.empty((2 + 2 * count, block.length))
        fitted, bends = matrix.combine(self.fitted), curves[2 + count :]
        np.multiply(fitted, fitted, out=curves[0])
        np.multiply(curves[0], fitted, out=curves[1])
        rows = np.searchsorted(np.asarray(matrix.places), self.columns) if matrix.indicators else self.columns
        matrix.dense.take(rows, axis=0, out=bends, mode="clip")
        bends -= self.centres
        bends *= self.scales
        np.square(bends, out=curves[2 : 2 + count])
        np.abs(bends, out=bends)
        return curves


def curve_regression(view: RowView) -> tuple[Array, Array]:
    return np.vstack([view.basis, view.extra]), view.scaled_residual


class CurveSums(NamedTuple):
    """The auxiliary regression, its scores' `meat` and, with instruments, the curves times the actual regressors."""

    regression: Sums
    meat: Gram
    overlap: Array | None


@dataclass(frozen=True, eq=False)
class CurveAccumulator:
    clusters: tuple[GroupIndex, ...]

    def __call__(self, view: RowView) -> CurveSums:
        columns, residual = curve_regression(view)
        sums, actual = regression_sums(self.clusters, view, columns, residual, Regressors(0, 0, None)), view.actual
        # As in HC3: a row of high leverage hides its own error, and passes it on to the other residuals.
        errors = residual * view.inflation
        columns *= errors
        return CurveSums(
            sums,
            Gram(view, columns, Regressors(0, 0, errors)),
            None if actual is None else cross(view.counted(view.extra), actual),
        )


class CurveTests:
    """Tests of the columns of `Curves`, given the summary of a `CurveAccumulator`."""

    def __init__(self, analysis: ResidualAnalysis, scope: Scope, kind: Covariance, summary: CurveSums) -> None:
        self.analysis, self.kind, self.sums, self._meat = analysis, kind, summary.regression, summary.meat.matrix
        self.scope, self._summary = scope, summary
        self._dependence = Dependence(analysis, scope, kind, curve_regression, self.sums)
        rank, gram = len(analysis.estimate.coef), self.sums.gram
        overlap = gram[rank:, :rank] if summary.overlap is None else summary.overlap
        self._leftovers = np.hstack([-overlap, np.eye(len(overlap))])
        # Effects can absorb a curve entirely, and what they leave is rounding.
        floor = analysis.solution.total_weight if analysis.sample.fixed_effects else 0.0
        self._squares = np.maximum(gram.diagonal()[rank:], floor)
        self.powers = self.directions(POWERS)

    @classmethod
    def run(cls, analysis: ResidualAnalysis, kind: Covariance, terms: list[CodedTerm]) -> "CurveTests":
        analysis.require_residuals()
        scope = analysis.scope(Curves.of(analysis, [term.start for term in terms]))
        return cls(analysis, scope, kind, analysis.measure(CurveAccumulator(kind.clusters), scope))

    def as_independent(self) -> "CurveTests":
        return CurveTests(self.analysis, self.scope, INDEPENDENT, self._summary)

    def directions(self, curves: list[int]) -> Array:
        """What these curves add to the regressors, as orthonormal combinations of `curve_regression`'s columns."""
        return new_directions(self.sums.gram, self._leftovers[curves], self._squares[curves])

    def explained(self, directions: Array) -> float:
        """The share of the residual sum of squares along orthonormal directions."""
        return min(float(np.square(directions @ self.sums.totals).sum() / self.sums.squares), 1.0)

    def singles(self, names: list[str]) -> dict[str, tuple[Array, Test]]:
        """The direction and the cautious test of each curve after the powers. Those that add nothing are left out."""
        leftovers, squares = self._leftovers[len(POWERS) :], self._squares[len(POWERS) :]
        added = np.vecdot(leftovers @ self.sums.gram, leftovers)
        new = np.flatnonzero((added > NEW_SHARE * squares) & (squares > 0))
        directions = leftovers[new] / np.sqrt(added[new])[:, None]
        totals, own = directions @ self.sums.totals, np.vecdot(directions @ self._meat, directions)
        shared, df = self._dependence.variances(directions) if self._dependence else (own, None)
        found = {}
        for at in np.flatnonzero((own > 0) & (shared > 0) & (df != 0)):
            name = names[new[at]]
            test = single_test(TestName(name, "robust score form"), NULL, totals[at], own[at], None)
            if self._dependence:
                dependent = single_test(TestName(name, self._dependence.form), NULL, totals[at], shared[at], df)
                test = more_cautious(dependent, test)
            found[name] = directions[at], test
        return found

    def _powers_test(self, cautious: bool) -> Test:
        name, directions = "RESET", self.powers
        count, df = len(directions), self.analysis.estimate.df_resid
        if not count:
            return unavailable(name, NULL, NO_CURVE)
        if count >= df:
            return unavailable(name, NULL, "Too few rows are left over to add a curve.")
        if not self.kind.robust:
            return self._classical(self.explained(directions), count, name)
        return self._score_test(directions, name, NULL, cautious)

    def _score_test(self, directions: Array, name: str, null: str, cautious: bool) -> Test:
        independent = independent_test(
            directions @ self.sums.totals, directions @ self._meat @ directions.T, name, null
        )
        if not self._dependence:
            return independent
        dependent = self._dependence.test(directions, name, null)
        return more_cautious(dependent, independent) if cautious else dependent

    def joint(self, curves: list[int], name: str, null: str) -> Test:
        """The robust test that none of these curves belongs."""
        if not len(directions := self.directions(curves) if curves else np.empty(0)):
            return unavailable(name, null, "The model fits a mean of its own to each band that has enough rows.")
        return self._score_test(directions, name, null, True)

    def _classical(self, share: float, count: int, name: str) -> Test:
        df = self.analysis.estimate.df_resid
        if self.analysis.instrumented:
            return Test(
                TestName(name, "classical score form"), NULL, df * share, count, chi2_p_value(df * share, count), "χ²"
            )
        statistic = share / count / (1 - share) * (df - count) if share < 1 else np.inf
        return Test(
            TestName(name, "classical F"), NULL, statistic, (count, df - count), f_p_value(statistic, count, df - count)
        )

    def textbook(self) -> Test:
        """The classical RESET, whatever the covariance."""
        count = len(self.powers)
        if not 0 < count < self.analysis.estimate.df_resid:
            return self.reset()
        return self._classical(self.explained(self.powers), count, "RESET")

    def reset(self, *, cautious: bool = False) -> Test:
        test = self._powers_test(cautious)
        if np.isnan(test.p):
            return test
        source = " from the first-stage fits" if self.analysis.instrumented else ""
        effects = ", without the absorbed effects" if self.analysis.sample.fixed_effects else ""
        return noted(test, f"It adds the square and cube of the fitted values{source}{effects}.")


def reset(fit: Fit) -> Test:
    """Ramsey's RESET: do the square and cube of the fitted values belong in the model?

    It tests γ = 0 in y = Xβ + γ₂ŷ² + γ₃ŷ³ + e (Ramsey 1969).

    An `iid` fit gets the F test of R's `lmtest::resettest`. Any other gets a score test on its kind of covariance.

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.reset(fit).p <= 1
        True
    """
    return guarded(
        fit, "reset", "RESET", NULL, lambda analysis: CurveTests.run(analysis, fit.variance.kind, []).reset()
    )
