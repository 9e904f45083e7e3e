"""The outcome against one term, with every other term taken out of both. The slope is the coefficient."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.document.formatting import number
from leastwise.errors import LeastwiseError
from leastwise.estimators.row_view import RowView
from leastwise.hints import keyword
from leastwise.output.plots.cloud import Cloud, Points, clouds
from leastwise.output.plots.coefficients import chosen_terms
from leastwise.output.plots.marks import density_note, draw_cloud
from leastwise.output.plots.panel import RED, Panel
from leastwise.output.plots.request import PlotRequest

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _both_residuals(new: Array, slope: float, values: RowView) -> Points:
    x = values.weighted(new)
    return Points(x, values.weighted_residual + slope * x)


def added_variable_panels(request: PlotRequest) -> list[Panel]:
    fit = request.fit
    if fit.estimator.tilts_residuals:
        raise LeastwiseError(
            "An added-variable plot shows a least-squares slope, which this estimator changes on purpose. "
            "Use " + keyword("kind", "component_residual") + "."
        )
    if not (terms := chosen_terms(request)[: request.most]):
        raise LeastwiseError(
            "The model has no regressor to plot against. Use " + keyword("kind", "qq") + " to see its residuals."
        )
    estimate = ResidualAnalysis.of(fit).estimate
    # A coefficient's weights on the rows, scaled by their squared length, are its term's residual on the others.
    rows = estimate.bread_factor[[fit.terms.index(term) for term in terms]]
    residuals = rows @ estimate.basis / np.square(rows).sum(axis=1, keepdims=True)
    weighted = fit.estimator.weighs_rows or "weights" in fit.specification.options
    given = ", given the others" + (" (weighted)" if weighted else "")
    likelihood = fit.estimator.likelihood
    outcome = request.outcome_label + (f" in {likelihood.scale}" if likelihood else "")

    def panel(term: str, cloud: Cloud) -> Panel:
        def draw(ax: "Axes") -> None:
            draw_cloud(ax, cloud)
            ends = np.array([cloud.low[0], cloud.high[0]])
            ax.plot(ends, fit.coef[term] * ends, color=RED, linewidth=1.8, zorder=3, gid="fit")

        staged = fit.solution.columns[fit.terms.index(term)] in fit.design.columns["endogenous"]
        name = request.label(term) + (" from the first stage" if staged else "") + given
        note = f"The slope is the coefficient, {number(fit.coef[term])}. {density_note(cloud)}"
        return Panel(draw, "Added variable", name, outcome + given, note)

    placings = [partial(_both_residuals, new, fit.coef[term]) for term, new in zip(terms, residuals, strict=True)]
    return list(map(panel, terms, clouds(fit, placings)))
