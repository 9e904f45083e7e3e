"""Ridge regression: minimise SSR + penalty·Σ(βⱼ·sdⱼ)², from one SVD of the factor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.document.formatting import number
from leastwise.engine.factor import Factor, factorise
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator, Option, is_between
from leastwise.estimators.solution import Extras, Solution, require_regressor
from leastwise.formula.terms import Formula
from leastwise.vcov.estimate import Estimate

PATH_POINTS = 100


@dataclass(frozen=True, eq=False)
class RidgePath(Extras):
    """At each of the `penalties`: the effective degrees of freedom, the cross-validation score and the coefficients.

    `at` is the position of the penalty used, and `chosen` says that cross-validation picked it.
    """

    penalties: Array
    effective_df: Array
    gcv: Array
    coefficients: Array
    at: int
    chosen: bool

    @property
    def penalty(self) -> float:
        return float(self.penalties[self.at])

    def statistics(self) -> dict[str, float]:
        return {"penalty": self.penalty, "effective_df": float(self.effective_df[self.at])}

    def lines(self) -> list[str]:
        how = " (by generalised cross-validation)" if self.chosen else ""
        return [
            f"Penalty = {number(self.penalty)}{how}; effective degrees of freedom = {self.effective_df[self.at]:.2f}"
        ]

    def clause(self) -> str:
        how = ", chosen by generalised cross-validation" if self.chosen else ""
        return f", with a penalty of {number(self.penalty, 3)}{how}"


@dataclass(frozen=True, eq=False)
class Ridge(Estimator):
    penalty: float | None = None

    name = method = "ridge"
    title, abbreviation, description = "Ridge regression", "Ridge", "ridge regression on standardised terms"
    caveat = "Ridge shrinks the estimates towards zero on purpose, so they understate sizes and have no intervals."
    options = (Option("penalty", "number", "X", "Ridge's penalty. Default: by cross-validation."),)
    summary = "Ridge regression, for collinear terms."
    examples = ('example:wages "wage ~ education + tenure"',)
    linear = shrinks = True
    has_standard_errors = False

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        if "penalty" not in options:
            return cls()
        if not is_between(options["penalty"], 0, 1e300):
            raise LeastwiseError(f"penalty must be a number that is not negative, not {options['penalty']!r}.")
        return cls(float(options["penalty"]))

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, factor = factorise(sample)
        return sample, _ridge(sample, factor, self.penalty)


def _ridge(sample: Sample, factor: Factor, penalty: float | None) -> Solution:
    """Collinear terms are kept, as the penalty identifies them; constant ones are dropped."""
    design, coordinates, nobs = sample.design, factor.coordinates, factor.moments.count
    free, gram = int(design.formula.intercept), factor.moments.gram
    squares = np.square(coordinates[free:]).sum(axis=0)
    centred_squares = squares if free else np.maximum(gram.diagonal() - gram[0] ** 2 / gram[0, 0], 0.0)
    slopes = [j for j in design.columns["exogenous"][free:] if squares[j] > 1e-26 * np.square(coordinates[:, j]).sum()]
    if not design.terms:
        raise LeastwiseError("Ridge needs a regressor to shrink. For the mean alone, use ols.")
    require_regressor(sample, slopes)
    sd = np.sqrt(centred_squares[slopes] / gram[0, 0])
    if (sd <= 1e-7 * np.sqrt(squares[slopes] / gram[0, 0])).any():
        raise LeastwiseError("Ridge scales each term by its spread, and one is constant. Keep the intercept instead.")
    outcome = coordinates[free:, -1]
    left, values, right = np.linalg.svd(coordinates[free:, slopes] / sd, full_matrices=False)
    real = values > 1e-13 * values[0]
    left, values, right = left[:, real], values[real], right[real]
    along = outcome @ left
    beyond = float(np.square(outcome - left @ along).sum())

    def profile(penalties: Array) -> tuple[Array, Array, Array]:
        """SSR, effective degrees of freedom and generalised cross-validation."""
        shrunk = penalties[:, None] / (values**2 + penalties[:, None])
        ssr, df = beyond + np.square(shrunk * along).sum(axis=1), free + (1 - shrunk).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return ssr, df, np.where(nobs - df > 1e-9, nobs * ssr / (nobs - df) ** 2, np.inf)

    def coefficients(penalties: Array) -> Array:
        result = (values * along / (values**2 + penalties[:, None])) @ right / sd
        if not free:
            return np.asarray(result)
        return np.column_stack([(coordinates[0, -1] - result @ coordinates[0, slopes]) / coordinates[0, 0], result])

    def gcv_slope(penalty: float) -> float:
        """Up to a positive factor."""
        shrunk = penalty / (values**2 + penalty)
        (ssr,), (df,), _ = profile(np.array([penalty]))
        return float(np.square(shrunk * along) @ (1 - shrunk) * (nobs - df) - ssr * shrunk @ (1 - shrunk))

    grid, chosen = np.geomspace(1e-6 * values[-1] ** 2, 1e4 * values[0] ** 2, PATH_POINTS), penalty is None
    if penalty is None:
        from scipy.optimize import brentq

        # The minimum is flat, so the root of the slope finds more digits than the values could.
        best = int(np.argmin(profile(grid)[2]))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, PATH_POINTS - 1)]
        penalty = float(
            brentq(gcv_slope, low, high, xtol=1e-14 * low) if gcv_slope(low) < 0 < gcv_slope(high) else grid[best]
        )
    penalties = np.unique(np.append(grid, penalty))
    (ssr, df, gcv), path = profile(penalties), coefficients(penalties)
    at, columns = int(np.searchsorted(penalties, penalty)), [0] * free + slopes
    residual = (coordinates[:, -1] - coordinates[:, columns] @ path[at]) @ factor.to_basis
    no_basis = np.empty((0, design.width))
    estimate = Estimate(path[at], np.eye(len(columns)), no_basis, residual, float(ssr[at]), nobs, nobs - df[at])
    return Solution(design, factor, estimate, columns, RidgePath(penalties, df, gcv, path, at, chosen))
