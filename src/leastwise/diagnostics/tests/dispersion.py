"""For a model with a likelihood: whether the outcomes vary as much as it says, and whether its means are right."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.matrix import Matrix
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, guarded, unavailable
from leastwise.diagnostics.tests.reset import CurveAccumulator, Curves, CurveSums, CurveTests
from leastwise.estimators.likelihoods import Likelihood
from leastwise.estimators.row_view import RowView
from leastwise.model.fit import Fit
from leastwise.vcov.distributions import t_p_value
from leastwise.vcov.records import Test

DISPERSION, AS_MODELLED = "Pearson dispersion", "the outcomes vary as much as the model says"
CALIBRATION, CALIBRATED = "Calibration by bands", "the fitted means are right in each band"
# The bands' edges, in standard deviations of the linear predictor. A normal one has a sixth of the rows in each.
EDGES = np.array([-0.97, -0.43, 0.0, 0.43, 0.97])


class DispersionSums(NamedTuple):
    """Pearson's squared residuals, corrected for leverage; their variance under the model; and the rows that count."""

    squares: float
    variance: float
    rows: float
    inside: int

    @property
    def ratio(self) -> float:
        return self.squares / self.rows if self.rows else math.nan

    def test(self) -> Test:
        if not self.inside:
            return unavailable(DISPERSION, AS_MODELLED, "An outcome of 0 or 1 has no spread apart from its mean.")
        z = (self.squares - self.rows) / math.sqrt(self.variance)
        note = f"The variance is {self.ratio:.3g} times the model's."
        return Test(DISPERSION, AS_MODELLED, z, None, float(t_p_value(z, math.inf)), "z", note)


def dispersion_sums(likelihood: Likelihood, view: RowView) -> DispersionSums:
    selection, outcome = view.model.recipe.selection, view.design.outcome(view.block)
    weights, frequencies, _ = selection.weigh(view.block)
    trials = 1.0 if weights is None else weights / (1.0 if frequencies is None else frequencies)
    counted = view.counted(1.0 * (view.inflation > 0))
    variances = np.maximum(2 + likelihood.excess_kurtosis(view.mean) / trials, 0.0)
    inside = int((likelihood.bound_met(outcome) == 0).any())
    return DispersionSums(
        counted.dot(view.weighted_residual**2 * view.inflation), counted.dot(variances), counted.sum(), inside
    )


def overdispersion(fit: Fit) -> Test:
    """Do the outcomes of a Poisson fit, or shares of trials, vary more or less than the model says?

    It compares Σ(y - μ)² / V(μ)(1 - h) with its mean and variance under the model, on the normal distribution.

    Args:
        fit: A fit by `poisson`, or by `logit` or `probit` to shares.

    Returns:
        A `Test`, whose `note` gives the ratio of the variances, or the reason if it does not apply.

    Example:
        >>> lw.diagnostics.overdispersion(lw.poisson("dependents ~ education", lw.example("wages"))).p < 0.001
        True
    """

    def run(analysis: ResidualAnalysis) -> Test:
        if (likelihood := fit.estimator.likelihood) is None:
            return unavailable(DISPERSION, AS_MODELLED, "A linear model estimates the variance, and does not state it.")
        return analysis.measure(partial(dispersion_sums, likelihood)).test()

    return guarded(fit, "overdispersion", DISPERSION, AS_MODELLED, run)


@dataclass(frozen=True, eq=False)
class _Bands:
    """`fitted` gives the standardised linear predictor from a block's columns."""

    fitted: Array

    def __call__(self, block: Block, matrix: Matrix) -> Array:
        return np.asarray(
            1.0 * (np.searchsorted(EDGES, matrix.combine(self.fitted)) == np.arange(len(EDGES) + 1)[:, None])
        )


def _band_sums(accumulator: CurveAccumulator, view: RowView) -> tuple[CurveSums, Array]:
    members = view.counted(1.0 * (view.extra > 0))
    return accumulator(view), np.array(
        [members.sum(axis=1), members.dot(view.mean), members.dot(view.design.outcome(view.block))]
    )


class Calibration(NamedTuple):
    """`bands` has the rows, the mean fitted value and the mean outcome of each."""

    test: Test
    bands: Array

    @classmethod
    def of(cls, analysis: ResidualAnalysis) -> "Calibration":
        """A score test of an indicator for each band. Unlike Hosmer and Lemeshow's, it allows for the fitting."""
        scope, kind = analysis.scope(_Bands(Curves.of(analysis, []).fitted)), analysis.dependence
        sums, (rows, *totals) = analysis.measure(partial(_band_sums, CurveAccumulator(kind.clusters)), scope)
        tests = CurveTests(analysis, scope, kind, sums)
        # A band with next to no events, or to nothing else, has no score that is close to normal.
        likelihood = analysis.fit.estimator.likelihood
        expected = np.minimum(totals[0], rows - totals[0]) if likelihood and likelihood.binary else rows
        usable = np.flatnonzero(expected >= 5)
        bands = np.array([rows, *(total / np.maximum(rows, 1) for total in totals)])[:, usable]
        return cls(tests.joint(usable.tolist(), CALIBRATION, CALIBRATED), bands)
