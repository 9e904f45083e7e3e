"""Functional form: Ramsey's RESET, and curves in each regressor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import Key
from leastwise.blocks.products import cross
from leastwise.design.coding import CodedTerm
from leastwise.design.matrix import Matrix
from leastwise.diagnostics.tests.analysis import Scope, Subject, View, guarded, noted, unavailable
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
from leastwise.model.fit import Fit
from leastwise.vcov.distributions import chi2_p_value, f_p_value
from leastwise.vcov.records import Plan, Test

NULL = "the mean is linear in the terms"
NO_CURVE = "No curve can be added: the model already fits a separate mean for each value of its regressors."
POWERS = [0, 1]


def numeric_terms(subject: Subject) -> list[CodedTerm]:
    """The exogenous terms that are one numeric variable."""
    kept = set(subject.solution.columns)
    return [
        term
        for term in subject.fit.design.terms
        if term.role == "exogenous" and term.size == len(term.parts) == 1 and term.parts[0].levels is None
        if term.start in kept
    ]


def column_centres(subject: Subject) -> Array:
    """Near the mean of each column that absorbed effects leave unshifted; else zero."""
    centres = np.zeros(subject.fit.design.width)
    if absorption := subject.sample.absorption:
        for key, table in subject.sample.recipe.effects:
            centres[1:] += table[absorption.used[absorption.keys.index(key)]].mean(axis=0)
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
    def of(cls, subject: Subject, columns: list[int]) -> "Curves":
        factor, centres = subject.solution.factor, column_centres(subject)
        size = np.sqrt(factor.moments.gram[0, 0])
        fitted = subject.fitted @ subject.estimate.basis * size
        fitted[0] -= fitted @ centres
        lengths = np.linalg.norm(factor.coordinates[subject.intercept :, columns], axis=0)
        if subject.intercept:
            means = factor.coordinates[0] / factor.coordinates[0, 0]
            centres = means - subject.sample.recipe.shift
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


def curve_regression(view: View) -> tuple[Array, Array]:
    return np.vstack([view.basis, view.extra]), view.residual


@dataclass(frozen=True, eq=False)
class FormProbe:
    clusters: tuple[Key, ...]

    def __call__(self, view: View) -> tuple[Any, ...]:
        columns, residual = curve_regression(view)
        sums, actual = regression_sums(self.clusters, view, columns, residual, Regressors(0, 0, None)), view.actual
        # As in HC3: a row of high leverage hides its own error, and passes it on to the other residuals.
        errors = residual * view.inflation
        columns *= errors
        return (
            sums,
            Gram(view, columns, Regressors(0, 0, errors)),
            None if actual is None else cross(view.counted(view.extra), actual),
        )


class FormTests:
    """Tests of the columns of `Curves`, given the summary of a `FormProbe`."""

    def __init__(self, subject: Subject, scope: Scope, plan: Plan, summary: tuple[Any, ...]) -> None:
        self.subject, self.plan, self.sums, self._meat = subject, plan, Sums(*summary[0]), summary[1].matrix
        self.scope = scope
        self._dependence = Dependence(subject, scope, plan, curve_regression, self.sums)
        rank, gram = len(subject.estimate.coef), self.sums.gram
        overlap = gram[rank:, :rank] if summary[2] is None else summary[2]
        self._leftovers = np.hstack([-overlap, np.eye(len(overlap))])
        # Effects can absorb a curve entirely, and what they leave is rounding.
        floor = subject.solution.factor.moments.gram[0, 0] if subject.sample.absorption else 0.0
        self._squares = np.maximum(gram.diagonal()[rank:], floor)
        self.powers = self.directions(POWERS)

    @classmethod
    def run(cls, subject: Subject, plan: Plan, terms: list[CodedTerm]) -> "FormTests":
        subject.require_residuals()
        scope = subject.scope(Curves.of(subject, [term.start for term in terms]))
        return cls(subject, scope, plan, subject.measure(FormProbe(plan.clusters), scope))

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
            test = single_test(f"{name}, robust score form", NULL, totals[at], own[at], None)
            if self._dependence:
                dependent = single_test(f"{name}, {self._dependence.form}", NULL, totals[at], shared[at], df)
                test = more_cautious(dependent, test)
            found[name] = directions[at], test
        return found

    def _powers_test(self, cautious: bool) -> Test:
        name, directions = "RESET", self.powers
        count, df = len(directions), self.subject.estimate.df_resid
        if not count:
            return unavailable(name, NULL, NO_CURVE)
        if count >= df:
            return unavailable(name, NULL, "Too few rows are left over to add a curve.")
        if self.plan.kind == "iid":
            return self._classical(self.explained(directions), count, name)
        independent = independent_test(
            directions @ self.sums.totals, directions @ self._meat @ directions.T, name, NULL
        )
        if not self._dependence:
            return independent
        dependent = self._dependence.test(directions, name, NULL)
        return more_cautious(dependent, independent) if cautious else dependent

    def _classical(self, share: float, count: int, name: str) -> Test:
        df = self.subject.estimate.df_resid
        if self.subject.instrumented:
            return Test(f"{name}, classical score form", NULL, df * share, count, chi2_p_value(df * share, count), "χ²")
        statistic = share / count / (1 - share) * (df - count) if share < 1 else np.inf
        return Test(
            f"{name}, classical F", NULL, statistic, (count, df - count), f_p_value(statistic, count, df - count)
        )

    def reset(self, *, cautious: bool = False) -> Test:
        test = self._powers_test(cautious)
        if np.isnan(test.p):
            return test
        source = " from the first-stage fits" * self.subject.instrumented
        effects = ", without the absorbed effects" * bool(self.subject.sample.absorption)
        return noted(test, f"It adds the square and cube of the fitted values{source}{effects}.")


def reset(fit: Fit) -> Test:
    """Ramsey's RESET: do the square and cube of the fitted values belong in the model?

    An `iid` fit gets the F test of R's `lmtest::resettest`. Any other gets a score test on its kind of covariance.
    """
    return guarded(fit, "reset", "RESET", NULL, lambda subject: FormTests.run(subject, fit.plan, []).reset())
