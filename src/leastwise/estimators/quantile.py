"""Quantile regression on any number of rows, by Portnoy and Koenker's (1997) preprocessing.

A fit to a subsample tells on which side of the line most rows fall. Those rows are summed into two, and only a
band near the line is held. A last pass confirms every side, so the result is the optimum for all the rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.memory import require_memory
from leastwise.blocks.products import cross
from leastwise.document.formatting import number
from leastwise.engine.factor import Factor, factorise
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator, Option, is_between
from leastwise.estimators.interior_point import check_loss, solve_quantile
from leastwise.estimators.least_squares import least_squares
from leastwise.estimators.quantile_estimate import QuantileEstimate, normal_kernel
from leastwise.estimators.sign_test import SignTests
from leastwise.estimators.solution import Extras, Solution
from leastwise.formula.terms import Formula
from leastwise.vcov.covariance import CovarianceEstimate, Inversion
from leastwise.vcov.distributions import normal_quantile

DIRECT_ROWS = 5000
# The bandwidth comes from all the residuals up to this many, and from an evenly spread subsample beyond.
BANDWIDTH_ROWS = 1_000_000


class _Split(NamedTuple):
    """The rows inside a band, and the sums of those below it and of those above."""

    inside: list[Array]
    outside: Array


@dataclass(frozen=True, eq=False)
class _Problem:
    """In the working columns, whose outcome is centred: a large mean would use up the digits of the residuals."""

    basis: Array
    quantile: float

    def rows(self, rows: Rows) -> Array:
        """The basis and then the outcome, each row times its full weight, as weights scale absolute errors."""
        stacked = np.empty((len(self.basis) + 1, rows.block.length))
        stacked[:-1], stacked[-1] = rows.matrix.combine(self.basis), rows.matrix.dense[-1]
        if rows.sqrt_weights is not None:
            stacked *= rows.sqrt_weights
        return stacked

    def subsample(self, share: float, rows: Rows) -> list[Array]:
        return [self.rows(rows.take(np.flatnonzero(rows.block.draws() < share)))]

    def sides(self, band: tuple[Array, float, float], stacked: Array) -> tuple[Array, Array]:
        """Masks of the rows below and above a band."""
        distances = _distances(band[0], stacked)
        return distances < band[1], distances > band[2]

    def split(self, band: tuple[Array, float, float], rows: Rows) -> _Split:
        stacked = self.rows(rows)
        below, above = self.sides(band, stacked)
        return _Split([stacked.compress(~(below | above), axis=1)], cross(stacked, np.array([below, above], float)))

    def strays(self, band: tuple[Array, float, float], coef: Array, rows: Rows) -> list[Array]:
        """Rows outside the band that are on the other side of the line from where they were counted."""
        stacked = self.rows(rows)
        (below, above), residuals = self.sides(band, stacked), stacked[-1] - coef @ stacked[:-1]
        wrong = np.flatnonzero((below & (residuals > 0)) | (above & (residuals < 0)))
        return [np.vstack([stacked[:, wrong], above[wrong], rows.block.positions[wrong]])]


def _distances(coef: Array, stacked: Array) -> Array:
    """Residuals relative to how far the fit can move at each row."""
    lengths = np.sqrt(np.einsum("ij,ij->j", stacked[:-1], stacked[:-1]))
    return np.asarray((stacked[-1] - coef @ stacked[:-1]) / (lengths + 1e-150))


def _optimum(sample: Sample, problem: _Problem, count: int, coef: Array) -> Array:
    quantile, width = problem.quantile, len(coef)
    size = (width * count) ** (2 / 3) / (4 * quantile * (1 - quantile)) ** (1 / 3)
    while True:
        share = 1.0 if count <= DIRECT_ROWS or size > count / 3 else size / count
        require_memory(60.0 * share * count * (width + 4), "The quantile regression", "Use fewer terms.")
        drawn = np.hstack(sample.fold(partial(problem.subsample, share)))
        coef = (
            solve_quantile(drawn[:-1], drawn[-1], quantile, coef, rough=share < 1)
            if drawn.shape[1] > width or share == 1
            else coef
        )
        if share == 1:
            return coef
        if drawn.shape[1] > width:
            low, high = np.quantile(_distances(coef, drawn), np.clip(quantile + np.array([-0.7, 0.7]) * share, 0, 1))
            if (found := _within_band(sample, problem, (coef, float(low), float(high)))) is not None:
                return found
        size *= 2


def _within_band(sample: Sample, problem: _Problem, band: tuple[Array, float, float]) -> Array | None:
    """The optimum, or None if the band turns out to be too narrow."""
    split = sample.fold(partial(problem.split, band))
    inside, sums, coef, moved = np.hstack(split.inside), split.outside, band[0], np.empty(0)
    for _ in range(4):
        stacked = np.hstack([inside, sums])
        coef = solve_quantile(stacked[:-1], stacked[-1], problem.quantile, coef)
        strays = np.hstack(sample.fold(partial(problem.strays, band, coef)))
        strays = strays[:, ~np.isin(strays[-1], moved)]
        if not strays.size:
            return coef
        if strays.shape[1] > 0.2 * inside.shape[1]:
            break
        inside, moved = np.hstack([inside, strays[:-2]]), np.append(moved, strays[-1])
        sums = sums - strays[:-2] @ np.stack([1 - strays[-2], strays[-2]], axis=1)
    return None


class _ResidualSums(NamedTuple):
    """The check loss, the weighted sum of squares, and some of the residuals, each as often as its row occurs."""

    loss: float
    ssr: float
    drawn: list[Array]


class _DensitySums(NamedTuple):
    """Cross-products of the basis, weighted by the kernel density at each residual, and by each row's precision."""

    by_density: Array
    by_precision: Array


