"""Generalised least squares: transform the rows so that their errors are independent and equally spread."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.memory import require_memory
from leastwise.blocks.products import cross
from leastwise.blocks.threads import single_threaded_blas
from leastwise.design.matrix import Matrix
from leastwise.engine.factor import Factor, factorise
from leastwise.engine.moments import take_moments
from leastwise.engine.ordering import PANEL_GAP
from leastwise.engine.rows import Loader, Rows, Whitening
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.least_squares import least_squares
from leastwise.estimators.solution import Solution
from leastwise.vcov.estimate import Estimate

MAX_ITERATIONS = 1000


def _whitened(method: str, sample: Sample, whitening: Whitening, **details: object) -> Solution:
    return replace(least_squares(*factorise(sample.changed(whitening=whitening))), method=method, details=details)


def _with_previous(load: Loader, block: Block) -> tuple[Rows, int]:
    """The block's rows, after the last usable row before them, and the position of the first of its own."""
    assert isinstance(block.rows, slice)
    rows, start, stop = load(block), block.rows.start, block.rows.start
    while stop > 0 and rows.block.length:
        earlier = load(Block(block.chunk, slice(max(0, stop - 64 - (start - stop)), stop)))
        stop = max(0, stop - 64 - (start - stop))
        if earlier.block.length:
            both = load(Block(block.chunk, slice(int(earlier.block.index[-1]), block.rows.stop)))
            return replace(both, checksum=rows.checksum, dropped=rows.dropped), 1
    return rows, 0


def _gaps(rows: Rows) -> Array:
    """Steps since the row before; 0 for the first row of a series."""
    gaps = np.diff(rows.block.ticks, prepend=-PANEL_GAP * 2)
    return np.where(gaps < PANEL_GAP, gaps, 0)


def _carry(rho: float, gaps: Array) -> tuple[Array, Array]:
    """The share of the previous error that is left after each gap, and the factor that evens out the rest."""
    carried = np.where(gaps > 0, rho ** gaps.astype(float), 0.0)
    return carried, np.sqrt((1 - rho**2) / (1 - carried**2))


@dataclass(frozen=True)
class Autoregressive:
    """The Prais-Winsten transformation, exact across gaps."""

    rho: float

    def __call__(self, load: Loader, block: Block) -> Rows:
        rows, first = _with_previous(load, block)
        if not rows.block.length:
            return rows
        gaps, columns = _gaps(rows), rows.matrix.toarray()
        carried, scale = np.full(len(gaps), self.rho), np.ones(len(gaps))
        irregular = np.flatnonzero(gaps != 1)
        carried[irregular], scale[irregular] = _carry(self.rho, gaps[irregular])
        columns[:, 1:] -= carried[1:] * columns[:, :-1]
        columns[:, irregular] *= scale[irregular]
        root = scale if rows.root is None else scale * rows.root
        own = block if rows.dropped is None else Block(block.chunk, rows.block.index[first:])
        return replace(rows, block=own, matrix=Matrix(columns[:, first:]), root=root[first:])


def _lagged_products(combinations: Array, load: Loader, block: Block) -> dict[int, Array] | None:
    """For each length of gap, the cross-products of a row stacked on the one before it."""
    rows, first = _with_previous(load, block)
    if not rows.block.length:
        return None
    columns, gaps = rows.matrix.combine(combinations), _gaps(rows)
    pairs = np.vstack([columns, np.roll(columns, 1, axis=1)])[:, first:]
    gaps, products = gaps[first:], {}
    for gap in np.unique(gaps[gaps != 1]).tolist():
        part = pairs[:, gaps == gap]
        products[gap] = part @ part.T
    pairs[:, gaps != 1] = 0.0
    return {**products, 1: cross(pairs)}


