"""The p-value and interval of one endogenous regressor, by a test that holds however weak its instruments are."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.sample import Sample
from leastwise.estimators import conditional_lr
from leastwise.estimators.confidence_set import ConfidenceSet
from leastwise.estimators.reduced_form import RIGHT_ANGLE, ReducedForm
from leastwise.estimators.solution import Solution
from leastwise.estimators.stages import Stages
from leastwise.vcov.covariance import CovarianceEstimate, InvertedTest, WaldTest
from leastwise.vcov.distributions import t_critical, t_p_value, t_statistic


@dataclass(frozen=True, eq=False)
class RobustToWeakness:
    """An `Inversion`: Anderson and Rubin's test for one instrument, and the conditional likelihood ratio for several.

    `contrast` is the regressor's own. Other contrasts lean on its slope, and get a test of their own if the
    instruments are weak.
    """

    term: str
    instruments: int
    contrast: Array
    vcov: CovarianceEstimate
    form: ReducedForm | None
    _sets: dict[float, ConfidenceSet | None] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample, solution: Solution, vcov: CovarianceEstimate) -> "RobustToWeakness | None":
        stages = Stages.of(sample, solution.factor)
        if len(solution.columns) != stages.exogenous + 1:
            return None
        count = stages.instrumented - stages.exogenous
        return cls(solution.terms[-1], count, vcov.bread_factor[-1], vcov, ReducedForm.of(sample, solution, vcov))

    def without_data(self) -> "RobustToWeakness":
        return self

    @property
    def source(self) -> str:
        return f"by the {'Anderson-Rubin' if self.instruments == 1 else conditional_lr.NAME} test"

    @property
    def description(self) -> str:
        return f"p-value and interval of {self.term} {self.source}"

    @cached_property
    def _conditional(self) -> conditional_lr.ConditionalLikelihoodRatio:
        assert self.form is not None
        return conditional_lr.ConditionalLikelihoodRatio(self.form)

    def p_value(self, distance: float) -> float:
        if self.form is None:
            return math.nan
        angle = self.form.angle(distance)
        if self.instruments > 1:
            return self._conditional.p_value(angle)
        return self.form.anderson_rubin_p(angle) if any(one.testable for one in self.form.moments) else math.nan

    def confidence_set(self, level: float) -> ConfidenceSet | None:
        if self.form is not None and level not in self._sets:
            invert = self._conditional.confidence_set if self.instruments > 1 else self.form.anderson_rubin
            self._sets[level] = invert(level)
        return self._sets.get(level)

    @cached_property
    def _profile(self) -> tuple[Array, Array]:
        """Distances of the slope from its estimate, out to infinity both ways, and their p-values."""
        assert self.form is not None
        angles = np.linspace(-RIGHT_ANGLE, RIGHT_ANGLE, 121)
        distances = np.concatenate([self.form.unit * np.tan(angles), self.vcov.se[-1] * np.linspace(-4, 4, 41)])
        if self.instruments > 1:
            return distances, self._conditional.p_values(np.arctan(-distances / self.form.unit))
        return distances, np.nan_to_num([self.p_value(distance) for distance in distances], nan=1.0)

    def _leaning(self, contrast: Array, df: float) -> "_Leaning":
        assert self.form is not None
        (distances, p_values), vcov = self._profile, self.vcov
        vcov = vcov.candidates[vcov.widest(contrast[None])[0]] if vcov.candidates else vcov
        variance = self.contrast @ vcov.meat @ self.contrast
        lean = contrast @ vcov.meat @ self.contrast / variance if variance > 0 else 0.0
        whole = vcov.standard_errors(contrast[None])[0] ** 2
        given_slope = max(whole - lean**2 * variance, 1e-4 * whole) / vcov.fixed_b_scale**2
        errors = np.sqrt(given_slope * np.maximum(self.form.variance_ratio(distances), 1.0))
        return _Leaning(lean * distances, errors, t_statistic(p_values, df) ** 2, df)

    def tests(self, contrasts: Array, df: Array) -> list[InvertedTest | None]:
        multiples = contrasts @ self.contrast / (self.contrast @ self.contrast)
        rest = np.linalg.norm(contrasts - np.outer(multiples, self.contrast), axis=1)
        alone = rest <= 1e-12 * np.linalg.norm(contrasts, axis=1)
        weak = self.form is not None and self.form.weak and self.vcov.se[-1] > 0
        return [
            _Multiple(self, multiples[at]) if alone[at] else self._leaning(contrast, df[at]) if weak else None
            for at, contrast in enumerate(contrasts)
        ]

    def joint_p(self, contrasts: Array, distances: Array, wald: WaldTest) -> float | None:
        """Where the hypothesis fixes the slope, its part of the Wald statistic is replaced by this test's.

        The rest is scaled to the variance of the errors at that slope, which weak instruments understate.
        """
        weights = contrasts @ self.contrast
        if len(contrasts) == 1:
            (test,) = self.tests(contrasts, np.array([wald.df]))
            return test.p_value(distances[0]) if test else None
        if np.linalg.norm(self.contrast - weights @ contrasts) > 1e-9 * np.linalg.norm(self.contrast):
            return None
        distance = float(weights @ distances)
        rest = max(wald.statistic * len(contrasts) - (distance / self.vcov.se[-1]) ** 2, 0.0)
        rest /= max(self.form.variance_ratio(distance), 1.0) if self.form else 1.0
        return wald.p_value((rest + t_statistic(self.p_value(distance), wald.df) ** 2) / len(contrasts))


@dataclass(frozen=True, eq=False)
class _Multiple:
    """The test of a `multiple` of the slope."""

    slope: RobustToWeakness
    multiple: float

    def p_value(self, distance: float) -> float:
        return self.slope.p_value(distance / self.multiple)

    def reach(self, level: float) -> tuple[float, float]:
        """To the outer ends of the set, and at least to the estimate."""
        found, form = self.slope.confidence_set(level), self.slope.form
        if not found or not found.intervals or form is None:
            return math.nan, math.nan
        ends = [self.multiple * (form.estimate - end) for end in (found.intervals[0][0], found.intervals[-1][1])]
        return max(*ends, 0.0), min(*ends, 0.0)


@dataclass(frozen=True, eq=False)
class _Leaning:
    """The test of another contrast, at whichever slope suits the value best (Guggenberger and others 2012).

    For each of many slopes, the first at infinity: how far the estimate `shifts`, its standard error, and the slope's
    own squared t statistic.
    """

    shifts: Array
    errors: Array
    squares: Array
    df: float

    def p_value(self, distance: float) -> float:
        return float(t_p_value(np.sqrt((self.squares + ((distance - self.shifts) / self.errors) ** 2).min()), self.df))

    def reach(self, level: float) -> tuple[float, float]:
        room = t_critical(level, self.df) ** 2 - self.squares
        if room[0] > 0:
            return math.inf, -math.inf
        shifts, margins = self.shifts[room > 0], self.errors[room > 0] * np.sqrt(room[room > 0])
        return float((shifts + margins).max(initial=0.0)), float((shifts - margins).min(initial=0.0))
