"""Models that are not linear: how the linear predictor η gives the mean μ, and how outcomes vary about that."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from leastwise.blocks.arrays import Array


class Likelihood(ABC):
    """`highest` bounds the outcome, whose lowest value is 0. Beyond ±`reach`, η would make a weight vanish or overflow.

    A loss is -2 times the log-likelihood, less the part that does not depend on η.
    """

    highest: ClassVar[float]
    reach: ClassVar[float]
    # What η counts.
    scale: ClassVar[str]
    # The observed information is the expected.
    canonical: ClassVar[bool] = True

    @property
    def binary(self) -> bool:
        return self.highest == 1

    def bounded(self, eta: Array) -> Array:
        return eta.clip(-self.reach, self.reach)

    @abstractmethod
    def mean(self, eta: Array) -> Array: ...

    @abstractmethod
    def link(self, mean: Array) -> Array: ...

    @abstractmethod
    def slope(self, eta: Array) -> Array:
        """dμ/dη."""

    @abstractmethod
    def bend(self, eta: Array) -> Array:
        """The second derivative of μ over the first."""

    @abstractmethod
    def working(self, outcome: Array, eta: Array, *, measured: bool) -> tuple[Array, Array, Array | None]:
        """The working weight (dμ/dη)²/V(μ), the working residual (y - μ)/(dμ/dη) and, if `measured`, the loss."""

    @abstractmethod
    def least_loss(self, outcome: Array) -> Array:
        """The loss where μ = y, from which the deviance counts."""

    @abstractmethod
    def log_constant(self, outcome: Array, weights: Array) -> Array:
        """The rest of the log-likelihood. It is NaN for an outcome that the distribution cannot give."""

    @abstractmethod
    def excess_kurtosis(self, mean: Array) -> Array: ...

    def curvature(self, eta: Array, residual: Array) -> Array:
        """The observed information over the expected, which is the working weight."""
        return np.ones(1)

    def bound_met(self, outcome: Array) -> Array:
        """-1 where the outcome is at its lowest, 1 at its highest, and else 0."""
        return np.asarray(1.0 * (outcome == self.highest) - (outcome == 0))


def _is_whole(values: Array) -> Array:
    return np.asarray(np.abs(values - np.round(values)) < 1e-7 * np.maximum(values, 1))


class _Binomial(Likelihood):
    """The outcome is a share of as many trials as its weight."""

    highest = 1.0

    def least_loss(self, outcome: Array) -> Array:
        from scipy.special import entr

        return np.asarray(2 * (entr(outcome) + entr(1 - outcome)))

    def log_constant(self, outcome: Array, weights: Array) -> Array:
        from scipy.special import gammaln

        successes, constant = weights * outcome, np.zeros(len(outcome))
        if len(shares := np.flatnonzero((outcome > 0) & (outcome < 1))):
            trials, successes = weights[shares], successes[shares]
            ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
            constant[shares] = np.where(_is_whole(trials) & _is_whole(successes), ways, np.nan)
        return constant

    def excess_kurtosis(self, mean: Array) -> Array:
        return np.asarray(1 / np.maximum(mean * (1 - mean), 1e-300) - 6)


class Logistic(_Binomial):
    reach, scale = 100.0, "log-odds"

    def mean(self, eta: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-eta.clip(-700, None))))

    def link(self, mean: Array) -> Array:
        return np.asarray(np.log(mean / (1 - mean)))

    def slope(self, eta: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return np.asarray(odds / np.square(1 + odds))

    def bend(self, eta: Array) -> Array:
        return np.asarray(-np.tanh(eta / 2))

    def working(self, outcome: Array, eta: Array, *, measured: bool) -> tuple[Array, Array, Array | None]:
        # The odds against keep the digits of 1 - μ.
        against, failures = np.exp(-(eta := self.bounded(eta))), 1 - outcome
        inverse = 1 + against
        residual = (outcome - failures / against) * inverse
        return against / (inverse * inverse), residual, 2 * (failures * eta + np.log(inverse)) if measured else None


class Normal(_Binomial):
    reach, scale, canonical = 20.0, "probits", False

    def mean(self, eta: Array) -> Array:
        from scipy.special import ndtr

        return np.asarray(ndtr(eta))

    def link(self, mean: Array) -> Array:
        from scipy.special import ndtri

        return np.asarray(ndtri(mean))

    def slope(self, eta: Array) -> Array:
        return np.asarray(np.exp(np.square(eta) / -2) / math.sqrt(2 * math.pi))

    def bend(self, eta: Array) -> Array:
        return -eta

    def working(self, outcome: Array, eta: Array, *, measured: bool) -> tuple[Array, Array, Array | None]:
        # All is reckoned from the nearer tail, which keeps its digits.
        tail, slope = self.mean(-np.abs(eta := self.bounded(eta))), self.slope(eta)
        side = np.copysign(1.0, eta)
        rare = (side > 0) - side * outcome
        loss = -2 * (rare * np.log(tail) + (1 - rare) * np.log1p(-tail)) if measured else None
        return slope * slope / (tail * (1 - tail)), side * (tail - rare) / slope, loss

    def curvature(self, eta: Array, residual: Array) -> Array:
        tail = self.mean(-np.abs(eta := self.bounded(eta)))
        growth = np.copysign(self.slope(eta) * (1 - 2 * tail) / (tail * (1 - tail)), eta) - eta
        return np.asarray(1 - residual * growth)


class Counts(Likelihood):
    highest, reach, scale = math.inf, 200.0, "logs"

    def mean(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(eta))

    def link(self, mean: Array) -> Array:
        return np.asarray(np.log(mean))

    def slope(self, eta: Array) -> Array:
        return self.mean(eta)

    def bend(self, eta: Array) -> Array:
        return np.ones(1)

    def working(self, outcome: Array, eta: Array, *, measured: bool) -> tuple[Array, Array, Array | None]:
        mean = np.exp(eta := self.bounded(eta))
        return mean, outcome / mean - 1, 2 * (mean - outcome * eta) if measured else None

    def least_loss(self, outcome: Array) -> Array:
        from scipy.special import entr

        return np.asarray(2 * (outcome + entr(outcome)))

    def log_constant(self, outcome: Array, weights: Array) -> Array:
        from scipy.special import gammaln

        return np.where(_is_whole(outcome), -weights * gammaln(outcome + 1), np.nan)

    def excess_kurtosis(self, mean: Array) -> Array:
        return np.asarray(1 / np.maximum(mean, 1e-300))
