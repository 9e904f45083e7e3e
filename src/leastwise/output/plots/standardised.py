"""The size and shape of the standardised residuals: scale-location and the normal Q-Q plot."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, uses_stand_in
from leastwise.engine.rows import Rows
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.model.fit import Fit
from leastwise.output.plots.cloud import MAX_POINTS, Points, clouds
from leastwise.output.plots.marks import density_note, dots, draw_cloud, draw_smoother
from leastwise.output.plots.panel import GREY, RED, Panel
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.residuals import fitted_name
from leastwise.output.plots.row_values import fold_rows, require_error_term, row_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Residuals are counted in bins of asinh(z), which are 0.008 wide near zero and 0.8% wide in the tails.
BINS, REACH = 3500, 14.0


@dataclass(frozen=True, eq=False)
class Standardiser:
    """The residuals that the checks examine, as e / (σ√(1 - h)). `share` is residual degrees of freedom per row."""

    model: RowModel
    share: float

    @classmethod
    def of(cls, analysis: ResidualAnalysis) -> "Standardiser":
        return cls(analysis.row_model, analysis.estimate.df_resid / analysis.estimate.nobs)

    def with_leverage(self, values: RowView) -> tuple[Array, Array]:
        """A row that is fitted exactly has no standardised residual."""
        view = RowView(self.model, values.rows)
        return np.where(
            view.inflation > 0, view.scaled_residual * np.sqrt(view.inflation * self.share), np.nan
        ), view.leverage

    def __call__(self, values: RowView) -> Array:
        return self.with_leverage(values)[0]


def least_squares_note(fit: Fit) -> str:
    return "From least squares on the same model." if uses_stand_in(fit) else ""


def _root_sizes(standardise: Standardiser, values: RowView) -> Points:
    return Points(values.exogenous_mean, np.sqrt(np.abs(standardise(values))))


def scale_location_panels(request: PlotRequest) -> list[Panel]:
    require_error_term(request.fit, "scale-location")
    (cloud,) = clouds(request.fit, [partial(_root_sizes, Standardiser.of(ResidualAnalysis.of(request.fit)))])

    def draw(ax: "Axes") -> None:
        draw_cloud(ax, cloud)
        draw_smoother(ax, cloud)
        ax.set_ylim(bottom=0)

    note = f"The line is level if the spread is constant. {least_squares_note(request.fit)} {density_note(cloud)}"
    return [Panel(draw, "Scale and location", fitted_name(request), "√|standardised residual|", note)]


def _standardised(model: RowModel, standardise: Standardiser, rows: Rows) -> tuple[Array, Array | None]:
    """The residuals that exist, and their frequency weights."""
    z = standardise(RowView(model, rows))
    kept = np.isfinite(z)
    return z[kept], None if rows.frequencies is None else rows.frequencies[kept]


def _listed(model: RowModel, standardise: Standardiser, rows: Rows) -> list[Array]:
    z, frequencies = _standardised(model, standardise, rows)
    return [z if frequencies is None else np.repeat(z, frequencies.astype(np.intp))]


def _binned(model: RowModel, standardise: Standardiser, rows: Rows) -> Array:
    """Counts and sums by bin."""
    z, frequencies = _standardised(model, standardise, rows)
    bins = ((np.arcsinh(z) + REACH) * (BINS / 2 / REACH)).astype(np.intp).clip(0, BINS - 1)
    return np.stack(
        [np.bincount(bins, frequencies, BINS), np.bincount(bins, z if frequencies is None else z * frequencies, BINS)]
    )


def _ordered(fit: Fit) -> tuple[Array, Array, float]:
    """Standardised residuals in order, their ranks and their count. A bin is its mean, at its middle rank."""
    model, standardise = row_model(fit), Standardiser.of(ResidualAnalysis.of(fit))
    if fit.nobs <= MAX_POINTS:
        z = np.sort(np.concatenate(fold_rows(fit, partial(_listed, model, standardise))))
        return z, np.arange(1.0, len(z) + 1), len(z)
    tally = fold_rows(fit, partial(_binned, model, standardise))
    counts, sums = tally[:, tally[0] > 0]
    return sums / counts, np.cumsum(counts) - (counts - 1) / 2, counts.sum()


def qq_panels(request: PlotRequest) -> list[Panel]:
    """The envelope is pointwise: the normal probability of the i-th of n ordered draws is Beta(i, n + 1 - i)."""
    from scipy.special import betaincinv, ndtri

    require_error_term(request.fit, "Q-Q")
    z, ranks, count = _ordered(request.fit)
    offset = 3 / 8 if count <= 10 else 1 / 2

    def expected(rank: Array) -> Array:
        return np.asarray(ndtri((rank - offset) / (count + 1 - 2 * offset)))

    lower = np.geomspace(1, (count + 1) / 2, 30)
    steps = np.concatenate([lower, count + 1 - lower[-2::-1]])
    low, high = (ndtri(betaincinv(steps, count + 1 - steps, tail)) for tail in (0.025, 0.975))

    def draw(ax: "Axes") -> None:
        ax.fill_between(expected(steps), low, high, color=GREY, alpha=0.18, linewidth=0, gid="band")
        ends = expected(steps[[0, -1]])
        ax.plot(ends, ends, color=RED, linewidth=1.2, zorder=3, gid="fit")
        dots(ax, expected(ranks), z, alpha=0.75)

    note = f"Band: pointwise 95% range for normal errors. {least_squares_note(request.fit)}"
    return [Panel(draw, "Normal Q-Q", "Normal quantile", "Standardised residual", note)]
