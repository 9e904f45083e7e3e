"""Residuals against what should not predict them: the fitted value and each regressor."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.estimators.row_view import RowView
from leastwise.margins.jacobian import FocalVariable
from leastwise.model.fit import Fit
from leastwise.output.plots.cloud import Cloud, Points, clouds
from leastwise.output.plots.curves import mark_axis, tilt_note
from leastwise.output.plots.marks import density_note, draw_cloud, draw_level_means, draw_smoother
from leastwise.output.plots.panel import Panel, reference_line
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.response import Response, focal_positions, level_edges
from leastwise.output.plots.row_values import require_residuals, residual_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def fitted_name(request: PlotRequest) -> str:
    return f"Fitted {request.outcome_label}" + (", from the first stage" if request.fit.estimator.instrumented else "")


def _against_fitted(values: RowView) -> Points:
    return Points(values.exogenous_mean, values.weighted_residual)


def residual_panels(request: PlotRequest) -> list[Panel]:
    if request.terms:
        return regressor_panels(request)
    fit = request.fit
    require_residuals(fit)
    (cloud,) = clouds(fit, [_against_fitted])

    def draw(ax: "Axes") -> None:
        draw_cloud(ax, cloud)
        reference_line(ax)
        draw_smoother(ax, cloud, fit.estimator.quantile)

    advice = tilt_note(fit) if fit.estimator.tilts_residuals else "The line should stay near zero."
    note = f"{advice} {density_note(cloud)}"
    return [Panel(draw, "Residuals against fitted values", fitted_name(request), residual_name(fit), note)]


def _against_focal(focal: FocalVariable, unexplained: Array | None, values: RowView) -> Points:
    x = focal_positions(focal, values)
    return Points(x if unexplained is None else x - values.unweighted(unexplained), values.weighted_residual)


def _unexplained(fit: Fit, focal: FocalVariable) -> Array | None:
    """For an endogenous variable that is itself a term, the part of it that the instruments do not predict."""
    own = [
        t.start for t in focal.terms if t.role == "endogenous" and [v.expression for v in t.term] == [focal.expression]
    ]
    return fit.solution.first_stage_residual(own, np.ones(1)) if own and not focal.category else None


def regressor_panels(request: PlotRequest) -> list[Panel]:
    fit = request.fit
    require_residuals(fit)
    response, quantile = Response.of(fit, logs=True), fit.estimator.quantile
    focals = response.chosen(request)[: request.most]
    unexplained = {focal: _unexplained(fit, focal) for focal in focals}

    def panel(focal: FocalVariable, cloud: Cloud) -> Panel:
        def draw(ax: "Axes") -> None:
            draw_cloud(ax, cloud)
            reference_line(ax)
            (draw_level_means if focal.category else draw_smoother)(ax, cloud, quantile)
            mark_axis(ax, response, focal)

        staged = unexplained[focal] is not None
        name = request.label(focal.name) + (", from the first stage" if staged else "")
        note = f"{'' if staged else tilt_note(fit, focal)} {density_note(cloud)}"
        return Panel(draw, "Residuals against regressors", name, residual_name(fit), note)

    placings = [partial(_against_focal, focal, unexplained[focal]) for focal in focals]
    return list(map(panel, focals, clouds(fit, placings, [level_edges(focal) for focal in focals])))
