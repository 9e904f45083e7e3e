"""Generalised least squares with a given covariance of the errors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.memory import require_memory
from leastwise.blocks.threads import single_threaded_blas
from leastwise.design.matrix import Matrix
from leastwise.engine.factor import Factor, factorise
from leastwise.engine.first_pass import take_moments
from leastwise.engine.rows import Loader, Rows, Whitening
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.solution import Extras, Solution
from leastwise.estimators.whitened import WhitenedLeastSquares, whitened
from leastwise.hints import keyword
from leastwise.vcov.classical import Classical
from leastwise.vcov.covariance import Covariance


@dataclass(frozen=True, eq=False)
class KnownCovariance(WhitenedLeastSquares):
    """`errors` is rows × rows, or a vector of variances, up to a scale.

    A robust covariance looks at single whitened rows, and so needs the `symmetric` root, which is slower.
    """

    errors: Array
    symmetric: bool = False

    method = "known"
    title, abbreviation = "GLS with a known error covariance", "GLS"
    description = "generalised least squares with a known error covariance"
    mixes_rows = True
    has_textbook_interval = False

    def __getstate__(self) -> dict[str, Any]:
        """Without the matrix, which is as large as the data."""
        return {**self.__dict__, "errors": np.empty(0)}

    def for_covariance(self, kind: Covariance) -> Estimator:
        return self if kind.robust == self.symmetric else KnownCovariance(self.errors, kind.robust)

    @property
    def default_covariance(self) -> Covariance:
        return Classical()

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        return _known_covariance(*factorise(sample), self.errors, self.symmetric)


class _ByMatrix(Whitening):
    """Whitening by a given covariance of all the input rows. The symmetric root does not depend on row order."""

    def __init__(self, covariance: Array, symmetric: bool) -> None:
        self.covariance, self.symmetric = covariance, symmetric
        # A root takes long, so it is kept for each order of the rows.
        self.roots: dict[int, tuple[Array, Array]] = {}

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
        factor, diagonal = self.roots[order]
        columns = rows.matrix.toarray()
        columns = (
            columns @ factor
            if self.symmetric
            else linalg.solve_triangular(factor, columns.T, lower=True, check_finite=False).T
        )
        return replace(rows, matrix=Matrix(np.ascontiguousarray(columns)), sqrt_weights=1 / diagonal)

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
class _ByVariances(Whitening):
    variances: Array

    def __call__(self, load: Loader, block: Block) -> Rows:
        rows = load(block)
        rows.sqrt_weights = 1 / np.sqrt(self.variances[rows.block.positions])
        rows.matrix.dense *= rows.sqrt_weights
        return rows


def _recentred(sample: Sample, variances: Array) -> Sample:
    """Shifted to the centre of the precise rows, whose digits a shift to the plain centre could round away."""
    if (shift := sample.recipe.shift) is None:
        return sample
    gram = take_moments(sample.changed(whitening=_ByVariances(variances))).gram
    places = sample.design.dense_columns[1:]
    moved = shift.copy()
    moved[places] += gram[0, places] / gram[0, 0]
    return sample.changed(shift=moved)


def _known_covariance(sample: Sample, factor: Factor, covariance: Array, symmetric: bool) -> tuple[Sample, Solution]:
    count = factor.moments.count + sum(factor.moments.dropped_rows.values())
    if covariance.shape not in ((count,), (count, count)):
        raise LeastwiseError(
            f"errors must be {count:,} × {count:,}, one row per row of the data; not {covariance.shape}."
        )
    variances = covariance if covariance.ndim == 1 else covariance.diagonal()
    if not (np.isfinite(covariance.sum()) and (variances > 0).all()):
        raise LeastwiseError("The error covariance must be finite and positive definite.")
    if covariance.ndim == 1:
        return whitened(_recentred(sample, variances), _ByVariances(covariance), Extras())
    probe = np.cos(np.arange(count)) / np.sqrt(variances)
    # NumPy's BLAS threads would otherwise still be spinning when SciPy's start to factorise.
    with single_threaded_blas():
        asymmetry = np.abs(covariance @ probe - probe @ covariance)
    if (asymmetry > 1e-7 * np.sqrt(variances * count)).any():
        raise LeastwiseError("The error covariance must be symmetric.")
    require_memory(
        24.0 * count**2,
        "A full error covariance",
        ("Use " + keyword("errors", "ar1") + " or " + keyword("weights") + "."),
    )
    source = sample.source.gathered("A full error covariance")
    whole = replace(_recentred(sample, variances), source=source, fixed_block_rows=count)
    return whitened(whole, _ByMatrix(covariance, symmetric), Extras())
