"""Feasible generalised least squares, with the log of the errors' variance linear in the regressors (Harvey 1976)."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.products import cross
from leastwise.engine.rows import Loader, Rows, Whitening
from leastwise.engine.sample import Sample
from leastwise.estimators.least_squares import fit_least_squares
from leastwise.estimators.solution import Extras, Solution
from leastwise.estimators.whitened import WhitenedLeastSquares, require_residuals, whitened
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, eq=False)
class VarianceFunction(Extras):
    """The log variance is `slopes` times the design's columns, plus `constant`."""

    slopes: Array
    constant: float

    def relative_variance(self, columns: Array) -> Array:
        return np.asarray(np.exp(self.slopes @ columns + self.constant))


@dataclass(frozen=True, eq=False)
class EstimatedWeights(WhitenedLeastSquares):
    method = "hetero"
    title, abbreviation = "GLS with estimated weights", "Feasible GLS"
    description = "feasible generalised least squares, with the log of the error variance linear in the regressors"
    models_variance = True

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, start = fit_least_squares(sample)
        require_residuals(start.estimate)
        slopes, shift = _log_variance(sample, start.estimate), sample.recipe.shift
        constant = 0.0 if shift is None else -float(slopes @ shift)
        return whitened(sample, _InverseVariance(slopes), VarianceFunction(slopes, constant))


@dataclass(frozen=True, eq=False)
class _InverseVariance(Whitening):
    """Weights 1/exp(x'γ), on top of any given ones. `log_variance` is γ for the shifted, unweighted columns."""

    log_variance: Array

    def __call__(self, load: Loader, block: Block) -> Rows:
        rows = load(block)
        if rows.block.length:
            sqrt_weights = 1.0 if rows.sqrt_weights is None else rows.sqrt_weights
            log_variance = np.pad(self.log_variance, (0, rows.matrix.width - len(self.log_variance)))
            scale = np.exp(rows.matrix.combine(log_variance) / sqrt_weights / -2)
            rows.matrix.dense *= scale
            rows.sqrt_weights = scale * sqrt_weights
        return rows


class _NormalEquations(NamedTuple):
    gram: Array
    right: Array


def _log_squares(estimate: Estimate, rows: Rows) -> _NormalEquations:
    """Normal equations for log e² on the unweighted regressors and a constant."""
    sqrt_weights = np.ones(1) if rows.sqrt_weights is None else rows.sqrt_weights
    repeats = np.ones(1) if rows.frequencies is None else np.sqrt(rows.frequencies)
    squares = np.square(rows.matrix.combine(estimate.residual) / repeats)
    basis = rows.matrix.combine(np.vstack([estimate.basis, np.eye(1, len(estimate.residual))]))
    # A residual that is zero but for rounding says nothing about the variance, and its log would dominate.
    basis *= repeats / sqrt_weights * (squares > 1e-20 * estimate.sigma2)
    return _NormalEquations(cross(basis), basis.dot(np.log(np.maximum(squares, 1e-300)) * repeats))


def _log_variance(sample: Sample, start: Estimate) -> Array:
    equations = sample.fold(partial(_log_squares, start))
    gram, right = equations.gram, equations.right
    combinations = np.vstack([start.basis, np.eye(1, len(start.residual))])
    # Rows that were left out get the average log variance, as it is taken off before the least-norm solve.
    average, lengths = float(np.log(start.sigma2)) - 1.27, np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    scaled = np.linalg.lstsq(gram / lengths / lengths[:, None], (right - average * gram[-1]) / lengths, rcond=1e-11)[0]
    return np.asarray(scaled / lengths @ combinations + average * combinations[-1])
