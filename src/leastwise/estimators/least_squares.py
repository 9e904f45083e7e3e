"""Ordinary and weighted least squares, read straight off the factor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from leastwise.engine.factor import Factor, factorise
from leastwise.engine.sample import Sample
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.instruments import TwoStageLeastSquares
from leastwise.estimators.solution import Solution, absorbed_rank, require_enough_rows, require_regressor
from leastwise.formula.terms import Formula
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, eq=False)
class LeastSquaresFamily(Estimator):
    """What least squares and its generalised forms can all do."""

    linear = least_squares = orthogonal_residuals = has_leverage = bootstraps = True
    has_textbook_interval: ClassVar[bool] = True


@dataclass(frozen=True, eq=False)
class LeastSquares(LeastSquaresFamily):
    """β = (X'WX)⁻¹X'Wy."""

    weighted: bool = False

    name = method = "ols"
    absorbs_effects = absorbs_slopes = ordinary = True

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        return TwoStageLeastSquares() if formula.endogenous else cls("weights" in options)

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        return fit_least_squares(sample)

    @property
    def title(self) -> str:
        return "Weighted least squares" if self.weighted else "Ordinary least squares"

    @property
    def abbreviation(self) -> str:
        return "WLS" if self.weighted else "OLS"


def fit_least_squares(sample: Sample) -> tuple[Sample, Solution]:
    sample, factor = factorise(sample)
    return sample, least_squares(sample, factor)


def least_squares(sample: Sample, factor: Factor) -> Solution:
    outcome, nobs = sample.design.width - 1, factor.moments.count
    require_enough_rows(sample, nobs)
    rank = factor.rank_before(outcome)
    kept, lengths = factor.kept[:rank], factor.lengths[:rank]
    columns = kept.tolist()
    require_regressor(sample, columns)
    perfect, mix = rank == len(factor.kept), factor.mix.take(kept, axis=0)
    estimate = Estimate(
        coef=0.0 - mix[:, outcome],
        bread_factor=mix.take(kept, axis=1) / lengths,
        basis=factor.to_basis[:rank],
        residual=np.zeros(outcome + 1) if perfect else factor.working_mix[:, outcome],
        ssr=0.0 if perfect else float(factor.lengths[rank] ** 2),
        nobs=nobs,
        df_resid=nobs - rank - absorbed_rank(sample),
    )
    return Solution(sample.design, factor, estimate, columns)
