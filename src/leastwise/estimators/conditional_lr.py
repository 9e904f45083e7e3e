"""The conditional likelihood ratio test of one slope (Moreira 2003), under any covariance (Kleibergen 2005).

Like Anderson and Rubin's it holds however weak the instruments are. With several strong ones it is as sharp as the t
test, and its set is never empty. The Anderson-Rubin statistic splits into K, along the first stage, and the rest, J.
The first stage is taken net of its covariance with the reduced form, and its strength r decides how much J counts.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.estimators.confidence_set import ConfidenceSet
from leastwise.estimators.reduced_form import RIGHT_ANGLE, ReducedForm, ReducedMoments
from leastwise.vcov.distributions import f_critical

NAME = "conditional likelihood ratio"
_NODES = 96
# A slope is also rejected if it fits so much worse than two-stage least squares that this share of the level says so.
_GUARD_SHARE = 0.02


@lru_cache(maxsize=1)
def _quadrature() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) * RIGHT_ANGLE / 2, weights


def conditional_p(ratio: Array, strength: Array, instruments: int) -> Array:
    """P(LR > ratio) given r, as an integral of χ² tails (Andrews, Moreira and Stock 2007)."""
    from scipy.special import chdtrc

    angles, weights = _quadrature()
    weights = weights * np.cos(angles) ** (instruments - 2)
    ratio, strength = np.maximum(ratio, 1e-300)[:, None], strength[:, None]
    limits = ratio * (ratio + strength) / (ratio + strength * np.sin(angles) ** 2)
    return np.asarray(chdtrc(instruments, limits) @ weights / weights.sum())


def _as_chi2(statistic: Array, count: int, df: float) -> Array:
    """The χ² value with the tail of this F statistic."""
    from scipy.special import chdtri, fdtrc

    return np.asarray(chdtri(count, np.maximum(fdtrc(count, df, statistic), 1e-300)))


@dataclass(frozen=True, eq=False)
class _Test:
    """Under one estimate of the covariance, which K takes times `inflation`."""

    form: ReducedForm
    moments: ReducedMoments
    inflation: float

    @cached_property
    def _invertible(self) -> bool:
        """With few clusters for the instruments, their covariance is taken to be a multiple of the identity."""
        return self.moments.testable and self.moments.law.df >= 2 * self.form.instruments

    @cached_property
    def _joint_scale(self) -> float:
        law = self.moments.law
        return f_critical(0.95, law.count, law.df) / law.critical(0.95)

    @cached_property
    def _at_two_stages(self) -> float:
        return float(self.statistics(np.arctan([self.form.two_stages]))[1][0])

    def statistics(self, angles: Array) -> tuple[Array, Array, Array]:
        """The signed root of K, the Anderson-Rubin statistic, and r."""
        form, moments, count, across = self.form, self.moments, self.form.instruments, angles + RIGHT_ANGLE
        own, first = form.at(angles), form.at(across)
        pairs = (angles, angles), (angles, across), (across, across)
        variance, shared, far = (moments.between(*pair) for pair in pairs)
        total = np.trace(variance, axis1=1, axis2=2)
        if self._invertible:
            solved = np.linalg.solve(variance, np.concatenate([own[:, :, None], shared], axis=2))
        else:
            solved = np.concatenate([own[:, :, None], shared], axis=2) * (count / total)[:, None, None]
            shared = np.eye(count) * (np.trace(shared, axis1=1, axis2=2) / count)[:, None, None]
        net = first - (shared @ solved[:, :, :1])[:, :, 0]
        noise = np.maximum(np.trace(far - shared @ solved[:, :, 1:], axis1=1, axis2=2), 1e-12 * total)
        score = np.vecdot(net, own) / np.sqrt(np.vecdot(net, (variance @ net[:, :, None])[:, :, 0]))
        return score, np.vecdot(own, solved[:, :, 0]), count * np.vecdot(net, net) / noise

    def p_values(self, angles: Array) -> Array:
        """Each statistic first becomes the χ² value that its own small-sample reference implies."""
        from scipy.special import fdtrc

        count, law, single = self.form.instruments, self.moments.law, self.moments.single
        score, whole, strength = self.statistics(angles)
        along = _as_chi2(score**2 * single.scale / self.inflation, 1, single.df)
        scale, df = (self._joint_scale, law.df) if self._invertible else (single.scale, single.df)
        shrink = _as_chi2(whole / count * scale, count, df) / whole
        shrink = np.minimum(np.nan_to_num(shrink, nan=1.0), 1.0)
        gap = along + shrink * (np.maximum(whole - score**2, 0.0) - strength)
        root = np.sqrt(gap**2 + 4 * along * shrink * strength)
        ratio = np.where(gap > 0, (gap + root) / 2, 2 * along * shrink * strength / (root - gap))
        # K is also zero where the fit is worst, and under uneven errors r need not show that.
        excess = fdtrc(count, df, np.maximum(whole - self._at_two_stages, 0.0) / count * scale)
        p = np.minimum(conditional_p(ratio, shrink * strength, count), excess / _GUARD_SHARE)
        return np.asarray(np.nan_to_num(p))


@dataclass(frozen=True, eq=False)
class ConditionalLikelihoodRatio:
    form: ReducedForm

    @cached_property
    def _tests(self) -> list[_Test]:
        """A two-way covariance that is not positive definite for every slope gives way to the others."""
        usable = []
        for one in self.form.moments:
            angles = np.linspace(-RIGHT_ANGLE, RIGHT_ANGLE, 13)
            values = np.linalg.eigvalsh(one.between(angles, angles))
            if values.min() >= -1e-9 * values.max():
                usable.append(one)
            elif one.fallback is not None:
                usable.append(replace(one, blocks=one.fallback))
        # Several instruments fit away part of the errors, which the fit's own residuals keep.
        first = self.form.coefficients[1]
        reduced = max(first @ one.blocks[0] @ first for one in usable) / (first @ first)
        inflation = self.form.structural / reduced if 0 < reduced < self.form.structural else 1.0
        return [_Test(self.form, one, inflation) for one in usable]

    def p_values(self, angles: Array) -> Array:
        parts = np.array_split(angles, min(len(angles), 1 + len(angles) * self.form.instruments**2 // 1_000_000))
        with np.errstate(all="ignore"):
            return np.concatenate([np.max([test.p_values(part) for test in self._tests], axis=0) for part in parts])

    def p_value(self, angle: float) -> float:
        return float(self.p_values(np.array([angle]))[0])

    def confidence_set(self, level: float) -> ConfidenceSet:
        """The search is finest around the estimate, on the scale of its standard error, and around the least K."""
        from scipy.optimize import brentq

        first = self.form.coefficients[1]
        error = np.sqrt(abs(first @ self._tests[0].moments.blocks[0] @ first)) / (first @ first)
        zero = self.form.angle(self.form.estimate)
        near = np.arctan(self.form.two_stages + error * np.sinh(np.linspace(-5, 5, 41)))
        angles = np.unique(np.concatenate([np.linspace(-RIGHT_ANGLE, RIGHT_ANGLE, 41), near, [zero]]))
        accepted = self.p_values(angles) > 1 - level
        if not accepted.any():
            angles = np.unique(np.concatenate([angles, self._zeros_of_score(angles)]))
            accepted = self.p_values(angles) > 1 - level
        edges = [
            brentq(
                lambda at: self.p_value(at) - (1 - level), *angles[at : at + 2], xtol=1e-11 * np.clip(error, 1e-9, 1.0)
            )
            for at in np.flatnonzero(np.diff(accepted))
        ]
        # The verdict changes at each edge. A test that is too degenerate to accept any slope says nothing.
        first_verdict = bool(accepted[0] or not edges)
        found = self.form.accepted(edges, lambda at: first_verdict == (np.searchsorted(edges, at) % 2 == 0), level)
        return replace(found, test=NAME)

    def _zeros_of_score(self, angles: Array) -> list[float]:
        from scipy.optimize import brentq

        def score(angle: float) -> float:
            with np.errstate(all="ignore"):
                return float(np.nan_to_num(self._tests[0].statistics(np.array([angle]))[0][0]))

        signs = np.array([score(angle) > 0 for angle in angles])
        return [brentq(score, *angles[at : at + 2], xtol=1e-15) for at in np.flatnonzero(np.diff(signs))]
