"""Sums of squares, R² and information criteria."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.solution import Solution

_HAS_LIKELIHOOD = ("ols", "ar1", "hetero", "known")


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


def goodness(solution: Solution, intercept: bool) -> Goodness:
    estimate, moments = solution.estimate, solution.factor.moments
    nobs, ssr = estimate.nobs, estimate.ssr
    squares = np.square(solution.factor.coordinates[int(intercept) :, -1])
    total = within = float(squares.sum())
    if moments.outcome is not None:
        total = moments.outcome.squares
    ssr = solution.details.get("equation_ssr", ssr)
    explained = total - ssr
    if solution.method in _HAS_LIKELIHOOD and moments.outcome is None:
        # Summing the explained part itself keeps the digits of a small R².
        explained = float(squares[: len(estimate.coef) - intercept].sum())
    total_df = nobs - (intercept or moments.outcome is not None)
    r2 = explained / total if total > 0 and solution.method != "lad" else math.nan
    aic = bic = math.nan
    if solution.method in _HAS_LIKELIHOOD:
        deviance = nobs * (math.log(2 * math.pi * ssr / nobs) + 1) - moments.log_weights if ssr > 0 else -math.inf
        parameters = nobs - estimate.df_resid + 1 + (solution.method == "ar1")
        aic, bic = deviance + 2 * parameters, deviance + math.log(nobs) * parameters
    return Goodness(
        total=total,
        explained=explained,
        total_df=total_df,
        r2=r2,
        adj_r2=1 - (1 - r2) * total_df / estimate.df_resid if estimate.df_resid > 0 else math.nan,
        r2_within=math.nan if moments.outcome is None else _share_explained(ssr, within),
        aic=aic,
        bic=bic,
    )
