"""Ridge regression: minimise SSR + penalty·Σ(βⱼ·sdⱼ)², from one SVD of the factor."""

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.factor import Factor
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.solution import Solution, require_regressor
from leastwise.vcov.estimate import Estimate

PATH_POINTS = 100
_SECTIONS = np.linspace(0, 1, 65)


def ridge(sample: Sample, factor: Factor, penalty: float | None) -> Solution:
    """Collinear terms are kept, as the penalty identifies them; constant ones are dropped."""
    design, coordinates, nobs = sample.design, factor.coordinates, factor.moments.count
    free, gram = int(design.formula.intercept), factor.moments.gram
    squares = np.square(coordinates[free:]).sum(axis=0)
    spreads = squares if free else np.maximum(gram.diagonal() - gram[0] ** 2 / gram[0, 0], 0.0)
    slopes = [j for j in design.columns["exogenous"][free:] if squares[j] > 1e-26 * np.square(coordinates[:, j]).sum()]
    if not design.terms:
        raise LeastwiseError("Ridge needs a regressor to shrink. For the mean alone, use ols.")
    require_regressor(sample, slopes)
    sd = np.sqrt(spreads[slopes] / gram[0, 0])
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

    def gcv_rises(penalties: Array) -> Array:
        shrunk = penalties[:, None] / (values**2 + penalties[:, None])
        ssr, df, _ = profile(penalties)
        return np.asarray(
            np.vecdot(np.square(shrunk * along), 1 - shrunk) * (nobs - df) > ssr * np.vecdot(shrunk, 1 - shrunk)
        )

    grid, chosen = np.geomspace(1e-6 * values[-1] ** 2, 1e4 * values[0] ** 2, PATH_POINTS), penalty is None
    if penalty is None:
        # The minimum is flat, so the sign of the slope finds more digits than the values could.
        best = int(np.argmin(profile(grid)[2]))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, PATH_POINTS - 1)]
        for _ in range(7):
            points = low + (high - low) * _SECTIONS
            rising = 1 + int(np.append(gcv_rises(points[1:-1]), True).argmax())
            low, high = points[rising - 1 : rising + 1]
        penalty = float(high)
    penalties = np.unique(np.append(grid, penalty))
    (ssr, df, gcv), path = profile(penalties), coefficients(penalties)
    at, columns = int(np.searchsorted(penalties, penalty)), [0] * free + slopes
    residual = (coordinates[:, -1] - coordinates[:, columns] @ path[at]) @ factor.to_basis
    undefined = np.full((len(columns), len(columns)), np.nan)
    estimate = Estimate(
        path[at],
        np.eye(len(columns)),
        np.empty((0, design.width)),
        residual,
        float(ssr[at]),
        nobs,
        nobs - df[at],
        undefined,
    )
    details = {
        "penalty": penalty,
        "penalty_chosen": chosen,
        "effective_df": float(df[at]),
        "path": (penalties, df, gcv, path),
    }
    return Solution("ridge", sample, factor, estimate, columns, details)
