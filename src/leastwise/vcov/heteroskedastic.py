"""HC0 to HC3, and Bell and McCaffrey's degrees of freedom for HC2.

With q the orthonormal basis, h the leverage and c = contrast·q, let a = c / √(1 - h). Under iid errors the HC2
variance has degrees of freedom 1 / Σᵢⱼ aᵢ²aⱼ²(δᵢⱼ - qᵢ·qⱼ)². For r restrictions at once, aᵢ is a vector, aᵢ²aⱼ²
becomes (aᵢ·aⱼ)² and the numerator r(r + 1)/2 (Pustejovsky and Tipton's HTZ test). Pairs with a row of high
leverage are summed exactly, if affordable. The other pairs are exact where that is cheap,
and else bounded by Σ a⁴(1 - h).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.vcov.covariance import Covariance, CovarianceEstimate, unit_rows
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.leverage import FULL_LEVERAGE, Leverage, squared_lengths
from leastwise.vcov.tabulated_degrees import PairSums, TabulatedDegrees, can_tabulate
from leastwise.vcov.unidentified import withheld_for_rows

HIGH_LEVERAGE = 0.1
# Where all pairs are summed exactly, only rows this near 1 are set apart, as their terms would cancel.
EXTREME_LEVERAGE = 0.99
EXACT_WORK = 1e9
# The most multiplications for comparing every row with those of high leverage.
PAIR_WORK = 1e10
# Above this many rows, the bound is accepted wherever it cannot move an interval.
ALWAYS_EXACT_ROWS = 5000
_STRIP_CELLS = 150_000
_TESTS_AT_ONCE = 2000


def _weighted_products(basis: Array, weights: Array) -> Array:
    """For each row of `weights`, the weighted cross-products of the basis; as many at once as stay in cache."""
    step = max(1, _STRIP_CELLS // basis.size)
    strips = (weights[start : start + step, None] * basis for start in range(0, len(weights), step))
    products = [cross(strip.reshape(-1, basis.shape[1]), basis) for strip in strips]
    return np.concatenate(products).reshape(len(weights), len(basis), len(basis))


def _plain_meat(estimate: Estimate, rows: Rows, adjustment: Array | None = None) -> Array:
    matrix, scale = estimate.score_sizes(rows)
    scale = scale if adjustment is None else scale * adjustment
    scale = scale if rows.frequencies is None else scale / np.sqrt(rows.frequencies)
    if matrix.indicators:
        return matrix.gram(scale)
    scores = matrix.combine(estimate.basis)
    scores *= scale
    return cross(scores)


def _projected(estimate: Estimate, meat: Array) -> Array:
    """Blocks with indicators report cross-products of their own columns, which are wider than the basis."""
    return meat if len(meat) == len(estimate.basis) else np.asarray(estimate.basis @ meat @ estimate.basis.T)


class _HighLeverage(NamedTuple):
    """The rows that are set apart. Each array has the rows along its last axis."""

    positions: Array
    counts: Array
    leverage: Array
    basis: Array
    loadings: Array


class _DegreeSums(NamedTuple):
    """By test, over the other rows: the `bound` and, if they are summed exactly, the `diagonal` and the `pairs`."""

    bound: Array
    diagonal: Array | None
    pairs: Array | None
    high: list[_HighLeverage]


class _PassSums(NamedTuple):
    """`exact_fits` are the directions of rows of leverage 1."""

    meat: Array | None
    exact_fits: list[Array]
    degrees: _DegreeSums | None
    # Each block's highest leverage.
    highest: list[float]


def _inflation(leverage: Array) -> Array:
    """1 / (1 - h), or 0 for a row that is fitted exactly."""
    inflation = 1 / (1 - leverage)
    if leverage.max() >= FULL_LEVERAGE:
        inflation[leverage >= FULL_LEVERAGE] = 0.0
    return np.asarray(inflation)


@dataclass(frozen=True, eq=False)
class _Pass:
    """One pass for the meat (if `power` is set) and for the degrees of freedom of `contrasts` (if given).

    `working` holds the contrasts as combinations of a block's columns: tests × restrictions × columns.
    """

    leverage: Leverage
    power: int
    working: Array | None
    exact: bool = False
    high: float = HIGH_LEVERAGE
    # The estimate whose scores these are, if it is not the one that measures leverage.
    scored: Estimate | None = None

    def sizes(self, rows: Rows) -> tuple[Array, Array]:
        """The loadings c of one copy of each row, tests × restrictions × rows, and their squared lengths."""
        assert self.working is not None
        tests, restrictions, width = self.working.shape
        loadings = rows.matrix.combine(self.working.reshape(-1, width)).reshape(tests, restrictions, -1)
        if rows.frequencies is not None:
            loadings /= np.sqrt(rows.frequencies)
        return loadings, np.square(loadings[:, 0]) if restrictions == 1 else squared_lengths(loadings)

    def __call__(self, rows: Rows) -> _PassSums:
        estimate, frequencies = self.leverage.estimate, rows.frequencies
        basis = None if rows.matrix.indicators and not self.exact else self.leverage.basis(rows)
        leverage = self.leverage.values(rows, basis)
        inflation = _inflation(leverage)
        marked = (leverage >= self.high).nonzero()[0]
        exact_fits = marked[inflation[marked] == 0] if len(marked) else marked
        unidentified = [self.leverage.basis(rows.take(exact_fits))] if len(exact_fits) else []
        degrees = None if self.working is None else self._degrees(rows, basis, leverage, inflation, marked)
        sums = partial(_PassSums, exact_fits=unidentified, degrees=degrees, highest=[leverage.max()])
        if not self.power:
            return sums(None)
        adjustment = np.sqrt(inflation) if self.power == 1 else inflation
        if self.scored is not None:
            return sums(_plain_meat(self.scored, rows, adjustment))
        scale = rows.matrix.combine(estimate.residual)
        scale *= adjustment
        if rows.matrix.indicators or basis is None:
            return sums(rows.matrix.gram(scale if frequencies is None else scale / np.sqrt(frequencies)))
        scores = basis[: len(estimate.coef)]
        scores *= scale
        return sums(cross(scores))

    def _degrees(
        self, rows: Rows, basis: Array | None, leverage: Array, inflation: Array, marked: Array
    ) -> _DegreeSums:
        frequencies = 1.0 if rows.frequencies is None else rows.frequencies
        high, low = [], inflation * frequencies
        if len(marked) and not self.leverage.swept:
            part = rows.take(marked)
            loadings = self.sizes(part)[0] * np.sqrt(inflation[marked])
            counts = np.broadcast_to(frequencies, low.shape)[marked]
            high = [_HighLeverage(part.block.positions, counts, leverage[marked], self.leverage.basis(part), loadings)]
            low[marked] = 0.0
        if not self.exact:
            return _DegreeSums(self._fourth_powers(rows, low), None, None, high)
        assert basis is not None
        loadings, sizes = self.sizes(rows)
        fourth = np.square(sizes)
        if loadings.shape[1] == 1:
            pairs = _weighted_products(basis, sizes * low)
        else:
            pairs = np.array([cross((test[:, None] * basis).reshape(-1, len(low))) for test in loadings * np.sqrt(low)])
        return _DegreeSums(fourth @ low, fourth @ (low * inflation * (1 - 2 * leverage)), pairs, high)

    def _fourth_powers(self, rows: Rows, weights: Array) -> Array:
        """Σ weights · |c|⁴ for each test, a few tests at a time so as to stay in cache."""
        assert self.working is not None
        step = max(32, _STRIP_CELLS // rows.block.length)
        sums = []
        for start in range(0, len(self.working), step):
            sizes = replace(self, working=self.working[start : start + step]).sizes(rows)[1]
            sizes *= sizes
            sums.append(sizes.dot(weights))
        return np.concatenate(sums) if sums else np.empty(0)

    def against_high(self, high: _HighLeverage, rows: Rows) -> Array:
        """The sum over ordered pairs of different rows of which at least one has high leverage."""
        positions, counts, high_basis, high_loadings = high.positions, high.counts, high.basis, high.loadings
        basis = self.leverage.basis(rows)
        loadings = self.sizes(rows)[0] * np.sqrt(_inflation(self.leverage.values(rows, basis)))
        own, among = np.intersect1d(rows.block.positions, positions, assume_unique=True, return_indices=True)[1:]
        weights = 2.0 * rows.copies
        weights[own] /= 2
        overlap = np.square(high_basis.T @ basis)
        overlap[among, own] *= 1 - 1 / counts[among]
        if loadings.shape[1] == 1:
            products = (np.square(high_loadings[:, 0]) * counts) @ overlap
            return np.asarray((products * np.square(loadings[:, 0])) @ weights)
        return np.array(
            [counts @ (np.square(a.T @ b) * overlap) @ weights for a, b in zip(high_loadings, loadings, strict=True)]
        )


def _bounded_pairs(high: _HighLeverage, bound: Array) -> Array:
    """As `against_high` with no pass: exact among the rows of high leverage, and an upper bound against the others.

    A row's squared overlaps add up to its leverage, and no other row's a² exceeds the root of their `bound`.
    """
    counts, values, basis, loadings = high.counts, high.leverage, high.basis, high.loadings
    sizes, total = squared_lengths(loadings) * counts, np.zeros(len(loadings))
    for rows in np.array_split(np.arange(len(counts)), 1 + len(counts) ** 2 // 4_000_000):
        overlap = np.square(basis[:, rows].T @ basis)
        total += 2 * np.sqrt(bound) * (sizes[:, rows] @ np.maximum(values[rows] - overlap @ counts, 0.0))
        overlap[np.arange(len(rows)), rows] *= 1 - 1 / counts[rows]
        if loadings.shape[1] == 1:
            total += np.vecdot(sizes[:, rows] @ overlap, sizes)
        else:
            total += [counts[rows] @ (np.square(test[:, rows].T @ test) * overlap) @ counts for test in loadings]
    return total


def _run(
    sample: Sample, leverage: Leverage, power: int, contrasts: Array | None, scored: Estimate | None = None
) -> tuple[_PassSums, Array | None]:
    """The sums of the pass, and the degrees of freedom of the contrasts."""
    estimate = leverage.estimate
    if contrasts is None or not len(contrasts):
        return sample.fold(_Pass(leverage, power, None, scored=scored)), None
    tests, restrictions, _ = contrasts.shape
    work = estimate.nobs * tests * (restrictions * (len(estimate.coef) + leverage.directions.size)) ** 2
    affordable = work <= EXACT_WORK and not leverage.swept and work / estimate.nobs < 2e7
    exact = affordable and estimate.nobs <= ALWAYS_EXACT_ROWS
    working = contrasts @ estimate.basis
    run = _Pass(leverage, power, working, exact, EXTREME_LEVERAGE if exact else HIGH_LEVERAGE, scored)
    sums = sample.fold(run)
    assert sums.degrees is not None
    bound, high = sums.degrees.bound, sums.degrees.high
    summed: _DegreeSums | None = sums.degrees
    numerator = restrictions * (restrictions + 1) / 2
    # The bound is at most a ninth too low, which moves a t quantile by under 0.15/df of itself.
    total, unsure = bound.copy(), slice(None) if exact else (bound > numerator / 2000).nonzero()[0]
    if affordable and not exact and total[unsure].size:
        summed = sample.fold(replace(run, power=0, working=working[unsure], exact=True)).degrees
    if summed is not None and summed.pairs is not None:
        total[unsure] = summed.diagonal + np.square(summed.pairs).sum(axis=(1, 2))
    if high:
        joined = _HighLeverage._make(np.concatenate(parts, axis=-1) for parts in zip(*high, strict=True))
        counts = joined.counts
        own = np.square(squared_lengths(joined.loadings) * (1 - joined.leverage)) @ counts
        if estimate.nobs * len(counts) * (len(estimate.coef) + tests * restrictions) > PAIR_WORK:
            total = total + own + _bounded_pairs(joined, bound)
        else:
            block_rows = sample.fixed_block_rows or min(sample.block_rows(), 1 + 4_000_000 // len(counts))
            total = total + own + sample.fold(partial(run.against_high, joined), block_rows)
    return sums, np.maximum(numerator / np.maximum(total, numerator / max(estimate.df_resid, 1)), 1.0)


def _noise(leverage: Leverage, working: Array, rows: Rows) -> Array:
    """Σ |a|² cc' over the rows' loadings."""
    loadings, sizes = _Pass(leverage, 0, working[None]).sizes(rows)
    weights = sizes[0] * _inflation(leverage.values(rows)) * (1.0 if rows.frequencies is None else rows.frequencies)
    return cross(loadings[0] * np.sqrt(weights))


def _pair_sums(leverage: Leverage, rows: Rows) -> PairSums:
    basis = leverage.basis(rows).T
    loadings = (
        basis[:, : len(leverage.estimate.coef), None] * np.sqrt(_inflation(np.vecdot(basis, basis)))[:, None, None]
    )
    return PairSums.of(loadings * loadings.swapaxes(1, 2), loadings * basis[:, None], rows.frequencies)


@dataclass(frozen=True, eq=False)
class BellMcCaffrey:
    """The `DegreesRule` of HC2."""

    sample: Sample
    leverage: Leverage

    def _degrees(self, contrasts: Array) -> Array:
        return np.asarray(_run(self.sample, self.leverage, 0, contrasts)[1])

    def single(self, contrasts: Array) -> Array:
        step = _TESTS_AT_ONCE
        return np.concatenate([self._degrees(contrasts[at : at + step, None]) for at in range(0, len(contrasts), step)])

    def joint(self, contrasts: Array) -> float:
        return float(self._degrees(contrasts[None])[0])

    def noise(self, contrasts: Array) -> Array:
        return self.sample.fold(partial(_noise, self.leverage, contrasts @ self.leverage.estimate.basis))

    def without_data(self) -> TabulatedDegrees | None:
        estimate, terms = self.leverage.estimate, len(self.leverage.estimate.coef)
        if self.leverage.swept or not can_tabulate(estimate.nobs, terms, terms + self.leverage.directions.size):
            return None
        sums = self.sample.fold(partial(_pair_sums, self.leverage), 4096)
        return TabulatedDegrees.of(sums, self.noise(np.eye(terms)), max(estimate.df_resid, 1))


@dataclass(frozen=True, kw_only=True)
class Heteroskedastic(Covariance):
    """The meat Σ xᵢxᵢ' eᵢ² / (1 - hᵢ)^`leverage_power`, times n/(n - k) if `df_corrected`.

    With `bell_mccaffrey`, each test has its own degrees of freedom; otherwise they are n - k.
    """

    leverage_power: Literal[0, 1, 2] = 0
    df_corrected: bool = False
    bell_mccaffrey: bool = False

    @property
    def name(self) -> str:
        return f"{self._variant}-BM" if self.bell_mccaffrey else self._variant

    @property
    def _variant(self) -> str:
        return f"HC{self.leverage_power + 1 if self.leverage_power else int(self.df_corrected)}"

    @property
    def needs_leverage(self) -> bool:
        return self.leverage_power > 0

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        rule = ", Bell-McCaffrey degrees of freedom" if self.bell_mccaffrey else ""
        method, df = f"heteroskedasticity-robust ({self._variant}{rule})", estimate.df_resid
        if not self.leverage_power:
            scale = estimate.nobs / df if self.df_corrected else 1.0
            meat = scale * _projected(estimate, sample.fold(partial(_plain_meat, estimate)))
            return withheld_for_rows(
                sample, estimate, CovarianceEstimate(self, method, estimate.bread_factor, meat, df, correction=scale)
            )
        leverage = Leverage.of(sample, estimate.hat, explicit=self.bell_mccaffrey)
        contrasts = unit_rows(estimate.bread_factor)[:, None] if self.bell_mccaffrey and per_term else None
        sums, term_df = _run(sample, leverage, self.leverage_power, contrasts, estimate if estimate.start else None)
        assert sums.meat is not None
        return CovarianceEstimate(
            kind=self,
            method=method,
            bread_factor=estimate.bread_factor,
            meat=_projected(estimate, sums.meat),
            df=df,
            term_df=term_df,
            least_df=1 / max(*sums.highest, 1e-300) - 1,
            degrees=BellMcCaffrey(sample, leverage) if self.bell_mccaffrey else None,
            unidentified=estimate.from_hat(np.hstack(sums.exact_fits).T[:, : len(estimate.coef)])
            if sums.exact_fits
            else None,
        )


BELL_MCCAFFREY = Heteroskedastic(leverage_power=1, bell_mccaffrey=True)
