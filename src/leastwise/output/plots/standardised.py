"""The size and shape of the standardised residuals: scale-location and the normal Q-Q plot."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.diagnostics.tests.analysis import NOT_LEAST_SQUARES, Lens, Subject, View
from leastwise.engine.rows import Rows
from leastwise.model.fit import Fit
from leastwise.output.plots.cloud import MAX_POINTS, Points, clouds
from leastwise.output.plots.marks import density_note, dots, draw_cloud, draw_smoother
from leastwise.output.plots.panel import GREY, RED, Panel
from leastwise.output.plots.request import Request
from leastwise.output.plots.residuals import fitted_name
from leastwise.output.plots.row_values import Reading, RowValues, fold_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Residuals are counted in bins of asinh(z), which are 0.008 wide near zero and 0.8% wide in the tails.
BINS, REACH = 3500, 14.0


@dataclass(frozen=True, eq=False)
class Standardiser:
    """The residuals that the checks examine, as e / (σ√(1 - h)). `share` is residual degrees of freedom per row."""

    lens: Lens
    share: float

    @classmethod
    def of(cls, subject: Subject) -> "Standardiser":
        return cls(subject.lens, subject.estimate.df_resid / subject.estimate.nobs)

    def with_leverage(self, values: RowValues) -> tuple[Array, Array]:
        """A row that is fitted exactly has no standardised residual."""
        view = View(self.lens, values.rows)
        return np.where(view.inflation > 0, view.residual * np.sqrt(view.inflation * self.share), np.nan), view.leverage

    def __call__(self, values: RowValues) -> Array:
        return self.with_leverage(values)[0]


def least_squares_note(fit: Fit) -> str:
    return "From least squares on the same model." * (fit.method in NOT_LEAST_SQUARES)


def _root_sizes(standardise: Standardiser, values: RowValues) -> Points:
    return Points(values.fitted, np.sqrt(np.abs(standardise(values))))


def scale_location_panels(request: Request) -> list[Panel]:
    (cloud,) = clouds(request.fit, [partial(_root_sizes, Standardiser.of(Subject.of(request.fit)))])

    def draw(ax: "Axes") -> None:
        draw_cloud(ax, cloud)
        draw_smoother(ax, cloud)
        ax.set_ylim(bottom=0)

    note = f"The line is level if the spread is constant. {least_squares_note(request.fit)} {density_note(cloud)}"
    return [Panel(draw, "Scale and location", fitted_name(request), "√|standardised residual|", note)]


def _tally(reading: Reading, standardise: Standardiser, binned: bool, rows: Rows) -> Array | list[Array]:
    """Counts and sums by bin or, for a small sample, the residuals themselves."""
    z = standardise(RowValues(reading, rows))
    kept = np.isfinite(z)
    z, copies = z[kept], None if rows.copies is None else rows.copies[kept]
    if not binned:
        return [z if copies is None else np.repeat(z, copies.astype(np.intp))]
    bins = ((np.arcsinh(z) + REACH) * (BINS / 2 / REACH)).astype(np.intp).clip(0, BINS - 1)
    return np.stack([np.bincount(bins, copies, BINS), np.bincount(bins, z if copies is None else z * copies, BINS)])


def _ordered(fit: Fit) -> tuple[Array, Array, float]:
    """Standardised residuals in order, their ranks and their count. A bin is its mean, at its middle rank."""
    binned = fit.nobs > MAX_POINTS
    tally = fold_rows(fit, partial(_tally, Reading.of(fit), Standardiser.of(Subject.of(fit)), binned))
    if not binned:
        z = np.sort(np.concatenate(tally))
        return z, np.arange(1.0, len(z) + 1), len(z)
    counts, sums = tally[:, tally[0] > 0]
    return sums / counts, np.cumsum(counts) - (counts - 1) / 2, counts.sum()


def qq_panels(request: Request) -> list[Panel]:
    """The envelope is pointwise: the normal probability of the i-th of n ordered draws is Beta(i, n + 1 - i)."""
    from scipy.special import betaincinv, ndtri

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
