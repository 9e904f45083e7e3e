"""A series over time: what happened, what the model fitted, and what it forecasts."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.columns import as_dates
from leastwise.design.evaluate import evaluate
from leastwise.document.formatting import percent
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.model.forecasting import Forecast, end_of_series, forecast
from leastwise.model.undoing import column_of, undone
from leastwise.output.plots.panel import BLUE, GREY, RED, WIDTH, Panel, legend
from leastwise.output.plots.request import PlotRequest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN_ROWS = 200


def _series(model: RowModel, time: str, rows: Rows) -> list[Array]:
    """Times, outcomes and fitted values, in the units of the forecast."""
    outcome, block = model.recipe.design.formula.outcome.expression, rows.block
    values = [evaluate(outcome, block, model.recipe.design.learned), RowView(model, rows).mean]
    return [np.array([block.floats(time), *(undone(outcome, one, block) for one in values)])]


def _ahead(request: PlotRequest) -> tuple[Forecast, list[str]]:
    """Unless a forecast was asked for, the past is drawn without one that needs more data."""
    fit, outcome = request.fit, request.fit.design.formula.outcome
    end, steps = end_of_series(fit), min(max(fit.nobs // 10, 2), 28) if request.steps is None else request.steps
    try:
        return forecast(fit, fit.sample, steps, request.new, None), []
    except LeastwiseError as error:
        if request.steps is not None or request.new is not None:
            raise
        return Forecast(end, column_of(outcome.expression) or outcome.name, np.empty(0), np.empty((3, 0))), [str(error)]


def forecast_panels(request: PlotRequest) -> list[Panel]:
    fit, (ahead, notes) = request.fit, _ahead(request)
    end, steps, sample = ahead.end, len(ahead.times), fit.sample.changed(whitening=None)
    model, shown = RowModel.of(fit.estimator, sample, fit.solution), max(SHOWN_ROWS, 4 * steps)
    past = np.hstack(sample.in_time_order().fold(partial(_series, model, end.clock.column)))[:, -shown:]
    times, packing = np.concatenate([past[0], ahead.times]), end.clock.packing
    times = as_dates(packing.days(times) if packing else times) if end.dated or packing else times
    before, after = np.split(times, [past.shape[1]])

    def draw(ax: "Axes") -> None:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        (actual,) = ax.plot(before, past[1], color=GREY, linewidth=0.9, marker=".", markersize=3)
        (fitted,) = ax.plot(before, past[2], color=BLUE, linewidth=1.0)
        band = ax.fill_between(after, *ahead.values[1:], color=RED, alpha=0.18, linewidth=1, gid="band")
        (line,) = ax.plot(after, ahead.values[0], color=RED, linestyle=(0, (4, 1)), marker=".", markersize=2, gid="fit")
        if times.dtype.kind == "M":
            ax.xaxis.set_major_locator(ticks := AutoDateLocator())  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
        entries = [(actual, "Actual"), (fitted, "Fitted"), (line, "Forecast"), (band, f"{percent(fit.level)} interval")]
        ax.set_ymargin(0.14)
        legend(ax, entries if steps else entries[:2], loc="upper left", ncols=4)

    notes += [f"The last {shown:,} rows."] * (fit.nobs > shown)
    notes += ["Fitted values are one step ahead."] * fit.design.formula.has_lags
    name = request.label(ahead.name)
    return [
        Panel(
            draw,
            f"Forecast of {name}" if steps else f"{name} over time",
            request.label(end.clock.column),
            name,
            " ".join(notes),
            1.5 * WIDTH,
        )
    ]
