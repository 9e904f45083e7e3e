"""The instruments' coefficients in a regression of y - b·d, for every slope b at once, and the Anderson-Rubin test.

A slope is held as an angle, b = estimate + unit·tan(angle), so that an infinite one is like any other. The outcome is
then cos(angle)·(y - estimate·d) - sin(angle)·unit·d, and the coefficients' covariance is quadratic in the two factors.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.sample import Sample
from leastwise.estimators.confidence_set import ConfidenceSet
from leastwise.estimators.solution import Solution, absorbed_rank
from leastwise.estimators.stages import Stages
from leastwise.vcov.covariance import CovarianceEstimate
from leastwise.vcov.estimate import regress
from leastwise.vcov.reference import Reference, reference

RIGHT_ANGLE = math.pi / 2
# Montiel Olea and Pflueger's limit for the effective F.
ROBUSTLY_WEAK_BELOW = 23.1


@dataclass(frozen=True, eq=False)
class ReducedMoments:
    """One estimate of the covariance. `blocks` has that of the residual's coefficients, their cross term with the
    regressor's, and the regressor's. `fallback` replaces them where they are not positive definite.

    `law` refers the test of all the instruments to a distribution, and `single` that of their best combination.
    """

    blocks: Array
    fallback: Array | None
    law: Reference
    single: Reference

    def between(self, first: Array, second: Array, blocks: Array | None = None) -> Array:
        """The covariance of the coefficients at two angles, for each of several pairs."""
        factors = [np.cos(first) * np.cos(second), -np.sin(first + second), np.sin(first) * np.sin(second)]
        return np.asarray(np.einsum("ba,bij->aij", factors, self.blocks if blocks is None else blocks))

    @property
    def testable(self) -> bool:
        """Whether there are clusters or rows enough to test all the instruments at once."""
        blocks = self.blocks if self.fallback is None else self.fallback
        values = np.linalg.eigvalsh(blocks[0])
        return bool(self.law.df > 0.5 and values[0] > 1e-13 * values.sum())


@dataclass(frozen=True, eq=False)
class ReducedForm:
    """`coefficients` has those of the residual and of unit·d, on orthonormal instruments.

    `moments` has one entry for each of the covariance's candidates. A slope is rejected only if all reject it.
    `correlation` is that of the residual with d. `structural` is the variance of the coefficient along the first
    stage, from the fit's own residuals.
    """

    estimate: float
    unit: float
    coefficients: Array
    moments: tuple[ReducedMoments, ...]
    correlation: float
    structural: float

    @classmethod
    def of(cls, sample: Sample, solution: Solution, vcov: CovarianceEstimate) -> "ReducedForm | None":
        """None unless there is one endogenous regressor and a residual, and the instruments have standard errors."""
        factor, stages, slope = solution.factor, Stages.of(sample, solution.factor), float(solution.coef[-1])
        if len(solution.columns) != stages.exogenous + 1 or not solution.estimate.ssr:
            return None
        regressor = factor.coordinates[:, solution.columns[-1]]
        residual = factor.coordinates[:, sample.design.width - 1] - slope * regressor
        unit = float(np.linalg.norm(residual[stages.exogenous :]) / np.linalg.norm(regressor[stages.exogenous :]))
        instruments = np.eye(len(residual), stages.instrumented)
        fits = [
            regress(factor, outcome, instruments, absorbed_rank(sample))
            for outcome in (residual, residual + unit * regressor, unit * regressor)
        ]
        contrasts = fits[0].bread_factor[stages.excluded]
        # With one instrument the fit has the same residuals, and the same last direction.
        first = vcov if len(contrasts) == 1 else vcov.kind.estimate(sample, fits[0], per_term=False)
        if np.isnan(first.meat).any() or first.is_unidentified(contrasts).all():
            return None
        others = ((first.quadratic_kind or vcov.kind).estimate(sample, fit, per_term=False) for fit in fits[1:])
        coefficients = np.array([fits[0].coef, fits[2].coef])[:, stages.excluded]
        ways = zip(*(one.each for one in (first, *others)), strict=True)
        moments = tuple(one for way in ways if np.trace((one := _moments(way, contrasts, vcov)).blocks[0]) != 0)
        if not moments:
            return None
        own, other = residual[stages.exogenous :], regressor[stages.exogenous :]
        return cls(
            estimate=slope,
            unit=unit,
            coefficients=coefficients,
            moments=moments,
            correlation=float(own @ other * unit / (own @ own)),
            structural=float(max(one.meat[-1, -1] for one in vcov.each)),
        )

    @property
    def instruments(self) -> int:
        return int(self.coefficients.shape[1])

    @property
    def two_stages(self) -> float:
        """The tangent of the angle of two-stage least squares."""
        own, first = self.coefficients
        return float(first @ own / (first @ first))

    @property
    def weak(self) -> bool:
        first = self.coefficients[1]
        return bool(first @ first < ROBUSTLY_WEAK_BELOW * max(np.trace(one.blocks[2]) for one in self.moments))

    def angle(self, distance: float) -> float:
        """Of the slope that lies this far below the estimate."""
        return math.atan(-distance / self.unit)

    def variance_ratio(self, distance: Any) -> Any:
        """The variance of y - b·d for the slope this far below the estimate, relative to that of the residual."""
        return 1 + distance / self.unit * (2 * self.correlation + distance / self.unit)

    def at(self, angles: Array) -> Array:
        return np.asarray(np.transpose([np.cos(angles), -np.sin(angles)]) @ self.coefficients)

    def _statistic(self, moments: ReducedMoments, angle: float) -> float:
        """In F form. It is infinite where the covariance is not positive definite."""
        angles = np.array([angle])
        for blocks in (moments.blocks, moments.fallback):
            if blocks is not None:
                values, axes = np.linalg.eigh(moments.between(angles, angles, blocks)[0])
                if values[0] > 0:
                    return float(np.square(self.at(angles)[0] @ axes) @ (1 / values) / self.instruments)
        return math.inf

    def anderson_rubin_p(self, angle: float) -> float:
        return max(one.law.p_value(self._statistic(one, angle)) for one in self.moments if one.testable)

    def anderson_rubin(self, level: float) -> ConfidenceSet | None:
        """The slopes b for which the instruments do not predict y - b·d.

        With coefficients g and covariance V, the statistic equals a critical value c where det(cV - gg') = 0. Both
        are quadratic in b, so every end of the set is an eigenvalue of a quadratic problem.
        """
        limits = [(one, one.law.critical(level)) for one in self.moments if one.testable]
        if not limits:
            return None
        own, far = self.coefficients
        squares = np.array([np.outer(own, own), (np.outer(own, far) + np.outer(far, own)) / 2, np.outer(far, far)])
        edges = []
        for one, critical in limits:
            edges += _singular_angles(self.instruments * critical * one.blocks - squares)
            if one.fallback is not None:
                edges += _singular_angles(self.instruments * critical * one.fallback - squares)
                edges += _singular_angles(one.blocks)
        return self.accepted(edges, lambda at: any(self._statistic(one, at) <= most for one, most in limits), level)

    def accepted(self, edges: Iterable[float], accepts: Callable[[float], bool], level: float) -> ConfidenceSet:
        """The set, given all the angles at which the verdict can change."""
        runs: list[list[float]] = []
        for low, high in pairwise(sorted({-RIGHT_ANGLE, *edges, RIGHT_ANGLE})):
            if not accepts((low + high) / 2):
                continue
            if runs and runs[-1][1] == low:
                runs[-1][1] = high
            else:
                runs.append([low, high])
        return ConfidenceSet(tuple((self._slope(low), self._slope(high)) for low, high in runs), level)

    def _slope(self, angle: float) -> float:
        return (
            math.copysign(math.inf, angle) if abs(angle) >= RIGHT_ANGLE else self.estimate + self.unit * math.tan(angle)
        )


def _moments(fits: tuple[CovarianceEstimate, ...], contrasts: Array, fit: CovarianceEstimate) -> ReducedMoments:
    """From the covariances for the residual, for its sum with the regressor, and for the regressor."""

    def blocks(meats: list[Array]) -> Array:
        own, both, far = (contrasts @ meat @ contrasts.T for meat in meats)
        return np.array([own, (both - own - far) / 2, far])

    fallbacks = [vcov.fallback for vcov in fits if vcov.fallback is not None]
    same = next((one for one in fit.candidates if one.groups == fits[0].groups), fit)
    single = Reference(1, float(same.df if same.term_df is None else same.term_df[-1]), same.fixed_b_scale**2)
    law = single if len(contrasts) == 1 else reference(fits[0], contrasts)
    if fits[0].is_unidentified(contrasts).any():
        law = replace(law, df=0.0)
    return ReducedMoments(blocks([vcov.meat for vcov in fits]), blocks(fallbacks) if fallbacks else None, law, single)


def _singular_angles(blocks: Array) -> list[float]:
    """The angles at which blocks[0] - 2t·blocks[1] + t²·blocks[2] is singular, for t = tan(angle)."""
    from scipy.linalg import eigvals

    constant, linear, quadratic = blocks / np.abs(blocks).max()
    identity, zero = np.eye(len(constant)), np.zeros_like(constant)
    roots = eigvals(
        np.block([[zero, identity], [-constant, 2 * linear]]), np.block([[identity, zero], [zero, quadratic]])
    )
    # Rounding can give a pair of close roots a small imaginary part. An edge too many does no harm.
    return list(np.arctan(roots.real[np.isfinite(roots) & (np.abs(roots.imag) <= 1e-6 * np.abs(roots))]))
