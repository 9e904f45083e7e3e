"""Newey-West and Driscoll-Kraay: Bartlett weights on the distance in time between scores."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import index_groups
from leastwise.blocks.products import cross, running_sums
from leastwise.engine.clock import Clock
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample, Timeline
from leastwise.errors import LeastwiseError
from leastwise.vcov.clustered import score_sums
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.unidentified import withheld_for_clusters, withheld_for_rows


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


@dataclass(frozen=True, kw_only=True)
class Bartlett(Covariance):
    """A kernel estimate over `lags` time steps. Without `lags` the window is 1.3√T, with fixed-b critical values."""

    lags: int | None = None

    title: ClassVar[str]
    prewhitens: ClassVar[bool] = False
    serial = True
    options = ("lags",)

    @property
    def plain(self) -> "Bartlett":
        """The form for any sum of scores, which need not come from a regression."""
        return self

    def with_short_window(self, timeline: Timeline) -> "Bartlett":
        """A χ² reference needs Newey and West's 4(T/100)^(2/9) lags, not the long window of fixed-b critical values."""
        periods = (timeline.calendar if self.pools_periods else timeline.clock).periods
        return type(self.plain)(lags=int(4 * (periods / 100) ** (2 / 9)) if self.lags is None else self.lags)

    def _with_window(self, uncorrected: CovarianceEstimate, clock: Clock, lags: int, length: int) -> CovarianceEstimate:
        """`length` counts the independent draws that there would be without autocorrelation."""
        method, fixed_b_scale, df = f"{self.title}, {lags:,} lags (time step {clock.step_text})", 1.0, uncorrected.df
        if self.lags is None:
            mean, equivalent = fixed_b((lags + 1) / length)
            method, fixed_b_scale, df = f"{method}, fixed-b critical values", math.sqrt(mean), min(df, equivalent)
        meat = uncorrected.meat * uncorrected.correction
        return replace(uncorrected, method=method, meat=meat, df=df, fixed_b_scale=fixed_b_scale, lags=lags)


@dataclass(frozen=True, kw_only=True)
class NeweyWest(Bartlett):
    """Within each panel, with the factor n/(n - k), as Stata's newey."""

    name, title = "NW", "Newey-West"

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        assert sample.timeline is not None
        clock, nobs, df = sample.timeline.clock, estimate.nobs, float(estimate.df_resid)
        lags = automatic_lags(min(clock.periods, nobs)) if self.lags is None else self.lags
        meat = sample.fold_in_time(partial(_block_sum, estimate, lags), lags)
        uncorrected = CovarianceEstimate(self, self.title, estimate.bread_factor, meat, df, correction=nobs / df)
        return withheld_for_rows(sample, estimate, self._with_window(uncorrected, clock, lags, nobs))


@dataclass(frozen=True, kw_only=True)
class DriscollKraay(Bartlett):
    """Newey-West on each period's total, with fixest's factor T/(T - 1) · (n - 1)/(n - k)."""

    name, title = "DK", "Driscoll-Kraay"
    pools_periods = True

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        assert sample.timeline is not None
        timeline = sample.timeline
        # Thinly spread times may be units dated apart, which only their own clock brings into common periods.
        staggered = timeline.panel and timeline.calendar.span > 3 * timeline.calendar.periods
        clock = timeline.clock if staggered else timeline.calendar
        (key,) = index_groups(sample.source, [(clock.column,)]).values()
        ((times, sums),) = score_sums(sample, estimate, (key,))
        ticks, periods = np.unique(clock.ticks(key.levels[0].values[times].astype(np.float64)), return_inverse=True)
        count = len(ticks)
        if count < 2:
            raise LeastwiseError(
                f"Driscoll-Kraay errors need several periods, but the rows used have one {clock.column!r}."
            )
        lags = automatic_lags(count) if self.lags is None else self.lags
        meat = bartlett_sum(Grouped(periods, sums.take(times, axis=1), count).sums, ticks, lags)
        scale = count / (count - 1) * (estimate.nobs - 1) / estimate.df_resid
        uncorrected = CovarianceEstimate(
            self, self.title, estimate.bread_factor, meat, count - 1, correction=scale, periods=count
        )
        vcov = self._with_window(uncorrected, clock, lags, count)
        return withheld_for_clusters(sample, estimate, vcov, {key: vcov.meat})
