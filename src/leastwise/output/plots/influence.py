"""Standardised residuals against leverage, with the rows that pull hardest on the coefficients numbered."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.diagnostics.tests.outliers import Extremes, focus_directions
from leastwise.estimators.row_view import RowView
from leastwise.model.row_names import index_labels
from leastwise.output.plots.cloud import Points, clouds
from leastwise.output.plots.marks import density_note, draw_cloud, name_rows
from leastwise.output.plots.panel import DASHES, RED, Panel, reference_line
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.standardised import Standardiser, least_squares_note

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMED_ROWS = 5


def _against_leverage(standardise: Standardiser, values: RowView) -> Points:
    return Points(*standardise.with_leverage(values)[::-1])


def influence_panels(request: PlotRequest) -> list[Panel]:
    """Cook's distance is z²h / (k(1 - h)). Its contour is at 0.5 or, if no row is near that, at a round lower value."""
    fit = request.fit
    analysis = ResidualAnalysis.of(fit)
    extremes = analysis.measure(partial(Extremes, focus=focus_directions(analysis)))
    (cloud,) = clouds(fit, [partial(_against_leverage, Standardiser.of(analysis))])
    rows, measures = extremes.rows(analysis)
    df = analysis.estimate.df_resid
    standardised = measures.studentized * np.sqrt(df / (df - 1 + measures.studentized**2))
    named = np.stack([measures.leverage, standardised, rows])[:, np.isfinite(standardised)]
    named = named[:, : min(NAMED_ROWS, max(fit.nobs // 5, 2))]
    labels = index_labels(fit, named[2].astype(int).tolist())
    largest = max(np.nanmax(measures.cooks_d, initial=0.0), 1e-12)
    steps = np.array([1, 2, 5]) * 10.0 ** np.floor(np.log10(largest))
    distance = min(float(steps[steps <= largest * 1.001][-1]), 0.5)

    def draw(ax: "Axes") -> None:
        draw_cloud(ax, cloud)
        reference_line(ax)
        right = min(1.08 * cloud.high[0], 1.0)
        ax.set(xlim=(0, right), ylim=np.array(ax.get_ylim()) * 1.06)
        leverage = np.geomspace(right / 300, right, 60)
        size = np.sqrt(distance * (analysis.estimate.nobs - df) * (1 - leverage) / leverage)
        style: Any = {"color": RED, "linewidth": 1.1, "linestyle": DASHES[1], "gid": "contour"}
        ax.plot(leverage, size, leverage, -size, **style)
        name_rows(ax, named, labels)

    naming = "Rows are named by the index." if labels else "Rows count from 0."
    notes = [f"Dashed: Cook's distance {distance:g}. {naming}", least_squares_note(fit)]
    if fit.focus:
        notes.append("The ringed rows move the focus most.")
    elif fit.design.formula.effects:
        notes.append("The numbered rows move the slopes most; others may move only their own effects.")
    if extremes.exact:
        first, *_ = index_labels(fit, extremes.exact) or extremes.exact
        notes.append(f"Rows of leverage 1, such as {first}, are fitted exactly and not shown.")
    note = " ".join([*notes, density_note(cloud)])
    return [Panel(draw, "Leverage and influence", "Leverage", "Standardised residual", note)]
