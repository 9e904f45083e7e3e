"""What an estimator hands to the covariance layer."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.matrix import Matrix
from leastwise.engine.factor import NOISE, Factor
from leastwise.engine.rows import Rows


@dataclass(frozen=True, eq=False)
class Estimate:
    """Coefficients whose error is `bread_factor @ θ`, where θ is the sum over rows of basis × residual.

    On a block, the basis is `matrix.combine(basis)` (terms × rows) and the residual `matrix.combine(residual)`.
    For least squares the basis is orthonormal and spans the regressors, or their first-stage fits.
    Covariances are computed for θ, which is well conditioned whatever the terms are.
    `classical` is the covariance of θ under iid errors, where that is not σ² times the identity.
    `start` is the least-squares fit of the same terms, for an estimator of another kind.
    With a `known_scale`, the model states the errors' variance, so classical tests are on the normal distribution.
    """

    coef: Array
    bread_factor: Array
    basis: Array
    residual: Array
    ssr: float
    nobs: int
    df_resid: int
    classical: Array | None = None
    start: "Estimate | None" = None
    known_scale: bool = False

    # False for a bare sum of scores, which no regression has fitted.
    has_hat_matrix: ClassVar[bool] = True

    @property
    def hat(self) -> "Estimate":
        """The estimate whose orthonormal basis measures leverage."""
        return self.start or self

    def from_hat(self, directions: Array) -> Array:
        """Directions in the basis of `hat`, as unit directions that a contrast of θ meets at the same angles."""
        if self.start is None:
            return directions
        mapped = np.linalg.solve(self.bread_factor, self.start.bread_factor @ directions.T).T
        return np.asarray(mapped / np.linalg.norm(mapped, axis=1, keepdims=True))

    @property
    def sigma2(self) -> float:
        return self.ssr / self.df_resid if self.df_resid > 0 else np.nan

    def scores(self, rows: Rows) -> tuple[Matrix, Array]:
        """Each row adds `matrix.combine(basis)` times the second value to θ, for all its copies together."""
        return rows.matrix, rows.matrix.combine(self.residual)

    def score_sizes(self, rows: Rows) -> tuple[Matrix, Array]:
        """As `scores`, for independent rows, where only their squares matter."""
        return self.scores(rows)


def regress(
    factor: Factor, outcome: Array, regressors: Array, absorbed: int = 0, instruments: Array | None = None
) -> Estimate:
    """Least squares among vectors given in the factor's basis, with no pass over the data.

    `outcome` has shape rank, and `regressors` rank × terms, of full rank. With `instruments`, an orthonormal
    rank × count matrix, this is two-stage least squares. `absorbed` counts parameters that were swept out.
    """
    fitted = regressors if instruments is None else instruments @ (instruments.T @ regressors)
    basis, triangle = np.linalg.qr(fitted)
    bread_factor = np.linalg.inv(triangle)
    coef = bread_factor @ (basis.T @ outcome)
    residual = outcome if instruments is None else outcome - regressors @ coef
    # With instruments this removes only rounding, which a large mean leaves along the constant.
    residual = residual - basis @ (basis.T @ residual)
    if np.linalg.norm(residual) <= NOISE * (
        np.linalg.norm(outcome) + np.abs(coef) @ np.linalg.norm(regressors, axis=0)
    ):
        residual = np.zeros_like(residual)
    nobs = factor.moments.count
    return Estimate(
        coef=coef,
        bread_factor=bread_factor,
        basis=basis.T @ factor.to_basis,
        residual=residual @ factor.to_basis,
        ssr=float(residual @ residual),
        nobs=nobs,
        df_resid=nobs - len(coef) - absorbed,
    )
