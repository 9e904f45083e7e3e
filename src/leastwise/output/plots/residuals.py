"""Residuals against what should not predict them: the fitted value and each regressor."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.margins.jacobian import Lever
from leastwise.model.fit import Fit
from leastwise.output.plots.cloud import Cloud, Points, clouds
from leastwise.output.plots.curves import mark_axis, tilt_note
from leastwise.output.plots.marks import density_note, draw_cloud, draw_level_means, draw_smoother
from leastwise.output.plots.panel import Panel, reference_line
from leastwise.output.plots.request import Request
from leastwise.output.plots.response import Response, level_edges, lever_positions
from leastwise.output.plots.row_values import RowValues, first_stage_residual, require_residuals, residual_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def fitted_name(request: Request) -> str:
    return f"Fitted {request.outcome_label}" + ", from the first stage" * (request.fit.method == "iv")


def _against_fitted(values: RowValues) -> Points:
    return Points(values.fitted, values.residual)


def residual_panels(request: Request) -> list[Panel]:
    if request.terms:
        return regressor_panels(request)
    fit = request.fit
    require_residuals(fit)
    (cloud,) = clouds(fit, [_against_fitted])

    def draw(ax: "Axes") -> None:
        draw_cloud(ax, cloud)
        reference_line(ax)
        draw_smoother(ax, cloud, fit.solution.details.get("quantile"))

    advice = tilt_note(fit) if fit.method in ("ridge", "eiv") else "The line should stay near zero."
    note = f"{advice} {density_note(cloud)}"
    return [Panel(draw, "Residuals against fitted values", fitted_name(request), residual_name(fit), note)]


def _against_lever(lever: Lever, unexplained: Array | None, values: RowValues) -> Points:
    x = lever_positions(lever, values)
    return Points(x if unexplained is None else x - values.plain(unexplained), values.residual)


def _unexplained(fit: Fit, lever: Lever) -> Array | None:
    """For an endogenous variable that is itself a term, the part of it that the instruments do not predict."""
    own = [
        t.start for t in lever.terms if t.role == "endogenous" and [v.expression for v in t.term] == [lever.expression]
    ]
    return first_stage_residual(fit, own, np.ones(1)) if own and not lever.category else None


def regressor_panels(request: Request) -> list[Panel]:
    fit = request.fit
    require_residuals(fit)
    response, quantile = Response.of(fit, logs=True), fit.solution.details.get("quantile")
    levers = response.chosen(request)[: request.most]
    unexplained = {lever: _unexplained(fit, lever) for lever in levers}

    def panel(lever: Lever, cloud: Cloud) -> Panel:
        def draw(ax: "Axes") -> None:
            draw_cloud(ax, cloud)
            reference_line(ax)
            (draw_level_means if lever.category else draw_smoother)(ax, cloud, quantile)
            mark_axis(ax, response, lever)

        staged = unexplained[lever] is not None
        name = request.label(lever.name) + ", from the first stage" * staged
        note = f"{'' if staged else tilt_note(fit, lever)} {density_note(cloud)}"
        return Panel(draw, "Residuals against regressors", name, residual_name(fit), note)

    placings = [partial(_against_lever, lever, unexplained[lever]) for lever in levers]
    return list(map(panel, levers, clouds(fit, placings, [level_edges(lever) for lever in levers])))
