"""Tests of a two-stage fit. Each is a regression among the factor's directions, on the fit's kind of covariance.

They use orthonormal directions and not the instruments as given, so that recoding an instrument changes nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.sample import Sample
from leastwise.estimators.solution import Solution, absorbed_rank
from leastwise.estimators.stages import Stages, independent_columns
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.distributions import chi2_p_value
from leastwise.vcov.estimate import Estimate, regress
from leastwise.vcov.records import Test, TestName
from leastwise.vcov.scores import uncorrected_meat
from leastwise.vcov.wald import joint_test

FIRST_STAGE_F, EFFECTIVE_F = "First-stage F", "Effective F"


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
    def _first_stage(self) -> tuple[Estimate, CovarianceEstimate]:
        """Of the only endogenous regressor."""
        return self._regress(self._column(self._endogenous[0]))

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
                self._regress(self._column(column) - others @ slopes, regressors) if count else self._first_stage,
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

    @cached_property
    def effective_f(self) -> Test:
        """π'π / tr Var(π), for the first-stage coefficients π of orthonormal instruments."""
        null = "the instruments are weak"
        if len(self._endogenous) != 1:
            return Test(EFFECTIVE_F, null, np.nan, None, np.nan, note="It needs exactly one endogenous regressor.")
        estimate, vcov = self._first_stage
        contrasts, slopes = estimate.bread_factor[self._stages.excluded], estimate.coef[self._stages.excluded]
        if np.isnan(vcov.meat).any():
            return Test(EFFECTIVE_F, null, np.nan, None, np.nan, note="The fit has no standard errors.")
        if vcov.is_unidentified(contrasts).all():
            note = "The instruments rest on single rows or clusters."
            return Test(EFFECTIVE_F, null, np.nan, None, np.nan, note=note)
        variances = [np.vdot(contrasts @ one.meat, contrasts) for one in vcov.each]
        if max(variances) <= 0 and vcov.fallback is not None:
            variances = [np.vdot(contrasts @ vcov.fallback, contrasts)]
        statistic = float(slopes @ slopes / max(variances)) if max(variances) > 0 else np.inf
        return Test(self._named(EFFECTIVE_F), null, statistic, None, np.nan)
