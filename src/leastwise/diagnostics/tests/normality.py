"""Normal errors: Shapiro-Wilk and Lilliefors on sorted residuals, and Jarque-Bera on their moments."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, guarded, noted, unavailable
from leastwise.estimators.row_view import RowView
from leastwise.model.fit import Fit
from leastwise.vcov.distributions import chi2_p_value
from leastwise.vcov.records import Test

NULL = "the errors are normal"
# Royston's approximation is fitted up to this many values.
SORTED_ROWS = 5000
SEED = 20_240_229
_LILLIEFORS = "Kolmogorov-Smirnov (Lilliefors)"


class ShapeSums(NamedTuple):
    """The sums of the residuals' first four powers, and some of the residuals themselves."""

    powers: Array
    drawn: list[Array]


@dataclass(frozen=True)
class ShapeAccumulator:
    """Draws a `share` of the residuals."""

    share: float

    @classmethod
    def of(cls, analysis: ResidualAnalysis) -> "ShapeAccumulator":
        return cls(min(1.0, SORTED_ROWS / analysis.estimate.nobs))

    def __call__(self, view: RowView) -> ShapeSums:
        residual = view.even_residual
        counted, squares = view.counted(residual), residual * residual
        powers = np.array([counted.sum(), counted @ residual, counted @ squares, (counted * residual) @ squares])
        draws = view.block.draws(SEED)
        if view.frequencies is not None:
            return ShapeSums(
                powers, [np.repeat(residual, np.ceil(view.frequencies * self.share - draws).astype(np.intp))]
            )
        return ShapeSums(powers, [residual[draws < self.share]])


def _lilliefors_p(distance: float, count: int) -> float:
    """Dallal and Wilkinson (1986) up to 0.1; above it, a curve through simulated quantiles of Stephens's statistic."""
    size = min(count, 100)
    distance *= (count / size) ** 0.49
    scaled = distance * math.sqrt(size + 2.78019)
    p = math.exp(-7.01256 * scaled**2 + 2.99587 * scaled - 0.122119 + 0.974598 / math.sqrt(size) + 1.67997 / size)
    if p <= 0.1:
        return p
    modified = distance * (math.sqrt(size) - 0.01 + 0.85 / math.sqrt(size))
    return float(np.interp(modified, _STEPHENS_QUANTILES, _STEPHENS_TAILS))


_STEPHENS_TAILS = (1.0, 0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1)
_STEPHENS_QUANTILES = (0.246, 0.364, 0.418, 0.451, 0.497, 0.535, 0.57, 0.605, 0.643, 0.687, 0.742, 0.778, 0.824)


class Shape:
    """The distribution of the residuals, given the summary of a `ShapeAccumulator`."""

    def __init__(self, analysis: ResidualAnalysis, summary: ShapeSums | None = None) -> None:
        sums = summary or analysis.measure(ShapeAccumulator.of(analysis))
        self._parts, self._nobs = sums.drawn, analysis.estimate.nobs
        mean, second, third, fourth = sums.powers / self._nobs
        variance = second - mean**2
        self._varies = variance > 1e-12
        variance = max(variance, 1e-12)
        self.skewness = float((third - 3 * mean * second + 2 * mean**3) / variance**1.5)
        self.excess_kurtosis = float((fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2 - 3)

    @cached_property
    def standardised(self) -> Array:
        """The sampled residuals in rising order, with mean 0 and standard deviation 1. Empty if they do not vary."""
        values = np.sort(np.concatenate(self._parts))
        if len(values) < 4 or values[-1] - values[0] < 1e-9:
            return np.empty(0)
        return np.asarray((values - values.mean()) / values.std(ddof=1))

    def _on_sorted(self, name: str, symbol: str, compute: Callable[[Array], tuple[float, float]]) -> Test:
        if not len(values := self.standardised):
            return unavailable(name, NULL, "It needs at least four residuals that differ.")
        statistic, p = compute(values)
        test = Test(name, NULL, statistic, None, p, symbol)
        sampled = f"It uses a seeded sample of {len(values):,} of the {self._nobs:,} residuals."
        return noted(test, sampled) if self._nobs > SORTED_ROWS else test

    def shapiro_wilk(self) -> Test:
        def compute(values: Array) -> tuple[float, float]:
            from scipy.stats import shapiro

            # The sample is 5,000 give or take a few, and SciPy warns of any more.
            kept = np.linspace(0, len(values) - 1, min(len(values), SORTED_ROWS)).round().astype(np.intp)
            found = shapiro(values[kept])
            return float(found.statistic), float(found.pvalue)

        return self._on_sorted("Shapiro-Wilk", "W", compute)

    def kolmogorov_smirnov(self) -> Test:
        def compute(values: Array) -> tuple[float, float]:
            from scipy.special import ndtr

            count = len(values)
            distance = float(np.abs(ndtr(values) - (np.arange(count) + 0.5) / count).max() + 0.5 / count)
            return distance, _lilliefors_p(distance, count)

        return self._on_sorted(_LILLIEFORS, "D", compute)

    def jarque_bera(self) -> Test:
        if not self._varies:
            return unavailable("Jarque-Bera", NULL, "The residuals do not vary.")
        statistic = self._nobs * (self.skewness**2 / 6 + self.excess_kurtosis**2 / 24)
        return Test("Jarque-Bera", NULL, statistic, 2, chi2_p_value(statistic, 2), "χ²")


def shapiro_wilk(fit: Fit) -> Test:
    """Royston's form, as R's `shapiro.test`. Beyond 5,000 rows it uses a seeded sample of that size.

    W = (Σ aᵢe₍ᵢ₎)² / Σ(eᵢ - ē)², for the sorted residuals (Shapiro and Wilk 1965).

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.shapiro_wilk(fit).p <= 1
        True
    """
    return guarded(
        fit, "shapiro_wilk", "Shapiro-Wilk", NULL, lambda analysis: Shape(analysis).shapiro_wilk(), linear=True
    )


def kolmogorov_smirnov(fit: Fit) -> Test:
    """With Lilliefors's p-value, since the mean and variance are estimated. It samples as `shapiro_wilk` does.

    D = max |Fₙ(z) - Φ(z)| over the standardised residuals (Lilliefors 1967).

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.kolmogorov_smirnov(fit).p <= 1
        True
    """
    return guarded(
        fit, "kolmogorov_smirnov", _LILLIEFORS, NULL, lambda analysis: Shape(analysis).kolmogorov_smirnov(), linear=True
    )


def jarque_bera(fit: Fit) -> Test:
    """From the skewness and kurtosis of all the residuals. Its χ² reference needs a few hundred rows.

    JB = n(S²/6 + K²/24), for skewness S and excess kurtosis K (Jarque and Bera 1980).

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.jarque_bera(fit).p <= 1
        True
    """
    return guarded(fit, "jarque_bera", "Jarque-Bera", NULL, lambda analysis: Shape(analysis).jarque_bera(), linear=True)
