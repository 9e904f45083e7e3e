"""Tests of a two-stage fit. Each is a regression among the factor's directions, on the fit's kind of covariance.

They use orthonormal directions and not the instruments as given, so that recoding an instrument changes nothing.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.document.parts import Displayed, Line, Part
from leastwise.engine.sample import Sample
from leastwise.estimators.instruments import Stages, independent_columns
from leastwise.estimators.solution import Solution, absorbed_rank
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.distributions import chi2_p_value
from leastwise.vcov.estimate import Estimate, regress
from leastwise.vcov.records import Test, TestName
from leastwise.vcov.scores import uncorrected_meat
from leastwise.vcov.wald import joint_test

FIRST_STAGE_F = "First-stage F"


@dataclass(frozen=True, repr=False)
class ConfidenceSet(Displayed):
    """A union of closed intervals, which may be unbounded or empty."""

    intervals: tuple[tuple[float, float], ...]
    level: float

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self.intervals)

    @property
    def bounded(self) -> bool:
        return all(math.isfinite(end) for interval in self.intervals for end in interval)

    def _parts(self) -> list[Part]:
        pieces = [
            f"{'(' if low == -math.inf else '['}{low:.4g}, {high:.4g}{')' if high == math.inf else ']'}"
            for low, high in self.intervals
        ]
        return [Line(" or ".join(pieces) or "empty (the instruments contradict each other)")]


@dataclass(frozen=True, eq=False)
class InstrumentTests:
    sample: Sample
    solution: Solution
    kind: Covariance

    @cached_property
    def _stages(self) -> Stages:
        return Stages.of(self.sample, self.solution.factor)

    @property
    def _endogenous(self) -> list[int]:
        return self.solution.columns[self._stages.exogenous :]

    def _named(self, name: str) -> str:
        return TestName(name, self.kind.name) if self.kind.robust else name

    def _column(self, column: int | list[int]) -> Array:
        return self.solution.factor.coordinates[:, column]

    def _regress(self, outcome: Array, regressors: Array | None = None) -> tuple[Estimate, CovarianceEstimate]:
        """On `regressors`, or else on the exogenous terms and the instruments."""
        sample, factor = self.sample, self.solution.factor
        regressors = np.eye(len(outcome), self._stages.instrumented) if regressors is None else regressors
        estimate = regress(factor, outcome, regressors, absorbed_rank(sample))
        return estimate, self.kind.estimate(sample, estimate, per_term=False)

    def _last_are_zero(self, count: int, fit: tuple[Estimate, CovarianceEstimate], name: str, null: str) -> Test:
        estimate, vcov = fit
        weights = np.eye(len(estimate.coef))[len(estimate.coef) - count :]
        return joint_test(vcov, weights, weights @ estimate.coef, self._named(name), null)

    @cached_property
    def first_stages(self) -> dict[str, Test]:
        """The strength of the instruments for each endogenous term, given the others (Sanderson and Windmeijer)."""
        stages, tests = self._stages, {}
        for column in self._endogenous:
            others = self._column([other for other in self._endogenous if other != column])
            axes, triangle = np.linalg.qr(others[stages.excluded], mode="complete")
            count = others.shape[1]
            slopes = np.linalg.solve(triangle[:count], axes[:, :count].T @ self._column(column)[stages.excluded])
            regressors = np.eye(len(others), stages.instrumented)
            regressors[stages.excluded, stages.excluded] = axes
            name = self.sample.design.names[column]
            tests[name] = self._last_are_zero(
                len(axes) - count,
                self._regress(self._column(column) - others @ slopes, regressors),
                "Conditional first-stage F (Sanderson-Windmeijer)" if count else FIRST_STAGE_F,
                f"the instruments do not predict {name}",
            )
        return tests

    @property
    def weak_instruments(self) -> Test:
        """The weakest first stage."""
        return min(self.first_stages.values(), key=lambda test: np.nan_to_num(test.statistic, nan=-1.0))

    @cached_property
    def wu_hausman(self) -> Test:
        """Whether the first-stage residuals belong in the least-squares regression."""
        leftovers = self._column(self._endogenous).copy()
        lengths = np.linalg.norm(leftovers[self._stages.exogenous :], axis=0)
        leftovers[: self._stages.instrumented] = 0.0
        leftovers = leftovers[:, independent_columns(leftovers, lengths)]
        fit = self._regress(self._outcome, np.hstack([self._column(self.solution.columns), leftovers]))
        return self._last_are_zero(leftovers.shape[1], fit, "Wu-Hausman", "the instrumented regressors are exogenous")

    @property
    def _outcome(self) -> Array:
        return self._column(self.sample.design.width - 1)

    @cached_property
    def sargan(self) -> Test:
        """n·R² of the residuals on the instruments; under a robust covariance, its score form, Hansen's J."""
        stages, solution, estimate = self._stages, self.solution, self.solution.estimate
        name, null = self._named("Hansen J" if self.kind.robust else "Sargan"), "all instruments are valid"
        spare = np.linalg.qr(self._column(self._endogenous)[stages.excluded], mode="complete")[0][
            :, len(self._endogenous) :
        ]
        count = spare.shape[1]
        if not count:
            return Test(name, null, np.nan, 0, np.nan, "χ²", "It needs more instruments than endogenous regressors.")
        moments = spare.T @ (self._outcome - self._column(solution.columns) @ estimate.coef)[stages.excluded]
        if not self.kind.robust:
            meat = np.eye(count) * estimate.ssr / (estimate.nobs - max(absorbed_rank(self.sample) - 1, 0))
        else:
            basis = spare.T @ solution.factor.to_basis[stages.excluded]
            scores = replace(estimate, coef=moments, bread_factor=np.eye(count), basis=basis)
            meat = uncorrected_meat(self.sample, scores, self.kind)
        if not np.isfinite(meat).all() or np.linalg.eigvalsh(meat)[0] <= 1e-12 * np.trace(meat):
            return Test(name, null, np.nan, count, np.nan, "χ²", "The residuals' covariance is singular here.")
        statistic = float(moments @ np.linalg.solve(meat, moments))
        return Test(name, null, statistic, count, chi2_p_value(statistic, count), "χ²")

    def anderson_rubin(self, level: float) -> ConfidenceSet | None:
        """Slopes b for which the instruments do not predict y - b·d. Valid however weak they are."""
        if len(self._endogenous) != 1:
            return None
        from scipy.optimize import brentq

        stages, slope = self._stages, self.solution.estimate.coef[-1]
        regressor = self._column(self._endogenous[0])
        residual = self._outcome - slope * regressor
        unit = np.linalg.norm(residual[stages.exogenous :]) / np.linalg.norm(regressor[stages.exogenous :])
        if not self.solution.estimate.ssr:
            return ConfidenceSet(((slope, slope),), level)
        # The covariance is quadratic in the outcome, so three regressions give it for every slope.
        (at_estimate, vcov), (first, far), (_, both) = map(
            self._regress, (residual, unit * regressor, residual + unit * regressor)
        )
        weights = np.eye(stages.instrumented)[stages.excluded]
        if vcov.degrees is not None:
            degrees = vcov.degrees(np.linalg.qr((weights @ vcov.bread_factor).T)[0].T[None])
            vcov = replace(vcov, degrees=lambda _: degrees)

        def margin(angle: float) -> float:
            """p - α at the slope that lies tan(angle) units from the estimate."""
            a, b = math.cos(angle), -math.sin(angle)
            meats = {
                name: a * a * own
                + b * b * getattr(far, name)
                + a * b * (getattr(both, name) - own - getattr(far, name))
                for name in ("meat", "fallback")
                if (own := getattr(vcov, name)) is not None
            }
            distances = weights @ (a * at_estimate.coef + b * first.coef)
            return joint_test(replace(vcov, **meats), weights, distances, "", "").p - (1 - level)

        # The statistic is smallest near the estimate and changes on the scale of its standard error.
        scale = np.linalg.norm(regressor[stages.exogenous :]) / np.linalg.norm(regressor[stages.excluded])
        near = np.arctan(np.linspace(-8, 8, 41) * scale / math.sqrt(self.solution.estimate.nobs))
        angles = np.unique(np.concatenate([np.linspace(-math.pi / 2, math.pi / 2, 61), near]))
        margins = np.array([margin(angle) for angle in angles])
        if np.isnan(margins).any():
            return None
        changes = np.flatnonzero(np.diff(margins > 0))
        try:
            ends = [float(slope + unit * math.tan(brentq(margin, *angles[at : at + 2], xtol=1e-15))) for at in changes]
        except ValueError:
            # The test is not available somewhere between two angles.
            return None
        if margins[-1] > 0:
            ends = [-math.inf, *ends, math.inf]
        return ConfidenceSet(tuple(zip(ends[::2], ends[1::2], strict=False)), level)
