"""Sums of squares, R² and information criteria."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.estimator import Estimator
from leastwise.estimators.solution import Solution


class Goodness(NamedTuple):
    """`total` is centred unless the model has neither an intercept nor absorbed effects."""

    total: float
    explained: float
    total_df: int
    r2: float
    adj_r2: float
    r2_within: float
    aic: float
    bic: float


def _share_explained(residual: float, total: float) -> float:
    return 1 - residual / total if total > 0 else math.nan


def goodness(estimator: Estimator, solution: Solution) -> Goodness:
    estimate, moments, intercept = solution.estimate, solution.factor.moments, solution.design.formula.intercept
    nobs, ssr = estimate.nobs, estimate.ssr
    squares = np.square(solution.coordinates[int(intercept) :, -1])
    total = within = float(squares.sum())
    if moments.outcome is not None:
        total = float(moments.outcome.squares)
    ssr = solution.extras.unexplained(ssr)
    explained = total - ssr
    if estimator.least_squares and moments.outcome is None:
        # Summing the explained part itself keeps the digits of a small R².
        explained = float(squares[: len(estimate.coef) - intercept].sum())
    total_df = nobs - (intercept or moments.outcome is not None)
    r2 = explained / total if total > 0 and estimator.linear and estimator.quantile is None else math.nan
    aic = bic = math.nan
    if estimator.least_squares:
        deviance = nobs * (math.log(2 * math.pi * ssr / nobs) + 1) - moments.log_weights if ssr > 0 else -math.inf
        parameters = nobs - estimate.df_resid + 1 + solution.extras.error_parameters
        aic, bic = deviance + 2 * parameters, deviance + math.log(nobs) * parameters
    return Goodness(
        total=total,
        explained=explained,
        total_df=total_df,
        r2=r2,
        adj_r2=1 - (1 - r2) * total_df / estimate.df_resid if estimate.df_resid > 0 else math.nan,
        r2_within=math.nan if moments.outcome is None or not estimator.linear else _share_explained(ssr, within),
        aic=aic,
        bic=bic,
    )
