"""Errors-in-variables regression with known reliabilities (Fuller 1987; Lockwood and McCaffrey 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.matrix import Matrix
from leastwise.engine.factor import Factor
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.least_squares import least_squares
from leastwise.estimators.solution import Solution
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, eq=False)
class CorrectedEstimate(Estimate):
    """Scores include each row's share of the correction, since the error variances are estimated too.

    `deviations` combines a block's columns into the mismeasured ones less their means, and `loadings`
    takes their squares to θ.
    """

    deviations: Array = field(kw_only=True)
    loadings: Array = field(kw_only=True)

    def scores(self, rows: Rows) -> tuple[Matrix, Array]:
        assert self.start is not None
        scores = rows.matrix.combine(self.start.basis) * rows.matrix.combine(self.residual)
        scores += self.loadings @ np.square(rows.matrix.combine(self.deviations))
        return Matrix(scores), np.ones(rows.block.length)


def errors_in_variables(sample: Sample, factor: Factor, reliability: Mapping[int, float]) -> Solution:
    """Solve (X'X - D)β = X'y, where D holds the share 1 - reliability of each column's centred sum of squares."""
    naive, names = least_squares(sample, factor), sample.design.names
    start, coordinates, rank = naive.estimate, factor.coordinates, len(naive.columns)
    for column in reliability.keys() - set(naive.columns):
        raise LeastwiseError(f"{names[column]!r} is collinear with other terms, so its reliability cannot be used.")
    noisy = [column for column, share in reliability.items() if share < 1]
    centred = coordinates[:, noisy].copy()
    centred[0] = 0.0
    lost = np.array([1 - reliability[column] for column in noisy])
    squares, rows = np.square(centred).sum(axis=0), start.to_terms[[naive.columns.index(column) for column in noisy]]
    _require_possible(factor, noisy, lost, squares, names)
    bread = np.linalg.inv(np.eye(rank) - rows.T * (lost * squares) @ rows)
    position = bread @ coordinates[:rank, -1]
    residual = coordinates[:, -1] - np.pad(position, (0, len(coordinates) - rank))
    loadings = rows.T * (lost * (rows @ position))
    # The covariance of the scores when regressors and errors are jointly normal.
    moved, ssr = centred.T @ residual, float(residual @ residual)
    cross = 2 * (centred[:rank] * moved) @ loadings.T
    classical = ssr * np.eye(rank) + np.outer(residual[:rank], residual[:rank]) + cross + cross.T
    classical += 2 * loadings @ np.square(centred.T @ centred) @ loadings.T
    estimate = CorrectedEstimate(
        coef=start.to_terms @ position,
        to_terms=start.to_terms @ bread,
        basis=np.eye(rank),
        residual=residual @ factor.to_basis,
        ssr=ssr,
        nobs=start.nobs,
        df_resid=start.df_resid,
        classical=classical / max(start.df_resid, 1),
        start=start,
        deviations=centred.T @ factor.to_basis,
        loadings=loadings,
    )
    equation_ssr = ssr - float(lost * squares @ np.square(rows @ position))
    details = {
        "reliability": {names[column]: share for column, share in reliability.items()},
        "equation_ssr": equation_ssr,
    }
    return Solution("eiv", sample, factor, estimate, naive.columns, details)


def _require_possible(factor: Factor, noisy: list[int], lost: Array, squares: Array, names: list[str]) -> None:
    """Noise is unpredictable, so it cannot exceed what the other columns and the outcome leave unexplained."""
    if not noisy:
        return
    inverse = (factor.mix[:, factor.kept] / factor.lengths)[noisy]
    precision = inverse @ inverse.T
    perfect = factor.kept[-1] != len(names) - 1
    for column, share, alone in zip(noisy, lost, precision.diagonal() * squares, strict=True):
        if perfect or share * alone >= 1:
            lowest = 1.0 if perfect else np.ceil((1 - 1 / alone) * 1e4) / 1e4
            raise LeastwiseError(
                f"A reliability of {1 - share:g} is impossible for {names[column]!r}: the outcome and the other "
                f"regressors explain more of it than that. The lowest possible is {lowest:g}."
            )
    root = np.sqrt(lost * squares)
    if (excess := np.linalg.eigvalsh(precision * root * root[:, None])[-1]) >= 1:
        lowest = ", ".join(
            f"{np.ceil((1 - share / excess) * 1e4) / 1e4:g} for {names[c]!r}"
            for c, share in zip(noisy, lost, strict=True)
        )
        raise LeastwiseError(
            f"These reliabilities are impossible together. In the same proportions, the lowest possible are {lowest}."
        )