def prais_winsten(sample: Sample, factor: Factor) -> Solution:
    """Iterate ρ, the slope of the residual on its lag, on cross-products that one pass collects."""
    start = least_squares(sample, factor).estimate
    _require_residuals(start)
    sample = sample.in_time_order()
    combinations = np.vstack([start.basis, start.residual / np.sqrt(start.ssr)])
    products = sample.source.fold(partial(_lagged_products, combinations, sample.recipe.load), sample.block_rows())
    gaps, size = np.array(list(products)), len(combinations)
    blocks = np.array(list(products.values())).reshape(-1, 2, size, 2, size)
    adjacent = products[1].reshape(2, size, 2, size)
    if not adjacent.any():
        raise LeastwiseError("AR(1) errors need rows one time step apart, and the rows used have none.")
    rho, residual = 0.0, np.eye(size)[-1]
    for _ in range(MAX_ITERATIONS):
        previous = rho
        rho = float(residual @ adjacent[0, :, 1] @ residual / (residual @ adjacent[1, :, 1] @ residual))
        if not abs(rho) < 1:
            raise LeastwiseError(
                f"The errors' autocorrelation came out as {rho:.3f}, so they are not stationary and Prais-Winsten "
                "does not apply. Fit the changes instead, with diff() on both sides."
            )
        if abs(rho - previous) < 1e-12:
            return _whitened("ar1", sample, Autoregressive(rho), rho=rho)
        carried, scale = _carry(rho, gaps)
        filters = np.stack([scale, -scale * carried], axis=1)
        gram = np.einsum("ga,gaibj,gb->ij", filters, blocks, filters)
        residual = np.append(-np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]), 1.0)
    raise LeastwiseError(f"Prais-Winsten did not converge in {MAX_ITERATIONS} iterations. Use ols with time= instead.")


def _require_residuals(estimate: Estimate) -> None:
    if not estimate.ssr or estimate.df_resid < 1:
        raise LeastwiseError("The model fits perfectly, so there are no errors whose structure could be estimated.")


@dataclass(frozen=True, eq=False)
class Heteroskedastic:
    """Weights 1/exp(x'γ), on top of any given ones. `log_variance` is γ for the shifted, unweighted columns."""

    log_variance: Array

    def __call__(self, load: Loader, block: Block) -> Rows:
        rows = load(block)
        if rows.block.length:
            root = 1.0 if rows.root is None else rows.root
            log_variance = np.pad(self.log_variance, (0, rows.matrix.width - len(self.log_variance)))
            scale = np.exp(rows.matrix.combine(log_variance) / root / -2)
            rows.matrix.dense *= scale
            rows.root = scale * root
        return rows


def _log_squares(estimate: Estimate, rows: Rows) -> tuple[Array, Array]:
    """Normal equations for log e² on the unweighted regressors and a constant."""
    root = np.ones(1) if rows.root is None else rows.root
    repeats = np.ones(1) if rows.copies is None else np.sqrt(rows.copies)
    squares = np.square(rows.matrix.combine(estimate.residual) / repeats)
    basis = rows.matrix.combine(np.vstack([estimate.basis, np.eye(1, len(estimate.residual))]))
    # A residual that is zero but for rounding says nothing about the variance, and its log would dominate.
    basis *= repeats / root * (squares > 1e-20 * estimate.sigma2)
    return cross(basis), basis.dot(np.log(np.maximum(squares, 1e-300)) * repeats)


def feasible_weights(sample: Sample, factor: Factor) -> Solution:
    start = least_squares(sample, factor).estimate
    _require_residuals(start)
    gram, right = sample.fold(partial(_log_squares, start))
    combinations = np.vstack([start.basis, np.eye(1, len(start.residual))])
    # Rows that were left out get the average log variance, as it is taken off before the least-norm solve.
    average, lengths = float(np.log(start.sigma2)) - 1.27, np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    scaled = np.linalg.lstsq(gram / lengths / lengths[:, None], (right - average * gram[-1]) / lengths, rcond=1e-11)[0]
    log_variance = scaled / lengths @ combinations + average * combinations[-1]
    return _whitened("hetero", sample, Heteroskedastic(log_variance), log_variance=log_variance)


