"""Leverage, studentised residuals, Cook's distance and DFBETAS: what leaving out one row would do."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.memory import require_memory
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, Scope
from leastwise.estimators.row_view import RowView
from leastwise.hints import function
from leastwise.io.frames import Frame
from leastwise.model.fit import Fit, require_fit
from leastwise.model.focus import focus_columns
from leastwise.vcov.covariance import unit_rows
from leastwise.vcov.distributions import t_p_value
from leastwise.vcov.leverage import Leverage
from leastwise.vcov.records import BONFERRONI, Test, TestName

NULL = "no row is an outlier"
LARGEST_RESIDUAL = "Largest studentised residual"
MOST_ROWS = 10


class Deletions(NamedTuple):
    """One entry per row; `dfbetas` is coefficients × rows. A row that is fitted exactly has only its leverage."""

    leverage: Array
    cooks_d: Array
    studentized: Array
    dfbetas: Array


def _studentised(nobs: int, df: int, deleted_square: Any) -> Any:
    """The size of the leave-one-out t, from e²/(1 - h) with residuals whose squares sum to `nobs`."""
    return np.sqrt(deleted_square * (df - 1) / np.maximum(nobs - deleted_square, 1e-16 * nobs))


def _deletions(
    nobs: int, df: int, contrasts: Array, residual: Array, leverage: Array, inflation: Array, basis: Array
) -> Deletions:
    inflation = np.where(inflation > 0, inflation, np.nan)
    deleted_square = residual**2 * inflation
    studentised = np.sign(residual) * _studentised(nobs, df, deleted_square)
    cooks = deleted_square * df / nobs * leverage * inflation / (nobs - df)
    return Deletions(leverage, cooks, studentised, contrasts @ basis * (studentised * np.sqrt(inflation)))


def focus_directions(analysis: ResidualAnalysis) -> Array | None:
    """Those of the focus's coefficients in the basis, if there is a focus."""
    wanted = set(focus_columns(analysis.fit.design, analysis.fit.focus))
    places = [at for at, column in enumerate(analysis.solution.columns) if column in wanted]
    return unit_rows(analysis.estimate.bread_factor[places]) if places else None


class Extremes:
    """The rows that move the coefficients most, the largest e²/(1 - h), and the rows that are fitted exactly.

    Rows are ranked by their pull on all the coefficients together, or else on those of the `focus`. The one that moves
    a single slope most is kept too, and so is the one with the largest residual.
    """

    def __init__(self, view: RowView, focus: Array | None = None) -> None:
        deleted_square, nobs = np.square(view.scaled_residual) * view.inflation, view.model.estimate.nobs
        self._slopes = view.model.slopes if focus is None else focus
        if focus is not None:
            own = np.square(focus @ view.basis).max(axis=0)
        else:
            own = view.leverage if view.absorbed_leverage is None else view.leverage - view.absorbed_leverage
        pull = deleted_square * view.inflation * own
        top = np.argpartition(pull, -MOST_ROWS)[-MOST_ROWS:] if len(pull) > MOST_ROWS else np.arange(len(pull))
        scale = deleted_square * view.inflation / np.maximum(nobs - deleted_square, 1e-16 * nobs)

        def on_one_slope(rows: Array) -> Array:
            """In proportion to the square of the largest DFBETAS, which cannot exceed `scale * own`."""
            return np.asarray(np.square(self._slopes @ view.basis[:, rows]).max(axis=0, initial=0.0) * scale[rows])

        rivals = np.append(top, np.flatnonzero(scale * own > on_one_slope(top).max()))
        top = np.union1d(top, [rivals[np.argmax(on_one_slope(rivals))], np.argmax(deleted_square)])
        block = view.block
        self.exact: list[int] = block.take(np.flatnonzero(view.inflation == 0)[:MOST_ROWS]).positions.tolist()
        parts = [view.scaled_residual[top], view.leverage[top], view.inflation[top], view.basis[:, top]]
        self._table = np.vstack([pull[top], on_one_slope(top), deleted_square[top], block.take(top).positions, *parts])

    def merge(self, other: "Extremes") -> "Extremes":
        self.exact = sorted(self.exact + other.exact)[:MOST_ROWS]
        self._table = np.hstack([self._table, other._table])
        self._table = self._ranked()
        return self

    def _ranked(self) -> Array:
        pull, *others, positions = self._table[:4]
        firsts = (np.lexsort([positions, -size])[0] for size in others)
        return self._table[:, list(dict.fromkeys([*np.lexsort([positions, -pull])[:MOST_ROWS], *firsts]))]

    def rows(self, analysis: ResidualAnalysis) -> tuple[Array, Deletions]:
        """Input row numbers, the strongest pull first, and their measures, with DFBETAS for the slopes."""
        table, estimate = self._ranked(), analysis.estimate
        return table[3].astype(np.int64), _deletions(
            estimate.nobs, estimate.df_resid, self._slopes, table[4], table[5], table[6], table[7:]
        )

    def test(self, analysis: ResidualAnalysis) -> Test:
        nobs, df = analysis.estimate.nobs, analysis.estimate.df_resid
        statistic = float(_studentised(nobs, df, self._table[2].max()))
        p = float(outlier_p(analysis, statistic))
        note = f"The p-value is adjusted for the choice among {nobs:,} rows."
        return Test(TestName(LARGEST_RESIDUAL, BONFERRONI), NULL, statistic, df - 1, p, "t", note)


