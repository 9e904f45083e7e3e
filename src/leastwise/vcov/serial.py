"""Newey-West and Driscoll-Kraay: Bartlett weights on the distance in time between scores."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import learn_keys
from leastwise.blocks.products import cross, running_sums
from leastwise.engine.clock import Clock
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.vcov.clustered import score_sums
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.records import Covariance, Plan


def bartlett_sum(scores: Array, ticks: Array, lags: int) -> Array:
    """Σ (1 - distance/(lags + 1)) uᵢuⱼ' over all pairs, for `scores` (θ × rows) at rising `ticks`.

    That is the mean outer product of the sums in a sliding window, so the cost does not depend on `lags`.
    """
    window, count = lags + 1, len(ticks)
    if count > window and ticks[-1] - ticks[0] >= count:
        # A few gaps are cheaper to fill with zeros. One longer than the window is as good as any.
        ticks = np.cumsum(np.minimum(np.diff(ticks, prepend=ticks[0]), window))
        if ticks[-1] < 2 * count:
            filled = np.zeros((len(scores), ticks[-1] + 1))
            filled[:, ticks] = scores
            return bartlett_sum(filled, np.arange(ticks[-1] + 1), lags)
    running = running_sums(scores)
    if count > window and ticks[-1] - ticks[0] == count - 1:
        parts = [
            running[:, :window],
            running[:, window:] - running[:, :-window],
            running[:, -1:] - running[:, -window:],
        ]
    else:
        # The window's content changes only when a row enters or leaves.
        events = np.concatenate([ticks, ticks + window])
        order = np.argsort(events, kind="stable")
        durations = np.diff(events[order])
        lasting = np.flatnonzero(durations)
        entered = np.cumsum(order < count)[lasting]
        sums = running.take(entered, axis=1) - running.take(lasting + 1 - entered, axis=1)
        parts = [sums * np.sqrt(durations[lasting])]
    return np.asarray(sum(map(cross, parts)) / window)


def _block_sum(estimate: Estimate, lags: int, rows: Rows, first: int) -> Array:
    """The pairs whose later row is the block's own."""
    matrix, scale = estimate.scores(rows)
    # Scores that are already in the basis need no product.
    plain = np.array_equal(estimate.basis, np.eye(matrix.width))
    scores, ticks = matrix.toarray() if plain else matrix.combine(estimate.basis), rows.block.ticks
    scores *= scale
    past = bartlett_sum(scores[:, :first], ticks[:first], lags) if first else 0.0
    return np.asarray(bartlett_sum(scores, ticks, lags) - past)


def automatic_lags(periods: int) -> int:
    """1.3√T, from Lazarus, Lewis, Stock and Watson (2018)."""
    return min(math.ceil(1.3 * math.sqrt(periods)), periods - 1)


def fixed_b(b: float) -> tuple[float, float]:
    """Mean and equivalent degrees of freedom of the Bartlett estimate when the window is a share b of the sample.

    In the limit the estimate is a weighted sum of χ² variables (Kiefer and Vogelsang 2005); these match its
    first two moments.
    """
    b = min(b, 1.0)
    mean = 1 - b + b**2 / 3
    half_variance = 2 * b / 3 - 7 * b**2 / 6 + 7 * b**3 / 15 + b**4 / 9
    if b > 0.5:
        half_variance -= (2 * b - 1) ** 5 / (30 * b**2)
    return mean, mean**2 / half_variance


def _covariance(plan: Plan, estimate: Estimate, clock: Clock, meat: Array, lags: int, length: int) -> Covariance:
    """`length` counts the independent draws that there would be without autocorrelation."""
    nobs, df = estimate.nobs, float(estimate.df_resid)
    scale = nobs / df
    if plan.kind == "DK":
        scale, df = length / (length - 1) * (nobs - 1) / df, length - 1
    name = "Newey-West" if plan.kind == "NW" else "Driscoll-Kraay"
    label, shrink = f"{name}, {lags:,} lags (time step {clock.step_text})", 1.0
    if plan.lags is None:
        mean, equivalent = fixed_b((lags + 1) / length)
        label, shrink, df = label + ", fixed-b critical values", math.sqrt(mean), min(df, equivalent)
    return Covariance(plan.kind, label, estimate.to_terms, meat * scale, df, shrink=shrink, lags=lags, correction=scale)


def newey_west(sample: Sample, estimate: Estimate, plan: Plan) -> Covariance:
    """Within each panel, with the factor n/(n - k), as Stata's newey."""
    assert sample.timeline is not None
    clock = sample.timeline.clock
    lags = automatic_lags(min(clock.periods, estimate.nobs)) if plan.lags is None else plan.lags
    meat = sample.fold_in_time(partial(_block_sum, estimate, lags), lags)
    return _covariance(plan, estimate, clock, meat, lags, estimate.nobs)


def driscoll_kraay(sample: Sample, estimate: Estimate, plan: Plan) -> Covariance:
    """Newey-West on each period's total, with fixest's factor T/(T - 1) · (n - 1)/(n - k)."""
    assert sample.timeline is not None
    timeline = sample.timeline
    # Thinly spread times may be units dated apart, which only their own clock brings into common periods.
    staggered = timeline.panel and timeline.calendar.span > 3 * timeline.calendar.periods
    clock = timeline.clock if staggered else timeline.calendar
    (key,) = learn_keys(sample.source, [(clock.column,)]).values()
    ((times, sums),) = score_sums(sample, estimate, (key,))
    ticks, periods = np.unique(clock.ticks(key.levels[0].values[times].astype(np.float64)), return_inverse=True)
    count = len(ticks)
    if count < 2:
        raise LeastwiseError(
            f"Driscoll-Kraay errors need several periods, but the rows used have one {clock.column!r}."
        )
    lags = automatic_lags(count) if plan.lags is None else plan.lags
    meat = bartlett_sum(Grouped(periods, sums.take(times, axis=1), count).sums, ticks, lags)
    return replace(_covariance(plan, estimate, clock, meat, lags, count), periods=count)
