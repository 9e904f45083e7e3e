"""What a quantile regression hands to the covariance layer."""

from dataclasses import dataclass, field

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Rows
from leastwise.vcov.estimate import Estimate


def normal_kernel(residuals: Array, bandwidth: Array | float) -> Array:
    return np.asarray(np.exp(-0.5 * np.minimum((residuals / bandwidth) ** 2, 200)) / (bandwidth * np.sqrt(2 * np.pi)))


@dataclass(frozen=True, eq=False)
class QuantileEstimate(Estimate):
    """`bandwidth` is that of the kernel, and `independent_meat` the covariance of θ for independent rows."""

    quantile: float = field(kw_only=True)
    bandwidth: float = field(kw_only=True)
    independent_meat: Array = field(kw_only=True)

    @property
    def zero(self) -> float:
        """The size below which a residual counts as on the line."""
        return 1e-7 * self.bandwidth

    def scores(self, rows: Rows) -> tuple[Matrix, Array]:
        sqrt_weights = 1.0 if rows.sqrt_weights is None else rows.sqrt_weights
        return rows.matrix, (
            self.quantile - (rows.matrix.combine(self.residual) / sqrt_weights < -self.zero)
        ) * sqrt_weights

    def score_sizes(self, rows: Rows) -> tuple[Matrix, Array]:
        """A squared score has mean τ(1 - τ) in every row, and far from the median few rows would estimate it."""
        sqrt_weights = np.ones(rows.block.length) if rows.sqrt_weights is None else rows.sqrt_weights
        return rows.matrix, np.sqrt(self.quantile * (1 - self.quantile)) * sqrt_weights
