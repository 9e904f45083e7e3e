"""Newey-West for short and persistent series: prewhitened, and corrected for what fitting takes from the residuals.

With q the orthonormal basis, scores q·e follow about ρΦ times the score before, where ρ is the errors' autocorrelation
and Φ = Σ qₜqₜ₋₁'. That part is taken out before the Bartlett sum and put back after it (Andrews and Monahan 1992).
Only ρ is estimated, and it is corrected for its bias of -(2ρ + Σⱼ(ρ + Φⱼⱼ))/n. One further lag may get a second
such step.

The sum is then scaled to be unbiased under independent errors, and each test gets Satterthwaite's degrees of freedom,
as HC2 and CR2 do. For these two steps the rows of a long series are pooled in short runs.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import GroupedProducts
from leastwise.blocks.products import cross
from leastwise.engine.fixed_effects import WeighedEffects
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import counted
from leastwise.vcov.covariance import CovarianceEstimate, unit_rows
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.leverage import FULL_LEVERAGE, squared_lengths
from leastwise.vcov.second_lag import (
    LONGEST_LAG,
    SecondLag,
    SecondStep,
    lagged_products,
    lingers,
    second_step,
    standing_out,
)
from leastwise.vcov.serial import Bartlett, NeweyWest, bartlett_sum
from leastwise.vcov.window_degrees import RUN_CELLS, WindowDegrees

# Andrews and Monahan's limit, which a long series may pass.
LARGEST_RHO = 0.97
UNPOOLED_ROWS = 2000


def _adjustment(basis: Array) -> Array:
    """1/√(1 - h), or zero for a row that is fitted exactly."""
    leverage = squared_lengths(basis)
    return np.asarray(np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf) ** -0.5)


class _Runs(NamedTuple):
    """For some runs of rows: their numbers, rows and total ticks, and the adjusted basis times the basis."""

    numbers: Array
    rows: Array
    ticks: Array
    products: Array


class _FirstPass(NamedTuple):
    """`pairs` counts rows that follow another by one step, and `lagged` has the products of residual and basis there.

    `by_lag` has the residuals' products at further lags. `absorbed` is what the effects add to the trace of Φ.
    `adjusted` has the adjusted basis' own products.
    """

    pairs: int
    lagged: Array
    by_lag: Array
    absorbed: float
    adjusted: Array
    runs: list[_Runs]


def _follows(rows: Rows) -> Array:
    """For each row after the first, whether it is one step after the row before."""
    return np.asarray(np.diff(rows.block.ticks) == 1)


def _first_pass(effects: WeighedEffects, hat: Estimate, run: int, regular: bool, rows: Rows, first: int) -> _FirstPass:
    columns = rows.matrix.combine(np.vstack([hat.residual, hat.basis]))
    follows = _follows(rows) & (np.arange(1, rows.block.length) >= first)
    lagged = cross(columns[:, 1:] if follows.all() else columns[:, 1:] * follows, columns[:, :-1])
    absorbed = 0.0
    for key, totals in effects:
        codes = key.codes(rows.block)
        column = key.loaded(np.ones(len(codes)) if rows.sqrt_weights is None else rows.sqrt_weights, rows.block)
        absorbed += (column[1:] * column[:-1] / totals[codes[1:]]) @ (follows & (codes[1:] == codes[:-1]))
    basis, numbers = (
        columns[1:, first:],
        (rows.block.ticks if regular else rows.block.index)[first:].astype(np.intp) // run,
    )
    adjustment, codes = _adjustment(basis), numbers - numbers[0]
    grouped = GroupedProducts(codes, basis * np.sqrt(adjustment), codes[-1] + 1)
    ticks = np.bincount(codes, rows.block.ticks[first:])
    runs = _Runs(np.arange(numbers[0], numbers[-1] + 1), grouped.counts, ticks, grouped.products)
    return _FirstPass(
        int(follows.sum()),
        lagged,
        lagged_products(columns[0], rows.block.ticks, first),
        absorbed,
        cross(basis * adjustment),
        [runs],
    )


def _whitened_sum(
    estimate: Estimate, axes: Array, slopes: Array, second: SecondStep | None, lags: int, rows: Rows, first: int
) -> Array:
    """The Bartlett sum along `axes`, over the pairs whose later row is the block's own."""
    matrix, scale = estimate.scores(rows)
    scores = matrix.combine(axes.T @ estimate.basis)
    scale = scale * _adjustment(rows.matrix.combine(estimate.hat.basis) if estimate.start else scores)
    scores *= scale
    starts = np.flatnonzero(np.append(True, ~_follows(rows)))
    at_starts = scores[:, starts] * np.sqrt(1 - slopes**2)[:, None]
    scores[:, 1:] -= slopes[:, None] * scores[:, :-1]
    scores[:, starts] = at_starts
    ticks = rows.block.ticks
    scores = second.whitened(scores, ticks) if second else scores
    past = bartlett_sum(scores[:, :first], ticks[:first], lags) if first else 0.0
    return np.asarray(bartlett_sum(scores, ticks, lags) - past)


