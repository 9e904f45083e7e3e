"""Normal errors: Shapiro-Wilk and Lilliefors on sorted residuals, and Jarque-Bera on their moments."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.diagnostics.tests.analysis import Subject, View, guarded, noted, unavailable
from leastwise.model.fit import Fit
from leastwise.vcov.distributions import chi2_p_value
from leastwise.vcov.records import Test

NULL = "the errors are normal"
# Royston's approximation is fitted up to this many values.
SORTED_ROWS = 5000
SEED = 20_240_229
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LILLIEFORS = "Kolmogorov-Smirnov (Lilliefors)"


@dataclass(frozen=True)
class ShapeProbe:
    """The sums of the residuals' first four powers, and a `share` of the residuals themselves.

    Input row i draws the fractional part of (i + SEED)·φ, so the choice is the same for any blocks or workers.
    """

    share: float

    @classmethod
    def of(cls, subject: Subject) -> "ShapeProbe":
        return cls(min(1.0, SORTED_ROWS / subject.estimate.nobs))

    def __call__(self, view: View) -> tuple[Array, list[Array]]:
        residual = view.even_residual
        counted, squares = view.counted(residual), residual * residual
        powers = np.array([counted.sum(), counted @ residual, counted @ squares, (counted * residual) @ squares])
        draws = (view.rows.block.positions + SEED).astype(np.uint64) * _GOLDEN
        if view.copies is not None:
            return powers, [np.repeat(residual, np.ceil(view.copies * self.share - draws / 2.0**64).astype(np.intp))]
        return powers, [residual if self.share == 1 else residual[draws < np.uint64(self.share * 2.0**64)]]


def _polynomial(x: float, *coefficients: float) -> float:
    return sum(coefficient * x**power for power, coefficient in enumerate(coefficients))


def _shapiro_weights(count: int) -> Array:
    """Royston (1992), for four values or more."""
    from scipy.special import ndtri

    scores = ndtri((np.arange(1, count + 1) - 0.375) / (count + 0.25))
    scores /= np.linalg.norm(scores)
    ends = [
        scores[-2] + _polynomial(count**-0.5, 0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633),
        scores[-1] + _polynomial(count**-0.5, 0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056),
    ][count <= 5 :]
    middle = scores[len(ends) : -len(ends)]
    middle *= math.sqrt((1 - 2 * np.square(ends).sum()) / (middle @ middle))
    return np.concatenate([-np.flip(ends), middle, ends])


def _shapiro_p(statistic: float, count: int) -> float:
    value = math.log(max(1 - statistic, 1e-300))
    if count <= 11:
        value = -math.log(max(0.459 * count - 2.273 - value, 1e-300))
        mean = _polynomial(count, 0.544, -0.39978, 0.025054, -0.0006714)
        log_sd = _polynomial(count, 1.3822, -0.77857, 0.062767, -0.0020322)
    else:
        mean = _polynomial(math.log(count), -1.5861, -0.31082, -0.083751, 0.0038915)
        log_sd = _polynomial(math.log(count), -0.4803, -0.082676, 0.0030302)
    return math.erfc((value - mean) / math.exp(log_sd) / math.sqrt(2)) / 2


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
    """The distribution of the residuals, given the summary of a `ShapeProbe`."""

    def __init__(self, subject: Subject, summary: Any = None) -> None:
        powers, self._parts = summary or subject.measure(ShapeProbe.of(subject))
        self._nobs = subject.estimate.nobs
        mean, second, third, fourth = powers / self._nobs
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
            statistic = float((_shapiro_weights(len(values)) @ values) ** 2 / (len(values) - 1))
            return statistic, _shapiro_p(statistic, len(values))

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
    """Royston's form, as R's `shapiro.test`. Beyond 5,000 rows it uses a seeded sample of that size."""
    return guarded(fit, "shapiro_wilk", "Shapiro-Wilk", NULL, lambda subject: Shape(subject).shapiro_wilk())


def kolmogorov_smirnov(fit: Fit) -> Test:
    """With Lilliefors's p-value, since the mean and variance are estimated. It samples as `shapiro_wilk` does."""
    return guarded(fit, "kolmogorov_smirnov", _LILLIEFORS, NULL, lambda subject: Shape(subject).kolmogorov_smirnov())


def jarque_bera(fit: Fit) -> Test:
    """From the skewness and kurtosis of all the residuals. Its χ² reference needs a few hundred rows."""
    return guarded(fit, "jarque_bera", "Jarque-Bera", NULL, lambda subject: Shape(subject).jarque_bera())
