"""The fitted value over two variables: a surface in space, or a contour map on flat axes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.hints import keyword
from leastwise.margins.jacobian import FocalVariable
from leastwise.output.plots.cloud import Highest
from leastwise.output.plots.marks import dots
from leastwise.output.plots.panel import BLUE, GREY, INK, RED, SKY, SMALL, Panel, fitted_text
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.response import Response, focal_values
from leastwise.output.plots.row_values import fold_rows, row_model

STEPS = 25
SAMPLED_ROWS, EXTREME_ROWS = 1500, 40


class _Shown(NamedTuple):
    """How many rows there are; a sample, and those that lie farthest from the surface or along either variable."""

    rows: int
    kept: tuple[Highest, ...]


def _rows_to_show(
    estimator: Estimator, model: RowModel, response: Response, pair: list[FocalVariable], rows: Rows
) -> _Shown:
    values = RowView(model, rows)
    at = {focal: focal_values(focal, values) for focal in pair}
    residual = values.residual
    columns = (values.block.positions, *at.values(), estimator.mean(response.value(at)) + residual, residual)
    scores = (np.abs(residual), *(np.abs(own - response.extent(focal).mean) for focal, own in at.items()))
    extremes = (Highest(EXTREME_ROWS, score, *columns) for score in scores)
    return _Shown(rows.block.length, (Highest(SAMPLED_ROWS, values.block.draws(), *columns), *extremes))


def _draw_solid(ax: Any, grid: tuple[Array, Array, Array], points: Array, height_label: str) -> None:
    ax.computed_zorder = False
    ax.plot_surface(
        *grid, color=SKY, alpha=0.45, shade=False, edgecolor=BLUE, linewidth=0.25, rstride=2, cstride=2, zorder=2
    )
    size = np.interp(points.shape[1], [30, 1500], [5, 3])
    for side, marker, colour, layer in ((points[3] < 0, "o", GREY, 1), (points[3] >= 0, "^", RED, 3)):
        ax.plot(*points[:3, side], marker, color=colour, markersize=size, markeredgewidth=0, alpha=0.7, zorder=layer)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_pane_color("white")
        axis.line.set_color(GREY)
    ax.grid(False)
    # Look from the low corner, so that the surface rises away from the reader.
    corners = np.nan_to_num(grid[2][[0, 0, -1, -1], [0, -1, -1, 0]], nan=np.inf)
    ax.view_init(elev=20, azim=-128 + 90 * int(np.argmin(corners)))
    ax.set_box_aspect((4, 4, 3.4), zoom=0.92)
    ax.zaxis.set_rotate_label(False)
    ax.set_zlabel(fitted_text(height_label, 26), rotation=90)


def _draw_flat(ax: Any, grid: tuple[Array, Array, Array], points: Array) -> None:
    dots(ax, points[0], points[1])
    if np.nanmax(grid[2]) > np.nanmin(grid[2]):
        lines = ax.contour(*grid, levels=8, colors=INK, linewidths=0.8, linestyles="solid", zorder=3)
        ax.clabel(lines, fontsize=SMALL, fmt="%g")
    ax.use_sticky_edges = False


def surface_panels(request: PlotRequest, *, solid: bool = True) -> list[Panel]:
    fit = request.fit
    response = Response.of(fit, logs=False)
    pair = response.chosen(request) if request.terms else [one for one in response.focals if not one.category][:2]
    if len(pair) != 2 or any(focal.category for focal in pair):
        raise LeastwiseError(
            "A surface needs two numeric variables of the model, as in "
            + keyword("term", ["x", "z"])
            + ". For one, use "
            + keyword("kind", "fit")
            + "."
        )
    x, y = np.meshgrid(*(response.grid(focal, STEPS) for focal in pair))
    z = fit.estimator.mean(response.value({pair[0]: x.ravel(), pair[1]: y.ravel()})).reshape(x.shape)
    grid = (x, y, np.where(np.isfinite(z), z, np.nan))
    shown = fold_rows(fit, partial(_rows_to_show, fit.estimator, row_model(fit), response, pair))
    count, table = shown.rows, np.hstack([part.table for part in shown.kept])
    points = table[1:, np.unique(table[0], return_index=True)[1]]
    adjusted = len(response.focals) > 2 or bool(fit.design.formula.effects)
    notes = [
        "Triangles lie above the surface, dots below." if solid else f"Contours of {request.outcome_label}.",
        "Other variables at their means." if adjusted else "",
        f"{points.shape[1]:,} of {count:,} rows, with the most extreme." if points.shape[1] < count else "",
    ]
    label = request.outcome_label + (", adjusted" if adjusted else "")
    draw = partial(_draw_solid, height_label=label) if solid else _draw_flat
    first, second = (request.label(focal.name) for focal in pair)
    return [
        Panel(partial(draw, grid=grid, points=points), "Fitted surface", first, second, " ".join(notes), 5, 4.6, solid)
    ]
