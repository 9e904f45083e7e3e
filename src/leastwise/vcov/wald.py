"""Tests and intervals for linear combinations of coefficients, under any covariance."""

from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError
from leastwise.vcov.bootstrap import WildBootstrap, reach
from leastwise.vcov.distributions import f_critical, f_p_value, t_critical, t_p_value
from leastwise.vcov.records import Covariance, Test, unit_rows


class Inference(NamedTuple):
    """One entry per combination."""

    estimate: Array
    se: Array
    t: Array
    df: Array
    p: Array
    low: Array
    high: Array


def degrees_of_freedom(covariance: Covariance, weights: Array, *, exact: bool = True) -> Array:
    """For combinations × terms. Without `exact` or the data, the terms' own are blended by variance."""
    if covariance.degrees is not None and exact and len(weights):
        return covariance.degrees(unit_rows(weights @ covariance.to_terms)[:, None])
    if covariance.term_df is None:
        return np.full(len(weights), float(covariance.df))
    shares = np.square(weights * np.linalg.norm(covariance.to_terms, axis=1))
    with np.errstate(invalid="ignore"):
        blended = shares.sum(axis=1) / (shares @ (1 / covariance.term_df))
    return np.where(np.isnan(blended), covariance.df, blended)


def infer(covariance: Covariance, estimates: Array, level: float, weights: Array | None = None) -> Inference:
    """For the terms themselves or, with `weights` (combinations × terms), for those combinations."""
    contrasts = covariance.to_terms if weights is None else weights @ covariance.to_terms
    se = covariance.se if weights is None else covariance.standard_errors(contrasts)
    if weights is None:
        df = np.full(len(se), float(covariance.df)) if covariance.term_df is None else covariance.term_df
    else:
        df = degrees_of_freedom(covariance, weights)
    df = np.where(np.isnan(se), np.nan, df)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimates / se
    margin = t_critical(level, df) * se / covariance.shrink
    p, low, high = t_p_value(t * covariance.shrink, df), estimates - margin, estimates + margin
    if covariance.kind == "bootstrap":
        for index in np.flatnonzero(se > 0):
            length = np.linalg.norm(contrasts[index])
            p_value = _bootstrap(covariance).p_function(contrasts[index] / length)
            p[index] = p_value(estimates[index] / length)
            low[index], high[index] = (
                estimates[index] - length * reach(p_value, sign * se[index] / length, 1 - level) for sign in (1, -1)
            )
    return Inference(estimates, se, t, df, p, low, high)


def _bootstrap(covariance: Covariance) -> WildBootstrap:
    if covariance.bootstrap is None:
        raise LeastwiseError("A new bootstrap test needs the data, which a pickled fit leaves behind. Fit it again.")
    return covariance.bootstrap


def joint_test(covariance: Covariance, weights: Array, distances: Array, name: str, null: str) -> Test:
    """Wald test in F form of independent restrictions × terms, given each one's estimate minus its null value."""
    count = len(weights)

    def unavailable(reason: str) -> Test:
        return Test(name, null, np.nan, (count, covariance.df), np.nan, note=reason)

    if not count:
        return unavailable("There is nothing to test.")
    if np.isnan(covariance.meat).any():
        return unavailable("The fit has no standard errors.")
    axes, triangle = np.linalg.qr((weights @ covariance.to_terms).T)
    contrasts, distances = axes.T, np.linalg.solve(triangle.T, distances)
    if covariance.unidentified(contrasts).any():
        return unavailable("It involves a term that has no standard error.")
    note = ""
    values, vectors = np.linalg.eigh(contrasts @ covariance.meat @ axes)
    if covariance.fallback is not None and values[0] <= 0:
        values, vectors = np.linalg.eigh(contrasts @ covariance.fallback @ axes)
        note = "The two-way variance is not positive here, so the two one-way variances were added."
    if not covariance.meat.any():
        if not distances.any():
            return unavailable("The fit is exact, and meets the hypothesis exactly.")
        statistic = np.inf
    elif values[0] <= 1e-13 * np.trace(covariance.meat if covariance.fallback is None else covariance.fallback):
        return unavailable(
            f"The standard errors cannot support {count} restrictions at once: too few clusters or rows."
        )
    else:
        statistic = float(np.square(distances @ vectors) @ (1 / values) / count)
    if covariance.kind == "bootstrap" and np.isfinite(statistic):
        p = _bootstrap(covariance).joint_p(contrasts, distances)
        return Test(name, null, statistic, (count, covariance.df), p, note="The p-value is by wild bootstrap.")
    df, scale = _reference(covariance, weights, contrasts)
    if df <= 0:
        return unavailable(f"Too few effective degrees of freedom for {count} restrictions at once.")
    if count > 1 and covariance.term_df is not None and _fragile(covariance, weights, df, scale):
        return unavailable("Some of the terms rest on so few rows or clusters that a joint test would mislead.")
    # Hotelling's factor is part of the HTZ statistic; the fixed-b factor belongs to the critical value.
    shown = statistic * scale if covariance.shrink == 1 else statistic
    distribution = "F" if covariance.shrink == 1 else "fixed-b F"
    return Test(name, null, shown, (count, df), f_p_value(statistic * scale, count, df), distribution, note)


def _fragile(covariance: Covariance, weights: Array, df: float, scale: float) -> bool:
    """Whether single restrictions with very few degrees of freedom would often reject the whole test by chance.

    HTZ matches the average noise in the variances, and misses the tail of one that is estimated from two or three rows.
    """
    enough = 1 + len(weights) * (f_critical(0.95, len(weights), df) / scale - 1)
    return bool(t_p_value(np.sqrt(enough), degrees_of_freedom(covariance, weights, exact=False)).sum() > 0.15)


def _reference(covariance: Covariance, weights: Array, contrasts: Array) -> tuple[float, float]:
    """Denominator degrees of freedom, and the factor that makes the statistic F-distributed."""
    count = len(contrasts)
    if covariance.shrink != 1:
        # Sun (2014): the noise in a kernel estimate inflates the statistic more with each restriction.
        growth = min((count - 1) / covariance.df, 50)
        return covariance.df, covariance.shrink**2 * 2 / (np.exp(growth) + 1 + growth)
    if covariance.degrees is not None:
        hotelling = float(covariance.degrees(contrasts[None])[0])
    elif covariance.term_df is not None:
        hotelling = float(degrees_of_freedom(covariance, weights).min())
    else:
        return covariance.df, 1.0
    return hotelling - count + 1, (hotelling - count + 1) / hotelling
