"""Mean outcomes against mean fitted values, in bins of equal size (Gelman and Hill 2007).

Single residuals of a binary outcome or a small count fall on a few curves, whatever the model's faults.
"""

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.document.formatting import percent
from leastwise.engine.rows import Rows
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.model.fit import Fit
from leastwise.output.plots.cloud import MAX_POINTS, Highest
from leastwise.output.plots.panel import BLUE, DASHES, GREY, PALE, RED, Panel, reference_line
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.residuals import fitted_name
from leastwise.output.plots.row_values import fold_rows, require_residuals, row_model
from leastwise.vcov.distributions import t_critical

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CALIBRATION_BINS, RESIDUAL_BINS = 10, 40


class Bins(NamedTuple):
    """By bin, the mean `fitted` value and `residual`, and the `margin` within which chance keeps the second."""

    fitted: Array
    residual: Array
    margin: Array

    @classmethod
    def of(cls, fit: Fit, most: int) -> "Bins":
        require_residuals(fit)
        model = row_model(fit)
        # Rounded, so that rows with one fitted value share a bin.
        values = np.sort(fold_rows(fit, partial(_sampled, model)).table[0].astype(np.float32))
        count = max(min(most, int(math.sqrt(fit.nobs) / 1.5)), 2)
        edges = np.unique(values[np.arange(1, count) * len(values) // count])
        sums = fold_rows(fit, partial(_sums, model, edges))
        weights, fitted, residuals, squares, binomial = sums[:, sums[0] > 0]
        # A bin that happens to have no events would seem to have no noise.
        binary = fit.estimator.likelihood is not None and fit.estimator.likelihood.binary
        variances = binomial * squares.sum() / binomial.sum() if binary else squares
        margins = t_critical(fit.level, np.array(math.inf)) * np.sqrt(variances)
        return cls(fitted / weights, residuals / weights, margins / weights)

    def scale(self, fit: Fit) -> str:
        """Poisson means can span so many powers of ten that most bins would crowd at zero."""
        likelihood = fit.estimator.likelihood
        return "log" if likelihood and not likelihood.binary and self.fitted[-1] > 30 * self.fitted[0] else "linear"


def _sampled(model: RowModel, rows: Rows) -> Highest:
    return Highest(MAX_POINTS, rows.block.draws(), RowView(model, rows).exogenous_mean)


def _sums(model: RowModel, edges: Array, rows: Rows) -> Array:
    values = RowView(model, rows)
    mean, residual, weights = values.exogenous_mean, values.residual, model.recipe.selection.weigh(rows.block)[0]
    weights = np.ones(len(mean)) if weights is None else weights
    squared = np.square(weights) / values.counted(np.ones(len(mean)))
    bins = np.searchsorted(edges, mean.astype(np.float32), side="right")
    columns = (weights, weights * mean, weights * residual, squared * residual**2, squared * mean * (1 - mean))
    return np.array([np.bincount(bins, column, len(edges) + 1) for column in columns])


def _independent(fit: Fit) -> str:
    return " Clusters are not allowed for." if fit.variance.groups else ""


def calibration_panels(request: PlotRequest) -> list[Panel]:
    bins = Bins.of(fit := request.fit, CALIBRATION_BINS)
    observed = bins.fitted + bins.residual

    def draw(ax: "Axes") -> None:
        ax.vlines(bins.fitted, observed - bins.margin, observed + bins.margin, color=BLUE, linewidth=1.4, gid="band")
        ax.plot(bins.fitted, observed, "o", color=BLUE, markersize=5, zorder=3, gid="bins")
        ax.set(xscale=bins.scale(fit), yscale=bins.scale(fit) if observed.min() > 1e-9 * bins.fitted[0] else "linear")
        ax.plot(bins.fitted, bins.fitted, color=GREY, linewidth=1.1, linestyle=DASHES[1], gid="fit")

    note = f"Bins of equal size should lie on the dashed line. With {percent(fit.level)} intervals.{_independent(fit)}"
    return [Panel(draw, "Calibration", fitted_name(request), f"Mean {request.outcome_label}", note)]


def binned_residual_panels(request: PlotRequest) -> list[Panel]:
    bins = Bins.of(fit := request.fit, RESIDUAL_BINS)
    outside = np.abs(bins.residual) > bins.margin

    def draw(ax: "Axes") -> None:
        ax.fill_between(bins.fitted, -bins.margin, bins.margin, color=PALE, alpha=0.5, linewidth=0, gid="band")
        reference_line(ax)
        ax.set_xscale(bins.scale(fit))
        for own, marker, colour in ((~outside, "o", BLUE), (outside, "D", RED)):
            ax.plot(bins.fitted[own], bins.residual[own], marker, color=colour, markersize=4.5, zorder=3, gid="bins")

    note = f"About {percent(fit.level)} of the bins should lie in the band, with no pattern.{_independent(fit)}"
    return [Panel(draw, "Binned residuals", fitted_name(request), "Mean residual", note)]
