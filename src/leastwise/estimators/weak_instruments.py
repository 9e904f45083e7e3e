"""The p-value and interval of one endogenous regressor, by a test that holds however weak its instruments are."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.sample import Sample
from leastwise.estimators import conditional_lr
from leastwise.estimators.confidence_set import ConfidenceSet
from leastwise.estimators.reduced_form import ReducedForm
from leastwise.estimators.solution import Solution
from leastwise.estimators.stages import Stages
from leastwise.vcov.covariance import CovarianceEstimate, WaldTest
from leastwise.vcov.distributions import t_statistic


@dataclass(frozen=True, eq=False)
class RobustToWeakness:
    """An `Inversion`: Anderson and Rubin's test for one instrument, and the conditional likelihood ratio for several.

    `contrast` is the regressor's own, and `se` its standard error.
    """

    term: str
    instruments: int
    contrast: Array
    se: float
    form: ReducedForm | None
    _sets: dict[float, ConfidenceSet | None] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample, solution: Solution, vcov: CovarianceEstimate) -> "RobustToWeakness | None":
        stages = Stages.of(sample, solution.factor)
        if len(solution.columns) != stages.exogenous + 1:
            return None
        count = stages.instrumented - stages.exogenous
        return cls(
            solution.terms[-1], count, vcov.bread_factor[-1], float(vcov.se[-1]), ReducedForm.of(sample, solution, vcov)
        )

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

    def tests(self, contrasts: Array) -> list["_Multiple | None"]:
        multiples = contrasts @ self.contrast / (self.contrast @ self.contrast)
        rest = np.linalg.norm(contrasts - np.outer(multiples, self.contrast), axis=1)
        alone = rest <= 1e-12 * np.linalg.norm(contrasts, axis=1)
        return [_Multiple(self, multiple) if own else None for multiple, own in zip(multiples, alone, strict=True)]

    def joint_p(self, contrasts: Array, distances: Array, wald: WaldTest) -> float | None:
        """Where the hypothesis fixes the slope, its part of the Wald statistic is replaced by this test's.

        The rest is scaled to the variance of the errors at that slope, which weak instruments understate.
        """
        weights = contrasts @ self.contrast
        if np.linalg.norm(self.contrast - weights @ contrasts) > 1e-9 * np.linalg.norm(self.contrast):
            return None
        distance = float(weights @ distances)
        if len(contrasts) == 1:
            return self.p_value(distance)
        rest = max(wald.statistic * len(contrasts) - (distance / self.se) ** 2, 0.0)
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