def outlier_p(analysis: ResidualAnalysis, studentised: Any) -> Any:
    return np.minimum(analysis.estimate.nobs * t_p_value(studentised, analysis.estimate.df_resid - 1), 1.0)


@dataclass(frozen=True, eq=False)
class _RowDeletions:
    nobs: int
    df: int
    contrasts: Array

    def __call__(self, view: RowView) -> list[tuple[Array, Array]]:
        measures = _deletions(
            self.nobs, self.df, self.contrasts, view.scaled_residual, view.leverage, view.inflation, view.basis
        )
        return [(view.block.positions, np.vstack(measures))]


def influence(fit: Fit, *, dfbetas: bool = True) -> Frame:
    """A frame with `leverage`, `cooks_d`, `studentized` and `dfbetas[term]` for every input row, as R gives them.

    Cook's (1977) distance is e²h / (kσ²(1 - h)²). The other measures are those of Belsley, Kuh and Welsch (1980).

    A dropped row is missing. With `freq`, the values are for one copy of the row; after `gls`, for the transformed
    row. With instruments they are approximations from the first-stage fits, and after `ridge`, `lad` or `eiv`
    they describe least squares on the same model.

    Args:
        fit: Any fit of a linear model.
        dfbetas: False leaves out the column for each term.

    Returns:
        A frame of the data's kind.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> round(lw.diagnostics.influence(fit)["leverage"].sum())
        3
    """
    require_fit(fit, "influence")
    analysis = ResidualAnalysis.of(fit)
    estimate, count = analysis.estimate, fit.solution.input_rows
    terms = [fit.design.names[column] for column in analysis.solution.columns] if dfbetas else []
    names = ["leverage", "cooks_d", "studentized", *(f"dfbetas[{term}]" for term in terms)]
    require_memory(
        24.0 * count * len(names), "The influence of every row", ("Use dfbetas=False, or " + function("check") + ".")
    )
    scope = Scope(analysis.sample, replace(analysis.row_model, leverage=Leverage.of(analysis.sample, estimate)))
    accumulator = _RowDeletions(estimate.nobs, estimate.df_resid, unit_rows(estimate.bread_factor)[: len(terms)])
    table = np.full((len(names), count), np.nan)
    for positions, values in analysis.measure(accumulator, scope):
        table[:, positions] = values
    return fit.specification.input.build_frame(dict(zip(names, table, strict=True)), fit.specification.input.index)