def _residuals(problem: _Problem, coef: Array, share: float, rows: Rows) -> _ResidualSums:
    sqrt_weights = np.ones(1) if rows.sqrt_weights is None else rows.sqrt_weights
    residuals = (rows.matrix.dense[-1] - rows.matrix.combine(coef @ problem.basis)) / sqrt_weights
    drawn = np.flatnonzero(rows.block.draws() < share)
    kept = (
        residuals[drawn]
        if rows.frequencies is None
        else np.repeat(residuals[drawn], rows.frequencies[drawn].astype(np.intp))
    )
    return _ResidualSums(
        check_loss(residuals * sqrt_weights**2, problem.quantile),
        float(np.square(residuals * sqrt_weights).sum()),
        [kept],
    )


def _density_products(basis: Array, residual: Array, bandwidth: float, rows: Rows) -> _DensitySums:
    sqrt_weights = np.ones(1) if rows.sqrt_weights is None else rows.sqrt_weights
    density = normal_kernel(rows.matrix.combine(residual) / sqrt_weights, bandwidth)
    columns = rows.matrix.combine(basis)
    precision = sqrt_weights**2 / (1 if rows.frequencies is None else rows.frequencies)
    return _DensitySums(cross(columns * density, columns), cross(columns * precision, columns))


def _bandwidth(residuals: Array, quantile: float, count: int, rounding: float) -> float:
    """Hall and Sheather's rule, on the scale of the residuals, as in R's quantreg."""
    z = normal_quantile(quantile)
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    step = (1.5 * density**2 * normal_quantile(0.975) ** 2 / (2 * z * z + 1) / count) ** (1 / 3)
    while not step < quantile < 1 - step:
        step /= 2
    sd = residuals.std(ddof=1) if len(residuals) > 1 else 0.0
    lowest, low, high, highest = np.quantile(residuals, [0.05, 0.25, 0.75, 0.95])
    # With many ties the quartiles coincide but for rounding.
    tied = (robust_sd := (high - low) / 1.34) <= 1e-9 * max(-lowest, highest) + rounding
    scale = sd if tied else min(sd, robust_sd)
    return float((normal_quantile(quantile + step) - normal_quantile(quantile - step)) * scale)


@dataclass(frozen=True, eq=False)
class CheckLoss(Extras):
    """`objective` is twice the check loss, so that at the median it is the sum of absolute residuals."""

    objective: float
    at_median: bool

    def statistics(self) -> dict[str, float]:
        return {"objective": self.objective}

    def loss(self) -> str:
        return (
            f"{'Sum of absolute residuals' if self.at_median else 'Twice the check loss'} = {number(self.objective, 6)}"
        )