def _joined(pieces: list[_Runs]) -> tuple[Array, Array]:
    """The mean tick and the products of each run that has rows. A run may lie in two blocks."""
    numbers, rows, ticks, products = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    if len(pieces) > 1:
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        rows, ticks, products = (np.add.reduceat(values, starts) for values in (rows, ticks, products))
    return ticks[rows > 0] / rows[rows > 0], products[rows > 0]


@dataclass(frozen=True, kw_only=True)
class Prewhitened(Bartlett):
    """Without `lags`, the window is 0.3·T^(2/3). It is longer if correlation lingers after prewhitening.

    `rho` and the `second_lag` are estimated, unless `rho` is given.
    """

    rho: float | None = None
    second_lag: SecondLag | None = None

    name, title = "NW-PW", "prewhitened Newey-West"
    needs_leverage = prewhitens = True

    @property
    def plain(self) -> Bartlett:
        return NeweyWest(lags=self.lags)

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        assert sample.timeline is not None
        clock, nobs, terms = sample.timeline.clock, estimate.nobs, len(estimate.coef)
        if not terms:
            return replace(self.plain.estimate(sample, estimate), kind=self)
        periods = min(clock.periods, nobs)
        lags = int(0.3 * periods ** (2 / 3)) if self.lags is None else self.lags
        run = max((lags + 1) // 4 if nobs > UNPOOLED_ROWS else 1, math.ceil(nobs * terms**2 / RUN_CELLS), 1)
        # Runs follow the calendar, unless gaps or several units would leave most of them nearly empty.
        regular = not sample.timeline.panel and clock.span <= 4 * nobs
        effects = sample.fixed_effects.weighed() if sample.fixed_effects else ()
        found = sample.fold_in_time(partial(_first_pass, effects, estimate.hat, run, regular), LONGEST_LAG + 1)

        persistence, axes = np.linalg.eigh((found.lagged[1:, 1:] + found.lagged[1:, 1:].T) / 2)
        persistence *= nobs / max(nobs - 1, 1)
        raw = found.lagged[0, 0] / max(estimate.hat.ssr, 1e-300) * (nobs - 1) / max(found.pairs, 1)
        limit = max(LARGEST_RHO, 1 - 10 / nobs)
        rho = (nobs * raw + persistence.sum() + found.absorbed) / max(estimate.df_resid - 2, 1)
        rho = float(np.clip(rho, -limit, limit)) if self.rho is None else self.rho
        slopes = np.clip(rho * persistence, -limit, limit)
        if self.lags is None and lingers(found.by_lag):
            lags = min(max(2 * lags, int(2 * math.sqrt(periods))), periods // 3)
        further = standing_out(found.by_lag) if self.rho is None else self.second_lag
        second = second_step(sample, estimate.hat, further, axes, slopes) if further else None
        visit = partial(_whitened_sum, estimate, axes, slopes, second, lags)
        total = sample.fold_in_time(visit, lags + 1 + (second.lag if second else 0))

        sensitivity = axes * (math.sqrt((1 - rho**2) / nobs) * persistence / (1 - slopes)) @ axes.T
        recolouring = np.diag(1 / (1 - slopes))
        if second:
            recolouring = recolouring @ np.linalg.inv(np.eye(terms) - second.slope)
            sensitivity += axes @ second.sensitivity @ axes.T
        rule = WindowDegrees(*_joined(found.runs), lags + 1, sensitivity)
        smoothed = rule.smoothed(rule.products.reshape(len(rule.ticks), -1), 1).reshape(-1, terms)
        # The mean of the sum under independent errors. It is zero along a direction that lives in one row or run.
        means, directions = np.linalg.eigh(found.adjusted - rule.products.reshape(-1, terms).T @ smoothed)
        seen = means > 1e-8
        unbiasing = directions[:, seen] / np.sqrt(means[seen]) @ directions[:, seen].T
        factor = axes @ recolouring @ axes.T @ unbiasing @ axes
        window = f"{counted(lags, 'lag')} (time step {clock.step_text})"
        return CovarianceEstimate(
            kind=self,
            method=f"{self.title}, {window}, Satterthwaite degrees of freedom",
            bread_factor=estimate.bread_factor,
            meat=factor @ total @ factor.T * (nobs - terms) / estimate.df_resid,
            df=min(1.5 * nobs / (lags + 1), estimate.df_resid),
            term_df=rule.single(unit_rows(estimate.bread_factor)) if per_term else None,
            degrees=rule,
            unidentified=estimate.from_hat(directions[:, ~seen].T),
            lags=lags,
            quadratic_kind=replace(self, lags=lags, rho=rho, second_lag=further),
        )
