"""What repeats itself: residuals over time, and regressors in one another."""

from typing import TYPE_CHECKING

import numpy as np

from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.diagnostics.tests.collinearity import inflation_between_variables
from leastwise.diagnostics.tests.serial import SerialTests
from leastwise.document.formatting import number
from leastwise.errors import LeastwiseError
from leastwise.output.plots.panel import BLUE, GREY, INK, SMALL, Panel, name_rows_of_chart, reference_line
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.standardised import least_squares_note
from leastwise.vcov.distributions import normal_quantile

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LAGS, MAX_TERMS = 20, 12


def autocorrelation_panels(request: PlotRequest) -> list[Panel]:
    fit = request.fit
    timeline = fit.sample.timeline
    periods = min(timeline.clock.periods, fit.nobs) if timeline else fit.nobs
    count = max(1, min(MAX_LAGS, periods // 4 if periods > 20 else periods // 2))
    correlations, pairs = SerialTests(ResidualAnalysis.of(fit), count, robust=False).correlogram
    lags, seen = np.arange(1, count + 1), pairs > 0
    reach = np.minimum(normal_quantile(0.975) / np.sqrt(np.where(seen, pairs, np.nan)), 1.0)

    def draw(ax: "Axes") -> None:
        ax.bar(lags, 2 * reach, 1, -reach, color=GREY, alpha=0.18, linewidth=0, antialiased=False, gid="band")
        reference_line(ax)
        ax.vlines(lags[seen], 0, correlations[seen], color=BLUE, linewidth=1.6, zorder=3)
        ax.plot(lags[seen], correlations[seen], "o", color=BLUE, markersize=4.5, zorder=3, gid="fit")
        ax.use_sticky_edges = False
        ax.set_ymargin(0.15)
        ax.set_xlim(0.5, count + 0.5)
        ax.set_xticks(lags if count <= 10 else [1, *lags[4::5]])

    step = (
        f"in steps of {timeline.clock.step_text}"
        if timeline
        else "in the order of the rows, as the fit has no time column"
    )
    note = f"Corrected for bias. Band: pointwise 95% range for independent errors. {least_squares_note(fit)}"
    residuals = "whitened residuals" if fit.estimator.mixes_rows else "residuals"
    return [Panel(draw, "Autocorrelation", f"Lag, {step}", f"Correlation of {residuals}", note)]


def collinearity_panels(request: PlotRequest) -> list[Panel]:
    inflation = inflation_between_variables(ResidualAnalysis.of(request.fit))
    if len(inflation) < 2:
        raise LeastwiseError("Collinearity is between variables, and the model has fewer than two.")
    terms = sorted(inflation, key=lambda term: -inflation[term])[:MAX_TERMS]
    values = [inflation[term] for term in terms]

    def draw(ax: "Axes") -> None:
        ax.hlines(range(len(terms)), 1, values, color=BLUE, linewidth=1.6)
        ax.plot(values, range(len(terms)), "o", color=BLUE, markersize=4.5, clip_on=False, zorder=3, gid="fit")
        for row, value in enumerate(values):
            ax.annotate(
                number(value, 3), (value, row), (6, 0), textcoords="offset points", va="center", size=SMALL, c=INK
            )
        name_rows_of_chart(ax, [request.label(term.name) for term in terms])
        ax.set_xscale("log")
        ax.set_xlim(1, max(values[0], 10) ** 1.25)
        ax.locator_params(axis="x", numticks=5)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
        reference_line(ax, 10, upright=True)

    note = "1 is no overlap; 10 is usually called high."
    note += f" The {len(terms)} highest of {len(inflation):,}." if len(terms) < len(inflation) else ""
    height = 1.3 + 0.26 * len(terms)
    return [Panel(draw, "Collinearity", "Variance inflation factor", "", note, height=height, margin=1.3)]
