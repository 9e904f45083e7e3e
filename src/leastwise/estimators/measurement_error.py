"""Errors-in-variables regression with known reliabilities (Fuller 1987; Lockwood and McCaffrey 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.matrix import Matrix
from leastwise.engine.factor import Factor, factorise
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, in_prose, suggestion
from leastwise.estimators.estimator import Estimator, Option, is_between
from leastwise.estimators.least_squares import least_squares
from leastwise.estimators.solution import Extras, Solution
from leastwise.formula.expressions import columns_of
from leastwise.formula.hypotheses import loose
from leastwise.formula.terms import Formula
from leastwise.hints import keyword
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


@dataclass(frozen=True, eq=False)
class MeasurementError(Extras):
    """The `reliability` by term, and the part of the residual sum of squares that is due to their `noise`."""

    reliability: Mapping[str, float]
    noise: float

    def lines(self) -> list[str]:
        return ["Reliability: " + ", ".join(f"{name} {share:g}" for name, share in self.reliability.items())]

    def clause(self) -> str:
        shares = in_prose([f"{share:g} for {name}" for name, share in self.reliability.items()])
        return f", assuming a reliability of {shares}"

    def unexplained(self, ssr: float) -> float:
        return ssr - self.noise


@dataclass(frozen=True, eq=False)
class ErrorsInVariables(Estimator):
    reliability: Mapping[str, float]

    name = method = "eiv"
    title, abbreviation = "Errors-in-variables regression", "EIV"
    options = (
        Option(
            "reliability",
            "numbers by term",
            "TERM=SHARE",
            "Correct for measurement error. SHARE of the term's variance is not noise. Repeatable.",
            example="TERM=SHARE, such as x=0.8",
        ),
    )
    summary = "Regression corrected for measurement error."
    examples = ('example:wages "log(wage) ~ education + tenure" --reliability education=0.9',)
    linear = corrects_measurement_error = has_leverage = True
    has_textbook_interval = True

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        shares = options.get("reliability")
        if not (isinstance(shares, Mapping) and shares and all(is_between(one, 1e-12, 1) for one in shares.values())):
            raise LeastwiseError(
                "eiv needs reliabilities above 0 and at most 1, such as " + keyword("reliability", {"x": 0.8}) + "."
            )
        if not formula.intercept:
            raise LeastwiseError("eiv needs an intercept, since a reliability is a share of the variance.")
        return cls(dict(shares))

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, factor = factorise(sample)
        return sample, _errors_in_variables(sample, factor, _reliability_by_column(sample, self.reliability))

    @property
    def caveat(self) -> str:
        names = in_prose(list(self.reliability))
        return f"The estimates are for the true values of {names}, and are only as good as the reliabilities given."


def _errors_in_variables(sample: Sample, factor: Factor, reliability: Mapping[int, float]) -> Solution:
    """Solve (X'X - D)β = X'y, where D holds the share 1 - reliability of each column's centred sum of squares."""
    naive, names = least_squares(sample, factor), sample.design.names
    start, coordinates, rank = naive.estimate, factor.coordinates, len(naive.columns)
    for column in reliability.keys() - set(naive.columns):
        raise LeastwiseError(f"{names[column]!r} is collinear with other terms, so its reliability cannot be used.")
    noisy = [column for column, share in reliability.items() if share < 1]
    centred = coordinates[:, noisy].copy()
    centred[0] = 0.0
    lost = np.array([1 - reliability[column] for column in noisy])
    squares, rows = (
        np.square(centred).sum(axis=0),
        start.bread_factor[[naive.columns.index(column) for column in noisy]],
    )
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
        coef=start.bread_factor @ position,
        bread_factor=start.bread_factor @ bread,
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
    shares = {names[column]: share for column, share in reliability.items()}
    extras = MeasurementError(shares, float(lost * squares @ np.square(rows @ position)))
    return Solution(sample.design, factor, estimate, naive.columns, extras)


def _reliability_by_column(sample: Sample, reliability: Mapping[str, float]) -> dict[int, float]:
    design, found = sample.design, {}
    names = design.names[1:-1]
    reads = {term: {name for v in term.term for name in columns_of(v.expression)} for term in design.terms}
    for name, share in reliability.items():
        column = next((j for j, known in enumerate(names, 1) if loose(known) == loose(str(name))), None)
        if column is None:
            raise LeastwiseError(f"reliability names {name!r}, which is not a term. {suggestion(str(name), names)}")
        own = next(term for term in design.terms if column in term.span)
        for other in (term for term in design.terms if term is not own and reads[term] & reads[own] and share < 1):
            raise LeastwiseError(
                f"The error in {name!r} also enters {other.name}, and a reliability cannot correct that. "
                "Use the mismeasured variable in one term only, or find an instrument."
            )
        found[column] = float(share)
    return found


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