@dataclass(frozen=True, eq=False)
class QuantileRegression(Estimator):
    """Minimises Σ wᵢ eᵢ(τ - 1[eᵢ < 0]), after Koenker and Bassett (1978)."""

    tau: float = 0.5

    name = method = "lad"
    options = (Option("quantile", "number", "Q", "Regression at this quantile. lad's default is 0.5."),)
    summary = "Median or quantile regression."
    examples = ('example:wages "wage ~ education + tenure" --quantile 0.9',)
    linear = has_leverage = inverts_tests = True
    sandwich = "kernel sandwich"

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        if not is_between(quantile := options.get("quantile", 0.5), 1e-6, 1 - 1e-6):
            raise LeastwiseError(f"quantile must be between 0 and 1, not {quantile!r}.")
        return cls(float(quantile))

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, factor = factorise(sample)
        return sample, _quantile_regression(sample, factor, self.tau)

    def inversion(self, sample: Sample, solution: Solution, vcov: CovarianceEstimate) -> Inversion | None:
        assert isinstance(solution.estimate, QuantileEstimate)
        return SignTests(solution.estimate, vcov, sample) if solution.estimate.bandwidth else None

    @property
    def quantile(self) -> float:
        return self.tau

    @property
    def title(self) -> str:
        return "Least absolute deviations" if self.tau == 0.5 else f"Quantile regression at {self.tau:g}"

    @property
    def abbreviation(self) -> str:
        return "LAD" if self.tau == 0.5 else f"Quantile {self.tau:g}"

    @property
    def description(self) -> str:
        return "least absolute deviations" if self.tau == 0.5 else f"quantile regression at the {self.tau:g} quantile"


def _quantile_regression(sample: Sample, factor: Factor, quantile: float) -> Solution:
    """Standard errors are Powell's kernel sandwich, which holds under heteroskedasticity."""
    least = least_squares(sample, factor)
    start, count = least.estimate, factor.moments.count
    width, problem = len(start.coef), _Problem(start.basis, quantile)
    fitted = np.linalg.inv(factor.working_mix)[factor.kept[:width], -1] * factor.lengths[:width]
    position = _optimum(sample, problem, count, fitted) if start.ssr else fitted
    found = sample.fold(partial(_residuals, problem, position, BANDWIDTH_ROWS / count))
    residual = -position @ start.basis
    residual[-1] += 1.0
    residual *= bool(start.ssr)
    centre = 0.0 if factor.moments.shift is None else factor.moments.shift[-1]
    rounding = 1e-13 * float(np.linalg.norm(position)) / np.sqrt(factor.moments.gram[0, 0]) + 1e-15 * abs(centre)
    bandwidth = _bandwidth(np.concatenate(found.drawn), quantile, count, rounding) if start.ssr else 0.0
    bread = classical = products = np.zeros((width, width))
    if bandwidth:
        sums = sample.fold(partial(_density_products, start.basis, residual, bandwidth))
        slope, products = sums.by_density, sums.by_precision
        try:
            bread = np.linalg.inv(slope)
        except np.linalg.LinAlgError:
            raise LeastwiseError("Too few rows lie near this quantile to estimate standard errors.") from None
        # With iid errors the density is one number, the average.
        classical = quantile * (1 - quantile) * slope @ products @ slope / (slope.trace() / width) ** 2
    coef = start.bread_factor @ position
    coef[0] += centre
    estimate = QuantileEstimate(
        coef=coef if start.ssr else start.coef,
        bread_factor=start.bread_factor @ bread if bandwidth else start.bread_factor,
        basis=start.basis if bandwidth else 0 * start.basis,
        residual=residual,
        ssr=found.ssr,
        nobs=count,
        df_resid=start.df_resid,
        classical=classical,
        start=start,
        quantile=quantile,
        bandwidth=bandwidth,
        independent_meat=quantile * (1 - quantile) * products,
    )
    return Solution(sample.design, factor, estimate, least.columns, CheckLoss(2 * found.loss, quantile == 0.5))