@dataclass(frozen=True, eq=False)
class Known:
    """Whitening by a given covariance of all the input rows. The symmetric root does not depend on row order."""

    covariance: Array
    symmetric: bool
    roots: dict[int, tuple[Array, Array]]

    def __call__(self, load: Loader, block: Block) -> Rows:
        from scipy import linalg

        rows = load(block)
        if not rows.block.length:
            return rows
        used = rows.block.positions
        if (order := hash(used.tobytes())) not in self.roots:
            self.roots[order] = self._root(
                self.covariance[np.ix_(used, used)]
                if rows.dropped is not None or (np.diff(used) < 0).any()
                else self.covariance
            )
        root, diagonal = self.roots[order]
        columns = rows.matrix.toarray()
        columns = (
            columns @ root
            if self.symmetric
            else linalg.solve_triangular(root, columns.T, lower=True, check_finite=False).T
        )
        return replace(rows, matrix=Matrix(np.ascontiguousarray(columns)), root=1 / diagonal)

    def _root(self, covariance: Array) -> tuple[Array, Array]:
        from scipy import linalg

        try:
            lower = linalg.cholesky(covariance.T, lower=True, check_finite=False)
        except linalg.LinAlgError:
            raise LeastwiseError("The error covariance must be positive definite on the rows used.") from None
        if not self.symmetric:
            return lower, lower.diagonal()
        values, vectors = np.linalg.eigh(covariance)
        return vectors / np.sqrt(values) @ vectors.T, lower.diagonal()


@dataclass(frozen=True, eq=False)
class KnownVariances:
    variances: Array

    def __call__(self, load: Loader, block: Block) -> Rows:
        rows = load(block)
        rows.root = 1 / np.sqrt(self.variances[rows.block.positions])
        rows.matrix.dense *= rows.root
        return rows


def _recentred(sample: Sample, variances: Array) -> Sample:
    """Shifted to the centre of the precise rows, whose digits a shift to the plain centre could round away."""
    if (shift := sample.recipe.shift) is None:
        return sample
    gram = take_moments(sample.changed(whitening=KnownVariances(variances))).gram
    places = sample.design.dense_columns[1:]
    moved = shift.copy()
    moved[places] += gram[0, places] / gram[0, 0]
    return sample.changed(shift=moved)


def known_covariance(sample: Sample, factor: Factor, covariance: Array, robust: bool) -> Solution:
    """`covariance` is rows × rows, or a vector of variances, up to a scale."""
    count = factor.moments.count + sum(factor.moments.dropped_rows.values())
    if covariance.shape not in ((count,), (count, count)):
        raise LeastwiseError(
            f"errors must be {count:,} × {count:,}, one row per row of the data; not {covariance.shape}."
        )
    variances = covariance if covariance.ndim == 1 else covariance.diagonal()
    if not (np.isfinite(covariance.sum()) and (variances > 0).all()):
        raise LeastwiseError("The error covariance must be finite and positive definite.")
    if covariance.ndim == 1:
        return _whitened("known", _recentred(sample, variances), KnownVariances(covariance))
    probe = np.cos(np.arange(count)) / np.sqrt(variances)
    # NumPy's BLAS threads would otherwise still be spinning when SciPy's start to factorise.
    with single_threaded_blas():
        asymmetry = np.abs(covariance @ probe - probe @ covariance)
    if (asymmetry > 1e-7 * np.sqrt(variances * count)).any():
        raise LeastwiseError("The error covariance must be symmetric.")
    require_memory(24.0 * count**2, "A full error covariance", "Use errors='ar1' or weights=.")
    source = sample.source.gathered("A full error covariance")
    whole = replace(_recentred(sample, variances), source=source, fixed_block_rows=count)
    return _whitened("known", whole, Known(covariance, robust, {}))
