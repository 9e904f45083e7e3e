"""Generalised least squares with AR(1) errors (Prais and Winsten 1954)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.products import cross
from leastwise.design.matrix import Matrix
from leastwise.document.formatting import number
from leastwise.engine.ordering import PANEL_GAP
from leastwise.engine.rows import Loader, Rows, Whitening
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.least_squares import fit_least_squares
from leastwise.estimators.solution import Extras, Solution
from leastwise.estimators.whitened import WhitenedLeastSquares, require_residuals, whitened
from leastwise.hints import keyword
from leastwise.vcov.estimate import Estimate

MAX_ITERATIONS = 1000


@dataclass(frozen=True, eq=False)
class Autocorrelation(Extras):
    rho: float

    error_parameters = 1

    def statistics(self) -> dict[str, float]:
        return {"rho": self.rho}

    def lines(self) -> list[str]:
        return [f"ρ = {self.rho:.4f}"]

    def clause(self) -> str:
        return f" (ρ = {number(self.rho, 3)})"

    def relative_variance(self, columns: Array) -> float:
        return 1 / (1 - self.rho**2)


@dataclass(frozen=True, eq=False)
class PraisWinsten(WhitenedLeastSquares):
    method = "ar1"
    title, abbreviation = "GLS with AR(1) errors (Prais-Winsten)", "GLS, AR(1)"
    description = "iterated Prais-Winsten generalised least squares with AR(1) errors"
    mixes_rows = models_autocorrelation = True

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, start = fit_least_squares(sample)
        require_residuals(start.estimate)
        sample = sample.in_time_order()
        rho = _iterated_rho(sample, start.estimate)
        return whitened(sample, Autoregressive(rho), Autocorrelation(rho))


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
class Autoregressive(Whitening):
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
        sqrt_weights = scale if rows.sqrt_weights is None else scale * rows.sqrt_weights
        own = block if rows.dropped is None else Block(block.chunk, rows.block.index[first:])
        return replace(rows, block=own, matrix=Matrix(columns[:, first:]), sqrt_weights=sqrt_weights[first:])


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


def _iterated_rho(sample: Sample, start: Estimate) -> float:
    """Iterate ρ, the slope of the residual on its lag, on cross-products that one pass collects."""
    combinations = np.vstack([start.basis, start.residual / np.sqrt(start.ssr)])
    products = sample.source.fold(partial(_lagged_products, combinations, sample.recipe.load), sample.block_rows())
    assert products is not None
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
            return rho
        carried, scale = _carry(rho, gaps)
        filters = np.stack([scale, -scale * carried], axis=1)
        gram = np.einsum("ga,gaibj,gb->ij", filters, blocks, filters)
        residual = np.append(-np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]), 1.0)
    raise LeastwiseError(
        f"Prais-Winsten did not converge in {MAX_ITERATIONS} iterations. Use ols with " + keyword("time") + " instead."
    )
