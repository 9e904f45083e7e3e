"""Tests and intervals for linear combinations of coefficients, under any covariance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError
from leastwise.vcov.covariance import CovarianceEstimate, Resampler, unit_rows
from leastwise.vcov.distributions import f_critical, f_p_value, t_critical, t_p_value
from leastwise.vcov.records import Test


class Inference(NamedTuple):
    """One entry per combination."""

    estimate: Array
    se: Array
    t: Array
    df: Array
    p: Array
    low: Array
    high: Array


def degrees_of_freedom(vcov: CovarianceEstimate, weights: Array, *, exact: bool = True) -> Array:
    """For combinations × terms. Without `exact` or the data, the terms' own are blended by variance."""
    if vcov.degrees is not None and exact and len(weights):
        return vcov.degrees(unit_rows(weights @ vcov.bread_factor)[:, None])
    if vcov.term_df is None:
        return np.full(len(weights), float(vcov.df))
    shares = np.square(weights * np.linalg.norm(vcov.bread_factor, axis=1))
    with np.errstate(invalid="ignore"):
        blended = shares.sum(axis=1) / (shares @ (1 / vcov.term_df))
    return np.where(np.isnan(blended), vcov.df, blended)


def infer(vcov: CovarianceEstimate, estimates: Array, level: float, weights: Array | None = None) -> Inference:
    """For the terms themselves or, with `weights` (combinations × terms), for those combinations."""
    contrasts = vcov.bread_factor if weights is None else weights @ vcov.bread_factor
    se = vcov.se if weights is None else vcov.standard_errors(contrasts)
    if weights is None:
        df = np.full(len(se), float(vcov.df)) if vcov.term_df is None else vcov.term_df
    else:
        df = degrees_of_freedom(vcov, weights)
    df = np.where(np.isnan(se), np.nan, df)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimates / se
    margin = t_critical(level, df) * se / vcov.fixed_b_scale
    p, low, high = t_p_value(t * vcov.fixed_b_scale, df), estimates - margin, estimates + margin
    if vcov.kind.resamples:
        for index in np.flatnonzero(se > 0):
            length = np.linalg.norm(contrasts[index])
            p_value = _bootstrap(vcov).p_function(contrasts[index] / length)
            p[index] = p_value(estimates[index] / length)
            low[index], high[index] = (
                estimates[index] - length * _reach(p_value, sign * se[index] / length, 1 - level) for sign in (1, -1)
            )
    return Inference(estimates, se, t, df, p, low, high)


def _reach(p_value: Callable[[float], float], step: float, alpha: float) -> float:
    """How far, in the direction of `step`, the null can move from the estimate before it is rejected."""
    from scipy.optimize import bisect

    inside, outside = 0.0, 2 * step
    while p_value(outside) > alpha:
        inside, outside = outside, 2 * outside
        if abs(outside) > 1e8 * abs(step):
            return float(np.sign(step) * np.inf)
    return float(
        bisect(lambda at: 1 if at == inside or p_value(at) > alpha else -1, inside, outside, xtol=1e-9 * abs(step))
    )


def _bootstrap(vcov: CovarianceEstimate) -> Resampler:
    if vcov.resampler is None:
        raise LeastwiseError("A new bootstrap test needs the data, which a pickled fit leaves behind. Fit it again.")
    return vcov.resampler


def joint_test(vcov: CovarianceEstimate, weights: Array, distances: Array, name: str, null: str) -> Test:
    """Wald test in F form of independent restrictions × terms, given each one's estimate minus its null value."""
    count = len(weights)

    def unavailable(reason: str) -> Test:
        return Test(name, null, np.nan, (count, vcov.df), np.nan, note=reason)

    if not count:
        return unavailable("There is nothing to test.")
    if np.isnan(vcov.meat).any():
        return unavailable("The fit has no standard errors.")
    axes, triangle = np.linalg.qr((weights @ vcov.bread_factor).T)
    contrasts, distances = axes.T, np.linalg.solve(triangle.T, distances)
    if vcov.is_unidentified(contrasts).any():
        return unavailable("It involves a term that has no standard error.")
    note = ""
    values, vectors = np.linalg.eigh(contrasts @ vcov.meat @ axes)
    if vcov.fallback is not None and values[0] <= 0:
        values, vectors = np.linalg.eigh(contrasts @ vcov.fallback @ axes)
        note = "The two-way variance is not positive here, so the two one-way variances were added."
    if not vcov.meat.any():
        if not distances.any():
            return unavailable("The fit is exact, and meets the hypothesis exactly.")
        statistic = np.inf
    elif values[0] <= 1e-13 * np.trace(vcov.meat if vcov.fallback is None else vcov.fallback):
        return unavailable(
            f"The standard errors cannot support {count} restrictions at once: too few clusters or rows."
        )
    else:
        statistic = float(np.square(distances @ vectors) @ (1 / values) / count)
    if vcov.kind.resamples and np.isfinite(statistic):
        p = _bootstrap(vcov).joint_p(contrasts, distances)
        return Test(name, null, statistic, (count, vcov.df), p, note="The p-value is by wild bootstrap.")
    df, scale = _reference(vcov, weights, contrasts)
    if df <= 0:
        return unavailable(f"Too few effective degrees of freedom for {count} restrictions at once.")
    if count > 1 and vcov.term_df is not None and _fragile(vcov, weights, df, scale):
        return unavailable("Some of the terms rest on so few rows or clusters that a joint test would mislead.")
    # Hotelling's factor is part of the HTZ statistic; the fixed-b factor belongs to the critical value.
    shown = statistic * scale if vcov.fixed_b_scale == 1 else statistic
    distribution = "F" if vcov.fixed_b_scale == 1 else "fixed-b F"
    return Test(name, null, shown, (count, df), f_p_value(statistic * scale, count, df), distribution, note)


def _fragile(vcov: CovarianceEstimate, weights: Array, df: float, scale: float) -> bool:
    """Whether single restrictions with very few degrees of freedom would often reject the whole test by chance.

    HTZ matches the average noise in the variances, and misses the tail of one that is estimated from two or three rows.
    """
    enough = 1 + len(weights) * (f_critical(0.95, len(weights), df) / scale - 1)
    return bool(t_p_value(np.sqrt(enough), degrees_of_freedom(vcov, weights, exact=False)).sum() > 0.15)


def _reference(vcov: CovarianceEstimate, weights: Array, contrasts: Array) -> tuple[float, float]:
    """Denominator degrees of freedom, and the factor that makes the statistic F-distributed."""
    count = len(contrasts)
    if vcov.fixed_b_scale != 1:
        # Sun (2014): the noise in a kernel estimate inflates the statistic more with each restriction.
        growth = min((count - 1) / vcov.df, 50)
        return vcov.df, vcov.fixed_b_scale**2 * 2 / (np.exp(growth) + 1 + growth)
    if vcov.degrees is not None:
        hotelling = float(vcov.degrees(contrasts[None])[0])
    elif vcov.term_df is not None:
        hotelling = float(degrees_of_freedom(vcov, weights).min())
    else:
        return vcov.df, 1.0
    return hotelling - count + 1, (hotelling - count + 1) / hotelling
