"""The arithmetic of a simple regression, shown for learners."""

import math
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.document.formatting import paragraph
from leastwise.document.parts import Grid, as_text
from leastwise.engine.rows import Rows
from leastwise.hints import Message
from leastwise.margins.wording import figure
from leastwise.model.fit import Fit

SHOWN_ROWS = 20
NO_WORKING = (
    "The working is shown only for a simple regression: least squares on one variable and an intercept, "
    "without weights, such as 'y ~ x'."
)
_show = partial(figure, digits=6)


class _FirstRows:
    def __init__(self, rows: Rows) -> None:
        self.values: Array = np.vstack([rows.block.positions[:SHOWN_ROWS], rows.matrix.dense[1:, :SHOWN_ROWS]])

    def merge(self, other: "_FirstRows") -> "_FirstRows":
        self.values = np.hstack([self.values, other.values])[:, :SHOWN_ROWS]
        return self


def working(fit: Fit) -> str | None:
    """None unless the fit is a simple regression."""
    weighted = fit.specification.options.keys() & {"weights", "freq"}
    if (
        not fit.estimator.ordinary
        or weighted
        or fit.design.width != 3
        or fit.solution.columns != [0, 1]
        or fit.statistics.absorbed_groups
    ):
        return None
    n, coordinates = fit.nobs, fit.solution.coordinates
    means = coordinates[0, 1:] / coordinates[0, 0]
    (xx, xy), (_, yy) = (coordinates[1:, 1:].T @ coordinates[1:, 1:]).tolist()
    positions, *values = fit.sample.raw().fold(_FirstRows).values
    x, y = np.array(values) - means[:, None]
    columns = np.array([*values, x, y, x * x, y * y, x * y]).T.tolist()
    rows = [[f"{row:.0f}", *(figure(cell, 5) for cell in cells)] for row, cells in zip(positions, columns, strict=True)]
    if n > len(rows):
        rows.append([f"{n - len(rows):,} more", *["..."] * 7])
    rows.append(["Sum", *map(_show, (*(n * means), 0, 0, xx, yy, xy))])
    header = ["Row", "x", "y", "dx", "dy", "dx²", "dy²", "dx·dy"]
    opening = (
        f"The working, with x = {fit.terms[1]}, y = {fit.design.names[-1]} and n = {n:,}. The deviations from the "
        f"means are dx = x - {_term(means[0])} and dy = y - {_term(means[1])}."
    )
    lines = _lines(fit, (float(means[0]), float(means[1])), xx, xy, yy)
    numbered = (paragraph(f"{count}. " + line, hanging="   ") for count, line in enumerate(lines, 1))
    return "\n".join([as_text([opening, Grid(header, rows)]), "", *numbered])


def _term(value: float) -> str:
    return f"({_show(value)})" if value < 0 else _show(value)


def _lines(fit: Fit, means: tuple[float, float], xx: float, xy: float, yy: float) -> list[str]:
    n, (intercept, slope) = fit.nobs, fit.coef.values()
    lines = [
        f"Cov(x, y) = Σdx·dy / (n - 1) = {_show(xy)} / {n - 1:,} = {_show(xy / (n - 1))}",
        f"Var(x) = Σdx² / (n - 1) = {_show(xx)} / {n - 1:,} = {_show(xx / (n - 1))}",
        f"slope = Cov / Var = {_show(xy / (n - 1))} / {_show(xx / (n - 1))} = {_show(slope)}",
        "The line passes through the means: intercept = mean(y) - slope × mean(x) = "
        f"{_show(means[1])} - {_term(slope)} × {_term(means[0])} = {_show(intercept)}",
        f"With explained = slope² × Σdx², the sums of squares split as total = explained + residual: "
        f"{_show(yy)} = {_show(fit.statistics.goodness.explained)} + {_show(fit.ssr)}",
    ]
    if yy > 0:
        lines.append(
            f"r = Σdx·dy / √(Σdx² × Σdy²) = {_show(xy / math.sqrt(xx) / math.sqrt(yy))}, "
            f"and R² = r² = explained / total = {_show(fit.r2)}"
        )
    if n > 2:
        lines += [
            f"The standard error of the regression is s = √(residual / (n - 2)) = √({_show(fit.ssr)} / {n - 2:,}) "
            f"= {_show(fit.sigma)}",
            f"The textbook standard error of the slope is s / √Σdx² = {_show(fit.sigma / math.sqrt(xx))}",
        ]
        if fit.variance.kind.robust:
            lines[-1] += (
                f". The fit reports the robust one, {_show(fit.se[fit.terms[1]])}; "
                + Message('vcov="iid"', "--vcov iid")
                + " gives this one."
            )
    return lines
