"""Constant variance: regressions of the squared residuals on the regressors and their products."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, guarded, noted, unavailable
from leastwise.diagnostics.tests.scores import (
    Dependence,
    Regressors,
    Sums,
    more_cautious,
    new_directions,
    regression_sums,
    unless_plain,
)
from leastwise.diagnostics.thresholds import ALPHA
from leastwise.estimators.row_view import RowView
from leastwise.model.fit import Fit
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.distributions import chi2_p_value
from leastwise.vcov.records import Test, TestName

NULL = "the errors have constant variance"
# White's test takes every product of up to this many regressors, or of the larger number in a small sample.
WHITE_REGRESSORS, SMALL_WHITE_REGRESSORS, SMALL_ROWS = 10, 30, 10_000
# Allowing for serial correlation costs a pass of its own over all the products.
SERIAL_WHITE_REGRESSORS = 4
MAX_CLUSTER_CELLS = 1e7


@dataclass(frozen=True, eq=False)
class VarianceAccumulator:
    """Columns are 1, the unweighted regressors, the squared fitted value, and then either all the regressors'
    `products`, or else the squared distance from their centre and the log of any weight.

    With `studentised`, each squared residual is divided by 1 - leverage, and the two squares are
    damped by log(1 + ·). `scale` brings the mean of the squared residuals to about 1.
    """

    first: int
    fitted: Array
    size: float
    scale: float
    products: bool
    studentised: bool
    clusters: tuple[GroupIndex, ...]

    @classmethod
    def of(
        cls, analysis: ResidualAnalysis, kind: Covariance, *, products: bool = False, studentised: bool = False
    ) -> "VarianceAccumulator":
        estimate, first = analysis.estimate, analysis.intercept
        count = len(estimate.coef) - first
        most = SMALL_WHITE_REGRESSORS if estimate.nobs <= SMALL_ROWS else WHITE_REGRESSORS
        most = SERIAL_WHITE_REGRESSORS if kind.serial and estimate.nobs > SMALL_ROWS else most
        products &= count <= most and all(key.size * count**2 / 2 <= MAX_CLUSTER_CELLS for key in kind.clusters)
        scale = (estimate.df_resid + (0 if studentised else len(estimate.coef))) / estimate.nobs
        size = float(np.sqrt(analysis.solution.total_weight))
        return cls(first, analysis.fitted[first:], size, scale, products, studentised, kind.clusters)

    def _unweighting(self, view: RowView) -> float | Array:
        return self.size if view.sqrt_precision is None else self.size / view.sqrt_precision

    def regression(self, view: RowView) -> tuple[Array, Array]:
        count, length = len(self.fitted), len(view.scaled_residual)
        columns = np.empty((count + 2 + (count * (count + 1) // 2 if self.products else 2), length))
        columns[0], regressors, at = 1.0, columns[1 : count + 1], count + 2
        np.multiply(view.basis[self.first :], self._unweighting(view), regressors)
        np.square(self.fitted @ regressors, out=columns[count + 1])
        if self.products:
            for index, regressor in enumerate(regressors):
                np.multiply(regressors[index:], regressor, out=columns[at : at + count - index])
                at += count - index
        else:
            np.einsum("ij,ij->j", regressors, regressors, out=columns[at])
            columns[at + 1] = 0.0 if view.sqrt_precision is None else np.log(view.sqrt_precision)
        if not self.studentised:
            return columns, self.scale * np.square(view.even_residual) - 1
        # Squares of a skewed regressor would let one row decide the test.
        np.log1p(columns[count + 1 : count + 3], out=columns[count + 1 : count + 3])
        return columns, self.scale * np.square(view.scaled_residual) * view.inflation - (view.inflation > 0)

    def __call__(self, view: RowView) -> Sums:
        regressors = Regressors(1, self.first, self._unweighting(view))
        return regression_sums(self.clusters, view, *self.regression(view), regressors)


class VarianceTests:
    """Tests on the columns of a `VarianceAccumulator`, given its summary."""

    def __init__(
        self,
        analysis: ResidualAnalysis,
        kind: Covariance,
        accumulator: VarianceAccumulator,
        summary: Sums | None = None,
    ) -> None:
        self._accumulator, self._sums = accumulator, summary or analysis.measure(accumulator)
        self._dependence = Dependence(analysis, analysis.scope(), kind, accumulator.regression, self._sums)
        self._nobs, self._count = analysis.estimate.nobs, len(accumulator.fitted)
        self._columns = np.eye(len(self._sums.totals))
        self._fitted = np.vstack(
            [accumulator.fitted @ self._columns[1 : self._count + 1], self._columns[self._count + 1]]
        )

    @cached_property
    def _every_direction(self) -> Array:
        return self._directions(self._columns[1:])

    def _directions(self, combinations: Array) -> Array:
        gram, centred = self._sums.gram, combinations.copy()
        if not len(combinations):
            return combinations
        centred[:, 0] -= combinations @ gram[0] / self._nobs
        return new_directions(gram, centred, ((combinations @ gram) * combinations).sum(axis=1))

    def _test(self, directions: Array, name: str, *, cautious: bool = False, classical: bool = False) -> Test:
        sums = self._sums
        count, total = len(directions), sums.squares - sums.totals[0] ** 2 / self._nobs
        if not count:
            return unavailable(name, NULL, "The model has no regressor that the variance could depend on.")
        if count > 0.75 * (self._nobs - 1):
            return unavailable(name, NULL, f"There are too few rows for {count} restrictions.")
        if total <= 1e-14 * self._nobs:
            return unavailable(name, NULL, "Every residual has the same size.")
        statistic = float(self._nobs * np.square(directions @ sums.totals).sum() / total)
        independent = Test(
            TestName(name, "Koenker's n·R²"), NULL, statistic, count, chi2_p_value(statistic, count), "χ²"
        )
        if classical or not self._dependence:
            return independent
        dependent = self._dependence.test(directions, name, NULL)
        return more_cautious(dependent, independent) if cautious else dependent

    def breusch_pagan(self) -> Test:
        return self._test(self._directions(self._columns[1 : self._count + 1]), "Breusch-Pagan")

    def white(self) -> Test:
        if self._accumulator.products and (full := self._test(self._every_direction, "White")).p >= 0:
            return full
        test = self._test(self._directions(self._fitted), "White on fitted values")
        reason = "The regressors have too many products, so it uses the fitted values and their square."
        return noted(test, reason) if test.p >= 0 else test

    def deciding(self, textbook: Test) -> Test:
        """Breusch-Pagan, with columns for a variance that grows in both directions.

        Allowing for dependence only ever weakens the evidence, so a pass for that is spared where there is none.
        """
        classical = self._test(self._every_direction, "Breusch-Pagan with curvature", classical=True)
        spared = self._dependence.takes_a_pass and classical.p >= ALPHA
        return unless_plain(classical if spared else self._robust(), classical, textbook)

    def _robust(self) -> Test:
        """Few clusters get a short list of columns."""
        test = self._test(self._every_direction, "Breusch-Pagan with curvature", cautious=True)
        if test.p >= 0 and not (isinstance(test.df, tuple) and test.df[1] < 2 * test.df[0]):
            return test
        short = self._directions(np.vstack([self._fitted, self._columns[self._count + 2 :]]))
        return self._test(short, "Breusch-Pagan on fitted values with curvature", cautious=True)

    @property
    def variation(self) -> float:
        """The standard deviation of the predicted variance, as a share of its mean."""
        return float(np.linalg.norm(self._every_direction @ self._sums.totals) / np.sqrt(self._nobs))


def _tests(fit: Fit, analysis: ResidualAnalysis, *, products: bool = False) -> VarianceTests:
    kind = fit.variance.kind
    return VarianceTests(analysis, kind, VarianceAccumulator.of(analysis, kind, products=products))


def breusch_pagan(fit: Fit) -> Test:
    """Do the regressors predict the squared residuals? Koenker's studentised form, as R's `lmtest::bptest`.

    The statistic is n·R² of e² on the regressors, against χ² (Breusch and Pagan 1979; Koenker 1981).

    A clustered, Newey-West or Driscoll-Kraay fit gets a score test on that kind of covariance.

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.breusch_pagan(fit).p <= 1
        True
    """
    return guarded(
        fit, "breusch_pagan", "Breusch-Pagan", NULL, lambda rows: _tests(fit, rows).breusch_pagan(), linear=True
    )


def white(fit: Fit) -> Test:
    """`breusch_pagan` with the regressors' squares and products, or on the fitted values if those are too many.

    The statistic is n·R² of e² on those columns, against χ² (White 1980).

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.white(fit).p <= 1
        True
    """
    return guarded(fit, "white", "White", NULL, lambda rows: _tests(fit, rows, products=True).white(), linear=True)
