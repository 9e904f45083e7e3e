"""Tests and intervals for linear combinations of coefficients, under any covariance."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.vcov.covariance import CovarianceEstimate, InvertedTest, WaldTest, unit_rows
from leastwise.vcov.distributions import t_critical, t_p_value
from leastwise.vcov.records import Test
from leastwise.vcov.reference import reference

# More degrees of freedom than this narrow a 95% interval by under 0.3%.
AMPLE_DF = 400


class Inference(NamedTuple):
    """One entry per combination."""

    estimate: Array
    se: Array
    t: Array
    df: Array
    p: Array
    low: Array
    high: Array


def _from_widest(rule: Callable[[CovarianceEstimate, Array], Array], vcov: CovarianceEstimate, weights: Array) -> Array:
    """Each combination's degrees of freedom under the candidate that is widest for it."""
    df, widest = np.empty(len(weights)), vcov.widest(unit_rows(weights @ vcov.bread_factor))
    for at, candidate in enumerate(vcov.candidates):
        df[widest == at] = rule(candidate, weights[widest == at])
    return df


def degrees_of_freedom(vcov: CovarianceEstimate, weights: Array) -> Array:
    """For combinations × terms."""
    if vcov.candidates:
        return _from_widest(degrees_of_freedom, vcov, weights)
    if vcov.degrees is None or not len(weights):
        return np.full(len(weights), float(vcov.df))
    return vcov.degrees.single(unit_rows(weights @ vcov.bread_factor))


def fewest_degrees(vcov: CovarianceEstimate, weights: Array) -> Array:
    """A lower bound from the terms' own, with no pass: df^(-1/4) times a contrast's length is a norm."""
    if vcov.term_df is None or vcov.candidates:
        return np.full(len(weights), float(vcov.df) if vcov.term_df is None else 1.0)
    norms = np.abs(weights) @ (np.linalg.norm(vcov.bread_factor, axis=1) * vcov.term_df**-0.25)
    lengths = np.linalg.norm(weights @ vcov.bread_factor, axis=1)
    return np.asarray(np.maximum((lengths / np.maximum(norms, 1e-300)) ** 4, vcov.least_df))


def ample_degrees(vcov: CovarianceEstimate, weights: Array) -> Array:
    """As `degrees_of_freedom`, for very many combinations: in large data, a lower bound is kept where it is ample."""
    if vcov.candidates:
        return _from_widest(ample_degrees, vcov, weights)
    if vcov.df < 5 * AMPLE_DF and vcov.exact_degrees:
        return vcov.exact_degrees.single(unit_rows(weights @ vcov.bread_factor))
    if vcov.least_df >= AMPLE_DF:
        return np.full(len(weights), vcov.least_df)
    if vcov.bounded_degrees is None:
        return np.full(len(weights), float(vcov.df))
    df = vcov.bounded_degrees.single(unit_rows(weights @ vcov.bread_factor))
    if (few := df < AMPLE_DF).any():
        distinct, places = np.unique(weights[few], axis=0, return_inverse=True)
        rule = (vcov.exact_degrees if len(distinct) > len(vcov.meat) ** 2 else None) or vcov.degrees
        assert rule is not None
        df[few] = rule.single(unit_rows(distinct @ vcov.bread_factor))[places.ravel()]
    return df


def infer(
    vcov: CovarianceEstimate, estimates: Array, level: float, weights: Array | None = None, df: Array | None = None
) -> Inference:
    """For the terms themselves or, with `weights` (combinations × terms), for those combinations, on any `df`."""
    contrasts = vcov.bread_factor if weights is None else weights @ vcov.bread_factor
    se = vcov.se if weights is None else vcov.standard_errors(contrasts)
    if weights is None:
        df = np.full(len(se), float(vcov.df)) if vcov.term_df is None else vcov.term_df
    elif df is None:
        df = degrees_of_freedom(vcov, weights)
    df = np.where(np.isnan(se), np.nan, df)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimates / se
    margin = t_critical(level, df) * se / vcov.fixed_b_scale
    p, low, high = t_p_value(t * vcov.fixed_b_scale, df), estimates - margin, estimates + margin
    if vcov.inversion is not None:
        for at, test in _inverted_tests(vcov, contrasts, df, se > 0):
            if test is not None:
                p[at] = test.p_value(estimates[at])
                low[at], high[at] = estimates[at] - np.array(test.reach(level))
    return Inference(estimates, se, t, df, p, low, high)


def _inverted_tests(
    vcov: CovarianceEstimate, contrasts: Array, df: Array, wanted: Array
) -> Iterator[tuple[int, InvertedTest | None]]:
    if vcov.candidates and vcov.candidates[0].inversion:
        widest = vcov.widest(contrasts)
        for at, candidate in enumerate(vcov.candidates):
            yield from _inverted_tests(candidate, contrasts, df, wanted & (widest == at))
    elif vcov.inversion:
        yield from zip(np.flatnonzero(wanted), vcov.inversion.tests(contrasts[wanted], df[wanted]), strict=True)


class Statistic(NamedTuple):
    """A Wald statistic over its count of restrictions. It is NaN if there is none, and `note` then says why."""

    value: float
    note: str = ""


def wald_statistic(vcov: CovarianceEstimate, contrasts: Array, distances: Array) -> Statistic:
    """For orthonormal contrasts of θ, under one candidate."""
    note = ""
    values, vectors = np.linalg.eigh(contrasts @ vcov.meat @ contrasts.T)
    if vcov.fallback is not None and values[0] <= 0:
        values, vectors = np.linalg.eigh(contrasts @ vcov.fallback @ contrasts.T)
        note = "The two-way variance is not positive here, so the two one-way variances were added."
    if not vcov.meat.any():
        if not distances.any():
            return Statistic(np.nan, "The fit is exact, and meets the hypothesis exactly.")
        return Statistic(np.inf, note)
    if values[0] <= 1e-13 * abs(np.trace(vcov.meat if vcov.fallback is None else vcov.fallback)):
        reason = f"The standard errors cannot support {len(values)} restrictions at once: too few clusters or rows."
        return Statistic(np.nan, reason)
    return Statistic(float(np.square(distances @ vectors) @ (1 / values) / len(values)), note)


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
    found = [(one, wald_statistic(one, contrasts, distances)) for one in vcov.each]
    # The widest candidate has the smallest statistic. One that cannot support the test is passed over.
    reason = found[-1][1].note
    for candidate, (statistic, note) in sorted((pair for pair in found if pair[1].value >= 0), key=_rounded_statistic):
        law = reference(candidate, contrasts)
        if law.df <= 0:
            reason = f"Too few effective degrees of freedom for {count} restrictions at once."
            continue
        p, inversion = None, candidate.inversion or vcov.inversion
        if inversion and np.isfinite(statistic):
            p = inversion.joint_p(contrasts, distances, WaldTest(statistic, law.p_value, law.df))
        if inversion and p is not None:
            note = f"The p-value is {inversion.source}."
        elif law.degrees is not None:
            note = "The p-value is above an F table's, as some of the terms rest on very few rows or clusters."
        # Hotelling's factor is part of the HTZ statistic; the fixed-b factor belongs to the critical value.
        shown, distribution = (statistic * law.scale, "F") if vcov.fixed_b_scale == 1 else (statistic, "fixed-b F")
        return Test(name, null, shown, (count, law.df), law.p_value(statistic) if p is None else p, distribution, note)
    return unavailable(reason)


def _rounded_statistic(pair: tuple[CovarianceEstimate, Statistic]) -> float:
    """So that rounding does not choose between two candidates that are equal."""
    return float(f"{pair[1].value:.9g}")
