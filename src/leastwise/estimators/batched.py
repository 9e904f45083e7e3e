"""Least squares for a batch of groups at once, padded to one length. Arrays are groups × columns × rows."""

from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.vcov.heteroskedastic import Heteroskedastic

# A group that loses more than this to collinearity, or has a row this near leverage 1, needs the full engine.
TOLERATED_LOSS = 1e4
TOLERATED_LEVERAGE = 1 - 1e-4


class Batch(NamedTuple):
    """`coef`, `se` and `df` are groups × terms. They hold only for groups that are `solved`."""

    coef: Array
    se: Array
    df: Array
    constant: Array
    nobs: Array
    solved: Array


def _inverse_factor(gram: Array) -> Array:
    """W with W @ gram @ W.T = I, lower triangular; not finite for a singular group."""
    inverse = np.zeros_like(gram)
    for j in range(gram.shape[1]):
        coordinates = np.einsum("gab,gb->ga", inverse[:, :j, :j], gram[:, :j, j])
        inverse[:, j, j] = 1 / np.sqrt(gram[:, j, j] - np.square(coordinates).sum(axis=1))
        inverse[:, j, :j] = -np.einsum("ga,gab->gb", coordinates, inverse[:, :j, :j]) * inverse[:, j, j, None]
    return inverse


def _transposed(stack: Array) -> Array:
    return stack.swapaxes(1, 2)


def fit_batch(
    columns: Array, weights: Array | None, frequencies: Array | None, intercept: bool, robust: Heteroskedastic | None
) -> Batch:
    """`columns` are the constant, the regressors and the outcome, and are overwritten.

    `weights` (groups × rows) are 0 for padding and unusable rows; `frequencies` are their frequency part.
    Without `robust`, the errors are the classical ones.
    """
    count, width, length = columns.shape
    present = np.ones((count, length)) if weights is None else weights
    used = present > 0
    nobs = used.sum(axis=1) if frequencies is None else np.round((frequencies * used).sum(axis=1)).astype(int)
    means = np.zeros((count, width))
    if intercept:
        means[:, 1:] = (columns[:, 1:] @ present[:, :, None])[:, :, 0] / present.sum(axis=1)[:, None]
        columns -= means[:, :, None]
    if weights is not None:
        columns *= np.sqrt(weights)[:, None]
    first = int(not intercept)
    regressors, means = columns[:, first:-1], means[:, first:]
    whole = columns[:, first:] @ _transposed(columns[:, first:])
    gram, diagonal = whole[:, :-1, :-1], np.arange(width - first - 1)
    squares = gram[:, diagonal, diagonal]
    constant = squares <= 1e-26 * means[:, :-1] ** 2 * whole[:, :1, 0]
    gram *= ~constant[:, :, None] & ~constant[:, None]
    gram[:, diagonal, diagonal] += constant
    inverse = _inverse_factor(gram) * ~constant[:, None]
    slopes = _transposed(inverse) @ (inverse @ whole[:, :-1, -1:])
    residuals = columns[:, -1] - (_transposed(slopes) @ regressors)[:, 0]
    coef, bread_factor = slopes[:, :, 0], _transposed(inverse).copy()
    if intercept:
        coef[:, 0] += means[:, -1] - (means[:, :-1] * coef).sum(axis=1)
        bread_factor[:, 0] -= np.einsum("gk,gkj->gj", means[:, :-1], bread_factor)
    rank = (~constant).sum(axis=1)
    df = np.where(nobs > rank, nobs - rank, np.nan)[:, None]
    ssr = np.einsum("gr,gr->g", residuals, residuals)
    solved = (np.square(inverse).sum(axis=1) * squares <= TOLERATED_LOSS).all(axis=1) & (nobs >= len(diagonal))
    solved &= (rank > intercept) | (len(diagonal) == intercept)
    solved &= (nobs == rank) | (ssr > 1e-12 * whole[:, -1, -1] + 1e-24 * means[:, -1] ** 2 * whole[:, 0, 0])
    if robust is None:
        variances = np.square(bread_factor).sum(axis=2) * ssr[:, None] / df
    else:
        repeats = np.ones((1, 1)) if frequencies is None else np.where(used, frequencies, 1.0)
        variances, df, modest = _robust(inverse @ regressors, bread_factor, residuals, repeats, nobs, df, robust)
        solved &= modest | (nobs == rank)
    se = np.sqrt(np.where(constant | np.isnan(df), np.nan, variances))
    return Batch(np.where(constant, np.nan, coef), se, np.broadcast_to(df, se.shape), constant, nobs, solved)


def _robust(
    basis: Array,
    bread_factor: Array,
    residuals: Array,
    frequencies: Array,
    nobs: Array,
    df: Array,
    kind: Heteroskedastic,
) -> tuple[Array, Array, Array]:
    """Variances, degrees of freedom, and whether every leverage is modest."""
    loadings = np.square(bread_factor @ basis)
    squares = residuals**2 / frequencies
    leverage = np.einsum("gkr,gkr->gr", basis, basis) / frequencies
    modest = leverage.max(axis=1) < TOLERATED_LEVERAGE
    if not kind.leverage_power:
        scale = nobs[:, None] / df if kind.df_corrected else 1.0
        return (loadings @ squares[:, :, None])[:, :, 0] * scale, df, modest
    inflation = 1 / (1 - leverage)
    variances = (loadings @ (squares * inflation**kind.leverage_power)[:, :, None])[:, :, 0]
    if kind.bell_mccaffrey:
        totals = loadings.sum(axis=2)
        loadings *= (inflation / frequencies)[:, None]
        products = (np.square(loadings) @ (frequencies * (1 - 2 * leverage))[:, :, None])[:, :, 0]
        for term in range(loadings.shape[1]):
            products[:, term] += np.square((basis * loadings[:, term, None]) @ _transposed(basis)).sum(axis=(1, 2))
        df = np.clip(totals**2 / products, 1.0, df)
    return variances, df, modest
