"""HC0 to HC3, and Bell and McCaffrey's degrees of freedom for HC2.

With q the orthonormal basis, h the leverage and c = contrast·q, let a = c / √(1 - h). Under iid errors the HC2
variance has degrees of freedom 1 / Σᵢⱼ aᵢ²aⱼ²(δᵢⱼ - qᵢ·qⱼ)². For r restrictions at once, aᵢ is a vector, aᵢ²aⱼ²
becomes (aᵢ·aⱼ)² and the numerator r(r + 1)/2 (Pustejovsky and Tipton's HTZ test). Pairs with a row of high
leverage are summed exactly, if affordable. The other pairs are exact where that is cheap,
and else bounded by Σ a⁴(1 - h).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import Key
from leastwise.blocks.products import cross
from leastwise.engine.absorption import Directions
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.records import Covariance, Plan, unit_rows

HIGH_LEVERAGE = 0.1
# Where all pairs are summed exactly, only rows this near 1 are set apart, as their terms would cancel.
EXTREME_LEVERAGE = 0.99
FULL_LEVERAGE = 1 - 1e-10
EXACT_WORK = 1e9
# The most multiplications for comparing every row with those of high leverage.
PAIR_WORK = 1e10
# Above this many rows, the bound is accepted wherever it cannot move an interval.
ALWAYS_EXACT_ROWS = 5000
MAX_EXPLICIT_GROUPS = 3000
_STRIP_CELLS = 150_000


def _squares(columns: Array) -> Array:
    return np.asarray(np.einsum("...ij,...ij->...j", columns, columns))


def _weighted_products(basis: Array, weights: Array) -> Array:
    """For each row of `weights`, the weighted cross-products of the basis; as many at once as stay in cache."""
    step = max(1, _STRIP_CELLS // basis.size)
    strips = (weights[start : start + step, None] * basis for start in range(0, len(weights), step))
    products = [cross(strip.reshape(-1, basis.shape[1]), basis) for strip in strips]
    return np.concatenate(products).reshape(len(weights), len(basis), len(basis))


def _plain_meat(estimate: Estimate, rows: Rows) -> Array:
    matrix, scale = estimate.score_sizes(rows)
    scale = scale if rows.copies is None else scale / np.sqrt(rows.copies)
    if matrix.indicators:
        return matrix.gram(scale)
    scores = matrix.combine(estimate.basis)
    scores *= scale
    return cross(scores)


def _projected(estimate: Estimate, meat: Array) -> Array:
    """Blocks with indicators report cross-products of their own columns, which are wider than the basis."""
    return meat if len(meat) == len(estimate.basis) else np.asarray(estimate.basis @ meat @ estimate.basis.T)


@dataclass(frozen=True, eq=False)
class Leverage:
    """Leverage from the regressors, the effects in `directions`, and one effect with group totals `swept`."""

    estimate: Estimate
    directions: Directions
    swept: tuple[Key, Array] | None = None

    @classmethod
    def of(cls, sample: Sample, estimate: Estimate, *, explicit: bool = False) -> "Leverage":
        """With `explicit`, all effects become directions if that is cheap, so that pairs of rows can be compared."""
        absorption = sample.absorption
        if absorption is None:
            return cls(estimate, Directions(()))
        largest, *others = absorption.solved
        if explicit and estimate.nobs * sum(map(absorption.groups, absorption.solved)) ** 2 <= EXACT_WORK / 5:
            return cls(estimate, absorption.directions([], absorption.solved))
        if (count := sum(map(absorption.groups, others))) > MAX_EXPLICIT_GROUPS:
            raise LeastwiseError(
                f"Leverage is out of reach with {count:,} groups beside the largest absorbed effect "
                f"(the limit is {MAX_EXPLICIT_GROUPS:,}). Use vcov='HC1' or clustered errors."
            )
        totals = absorption.cells.group_weights[largest]
        return cls(estimate, absorption.directions([largest], others), (absorption.keys[largest], totals))

    def basis(self, rows: Rows) -> Array:
        """Directions × rows, for one copy of each row."""
        basis = self.directions.below(rows.matrix.combine(self.estimate.basis), rows)
        return basis if rows.copies is None else basis / np.sqrt(rows.copies)

    def values(self, rows: Rows, basis: Array | None = None) -> Array:
        """The leverage of one copy of each row."""
        if basis is None and rows.matrix.indicators:
            own = rows.matrix.quadratic(self.estimate.basis.T @ self.estimate.basis)
            return own if rows.copies is None else own / rows.copies
        leverage = _squares(self.basis(rows) if basis is None else basis)
        if self.swept is not None:
            weight = 1.0 if rows.root is None else rows.root**2 / (1.0 if rows.copies is None else rows.copies)
            leverage += weight / self.swept[1][self.swept[0].codes(rows.block)]
        return leverage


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

    def sizes(self, rows: Rows) -> tuple[Array, Array]:
        """The loadings c of one copy of each row, tests × restrictions × rows, and their squared lengths."""
        assert self.working is not None
        tests, restrictions, width = self.working.shape
        loadings = rows.matrix.combine(self.working.reshape(-1, width)).reshape(tests, restrictions, -1)
        if rows.copies is not None:
            loadings /= np.sqrt(rows.copies)
        return loadings, np.square(loadings[:, 0]) if restrictions == 1 else _squares(loadings)

    def __call__(self, rows: Rows) -> tuple[Any, ...]:
        estimate, copies = self.leverage.estimate, rows.copies
        basis = None if rows.matrix.indicators and not self.exact else self.leverage.basis(rows)
        leverage = self.leverage.values(rows, basis)
        inflation = _inflation(leverage)
        marked = (leverage >= self.high).nonzero()[0]
        exact_fits = marked[inflation[marked] == 0] if len(marked) else marked
        blind = [self.leverage.basis(rows.take(exact_fits))] if len(exact_fits) else []
        degrees = None if self.working is None else self._degrees(rows, basis, leverage, inflation, marked)
        if not self.power:
            return None, blind, degrees
        scale = rows.matrix.combine(estimate.residual)
        scale *= np.sqrt(inflation) if self.power == 1 else inflation
        if rows.matrix.indicators or basis is None:
            return rows.matrix.gram(scale if copies is None else scale / np.sqrt(copies)), blind, degrees
        scores = basis[: len(estimate.coef)]
        scores *= scale
        return cross(scores), blind, degrees

    def _degrees(
        self, rows: Rows, basis: Array | None, leverage: Array, inflation: Array, marked: Array
    ) -> tuple[Any, ...]:
        copies = 1.0 if rows.copies is None else rows.copies
        high, low = [], inflation * copies
        if len(marked) and self.leverage.swept is None:
            part = rows.take(marked)
            loadings = self.sizes(part)[0] * np.sqrt(inflation[marked])
            counts = np.broadcast_to(copies, low.shape)[marked]
            high = [(part.block.positions, counts, leverage[marked], self.leverage.basis(part), loadings)]
            low[marked] = 0.0
        if not self.exact:
            return self._fourth_powers(rows, low), None, None, high
        assert basis is not None
        loadings, sizes = self.sizes(rows)
        fourth = np.square(sizes)
        if loadings.shape[1] == 1:
            pairs = _weighted_products(basis, sizes * low)
        else:
            pairs = np.array([cross((test[:, None] * basis).reshape(-1, len(low))) for test in loadings * np.sqrt(low)])
        return fourth @ low, fourth @ (low * inflation * (1 - 2 * leverage)), pairs, high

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

    def against_high(self, high: tuple[Array, ...], rows: Rows) -> Array:
        """The sum over ordered pairs of different rows of which at least one has high leverage."""
        positions, counts, _, high_basis, high_loadings = high
        basis = self.leverage.basis(rows)
        loadings = self.sizes(rows)[0] * np.sqrt(_inflation(self.leverage.values(rows, basis)))
        own, among = np.intersect1d(rows.block.positions, positions, assume_unique=True, return_indices=True)[1:]
        weights = 2.0 * (np.ones(rows.block.length) if rows.copies is None else rows.copies)
        weights[own] /= 2
        overlap = np.square(high_basis.T @ basis)
        overlap[among, own] *= 1 - 1 / counts[among]
        if loadings.shape[1] == 1:
            spread = (np.square(high_loadings[:, 0]) * counts) @ overlap
            return np.asarray((spread * np.square(loadings[:, 0])) @ weights)
        return np.array(
            [counts @ (np.square(a.T @ b) * overlap) @ weights for a, b in zip(high_loadings, loadings, strict=True)]
        )


def _bounded_pairs(high: tuple[Array, ...], bound: Array) -> Array:
    """As `against_high` with no pass: exact among the rows of high leverage, and an upper bound against the others.

    A row's squared overlaps add up to its leverage, and no other row's a² exceeds the root of their `bound`.
    """
    _, counts, values, basis, loadings = high
    sizes, total = _squares(loadings) * counts, np.zeros(len(loadings))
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
    sample: Sample, leverage: Leverage, power: int, contrasts: Array | None
) -> tuple[Any, list[Array], Array | None]:
    estimate = leverage.estimate
    if contrasts is None or not len(contrasts):
        meat, blind, _ = sample.fold(_Pass(leverage, power, None))
        return meat, blind, None
    tests, restrictions, _ = contrasts.shape
    work = estimate.nobs * tests * (restrictions * (len(estimate.coef) + leverage.directions.size)) ** 2
    affordable = work <= EXACT_WORK and leverage.swept is None and work / estimate.nobs < 2e7
    exact = affordable and estimate.nobs <= ALWAYS_EXACT_ROWS
    working = contrasts @ estimate.basis
    run = _Pass(leverage, power, working, exact, EXTREME_LEVERAGE if exact else HIGH_LEVERAGE)
    meat, blind, (bound, diagonal, pairs, high) = sample.fold(run)
    numerator = restrictions * (restrictions + 1) / 2
    # The bound is at most a ninth too low, which moves a t quantile by under 0.15/df of itself.
    total, unsure = bound.copy(), slice(None) if exact else (bound > numerator / 2000).nonzero()[0]
    if affordable and not exact and total[unsure].size:
        _, diagonal, pairs, _ = sample.fold(replace(run, power=0, working=working[unsure], exact=True))[2]
    if pairs is not None:
        total[unsure] = diagonal + np.square(pairs).sum(axis=(1, 2))
    if high:
        joined = tuple(np.concatenate(parts, axis=-1) for parts in zip(*high, strict=True))
        _, counts, values, _, loadings = joined
        own = np.square(_squares(loadings) * (1 - values)) @ counts
        if estimate.nobs * len(counts) * (len(estimate.coef) + tests * restrictions) > PAIR_WORK:
            total = total + own + _bounded_pairs(joined, bound)
        else:
            block_rows = sample.fixed_block_rows or min(sample.block_rows(), 1 + 4_000_000 // len(counts))
            total = total + own + sample.fold(partial(run.against_high, joined), block_rows)
    return meat, blind, np.maximum(numerator / np.maximum(total, numerator / max(estimate.df_resid, 1)), 1.0)


def _degrees(sample: Sample, leverage: Leverage, contrasts: Array) -> Array:
    return np.asarray(_run(sample, leverage, 0, contrasts)[2])


def white(sample: Sample, estimate: Estimate, plan: Plan) -> Covariance:
    """HC0 and HC1, which need no leverage."""
    meat = _projected(estimate, sample.fold(partial(_plain_meat, estimate)))
    scale, label = (
        estimate.nobs / estimate.df_resid if plan.kind == "HC1" else 1.0,
        f"heteroskedasticity-robust ({plan.kind})",
    )
    return Covariance(plan.kind, label, estimate.to_terms, meat * scale, estimate.df_resid, correction=scale)


def heteroskedastic(sample: Sample, estimate: Estimate, plan: Plan, per_term: bool) -> Covariance:
    """HC2 and HC3."""
    kind, label = plan.kind, f"heteroskedasticity-robust ({plan.kind})"
    leverage = Leverage.of(sample, estimate, explicit=plan.careful)
    contrasts = unit_rows(estimate.to_terms)[:, None] if plan.careful and per_term else None
    meat, blind, term_df = _run(sample, leverage, 1 if kind == "HC2" else 2, contrasts)
    return Covariance(
        kind=kind,
        label="heteroskedasticity-robust (HC2, Bell-McCaffrey degrees of freedom)" if plan.careful else label,
        to_terms=estimate.to_terms,
        meat=_projected(estimate, meat),
        df=estimate.df_resid,
        term_df=term_df,
        degrees=partial(_degrees, sample, leverage) if plan.careful else None,
        blind=np.hstack(blind).T[:, : len(estimate.coef)] if blind else None,
    )
