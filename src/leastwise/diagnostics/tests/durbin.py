"""The distribution of the Durbin-Watson statistic e'Ae/e'e under normal errors, given the regressors."""

import math

import numpy as np

from leastwise.blocks.arrays import Array


def _chance_positive(weights: Array) -> float:
    """P(Σ weights·χ²₁ > 0), by inverting its transform along the line through the saddle point.

    Nothing cancels on that line, so a tiny tail keeps its digits.
    """
    if weights.max() <= 1e-12 or weights.min() >= -1e-12:
        return float(weights.max() > 1e-12)
    weights = weights / weights.max()
    grid = 0.5 / (1 + np.exp(np.linspace(-12, 12, 97)))
    heights = -np.log1p(-2 * grid[:, None] * weights).sum(axis=1) / 2 - np.log(grid)
    saddle = grid[np.argmin(heights)]
    rates = 2 * weights / (1 - 2 * saddle * weights)
    width = 1 / math.sqrt(rates @ rates / 2 + saddle**-2)
    step = 0.05
    nodes = np.arange(step / 2, 25, step)
    offsets = width * np.sinh(nodes)
    integrand = np.exp(-np.log(1 - 1j * offsets[:, None] * rates).sum(axis=1) / 2) / (1 + 1j * offsets / saddle)
    return math.exp(heights.min()) * float(integrand.real @ np.cosh(nodes)) * width * step / math.pi


def exact_p(statistic: float, basis: Array, follows: Array) -> float:
    """Two-sided. `basis` is orthonormal (terms × rows), and `follows` marks each row one step after the last."""
    others = np.linalg.qr(basis.T, mode="complete")[0][:, len(basis) :]
    changes = np.diff(others, axis=0)[follows[1:]]
    weights = np.linalg.eigvalsh(changes.T @ changes) - statistic
    if np.abs(weights).max() <= 1e-12:
        return 1.0
    return min(2 * _chance_positive(weights if weights.sum() < 0 else -weights), 1.0)


def approximate_p(statistic: float, trace: float, trace_of_square: float, df: int) -> float:
    """Two-sided, from the beta distribution on (0, 4) with the exact mean and variance (Durbin and Watson 1971).

    The traces are those of MA and (MA)², where M makes residuals.
    """
    from scipy.special import betainc

    mean = trace / df / 4
    variance = 2 * (trace_of_square - trace**2 / df) / (df * (df + 2)) / 16
    size, at = mean * (1 - mean) / variance - 1, statistic / 4
    low, high = mean * size, (1 - mean) * size
    return min(2 * float(min(betainc(low, high, at), betainc(high, low, 1 - at))), 1.0)
