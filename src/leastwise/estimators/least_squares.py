"""Ordinary and weighted least squares, read straight off the factor."""

import numpy as np

from leastwise.engine.factor import Factor
from leastwise.engine.sample import Sample
from leastwise.estimators.solution import Solution, absorbed_rank, require_enough_rows, require_regressor
from leastwise.vcov.estimate import Estimate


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
        to_terms=mix.take(kept, axis=1) / lengths,
        basis=factor.to_basis[:rank],
        residual=np.zeros(outcome + 1) if perfect else factor.working_mix[:, outcome],
        ssr=0.0 if perfect else float(factor.lengths[rank] ** 2),
        nobs=nobs,
        df_resid=nobs - rank - absorbed_rank(sample),
    )
    return Solution("ols", sample, factor, estimate, columns)
