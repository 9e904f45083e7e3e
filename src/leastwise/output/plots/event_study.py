"""Effects by the time since adoption, for one fit or several."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.design.design import labelled
from leastwise.document.formatting import percent
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import render
from leastwise.model.event_study import EventStudy
from leastwise.model.focus import require_in_model
from leastwise.model.results import event_study_of
from leastwise.output.plots.panel import COLOURS, GREY, MARKERS, Panel, legend, reference_line
from leastwise.output.plots.request import PlotRequest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The characters that fit along the axis.
AXIS_WIDTH = 44


def _draw_study(ax: "Axes", study: EventStudy, series: int, shift: float, width: float) -> Any:
    periods, _, found = study.shown(study.level)
    band, x, colour = study.shown(study.level, simultaneous=True)[2], periods + shift, COLOURS[series]
    ax.vlines(x, band.low, band.high, color=colour, alpha=0.45, linewidth=0.9, zorder=2.8, gid="simultaneous")
    ax.vlines(x, found.low, found.high, color=colour, linewidth=width, zorder=3, gid="band")
    reference = periods == study.path.reference
    style: Any = {"color": colour, "markersize": 2.6 + width, "zorder": 3.5}
    ax.plot(x[reference], [0.0], MARKERS[series], markerfacecolor="white", gid="reference", **style)
    return ax.plot(x[~reference], found.estimate[~reference], MARKERS[series], gid="fit", **style)[0]


def _limit_height(ax: "Axes", studies: list[EventStudy]) -> None:
    """An interval on one or two degrees of freedom would flatten all the others, so it runs off the edge."""
    bands = [one.shown(one.level, simultaneous=True)[2] for one in studies]
    estimates = np.concatenate([band.estimate for band in bands])
    reach = np.concatenate([band.high - band.estimate for band in bands])
    if not np.isfinite(reach).any():
        return
    kept = np.fmin(np.nan_to_num(reach), 3 * np.nanmedian(reach))
    low, high = (estimates - kept).min(), (estimates + kept).max()
    if (estimates - reach < low).any() or (estimates + reach > high).any():
        ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def _note(studies: list[EventStudy]) -> str:
    levels = " and ".join(map(percent, sorted({one.level for one in studies})))
    notes = [f"Thick lines are {levels} intervals; thin ones cover all periods at once. Hollow: the reference."]
    if any(one.path.pooled_baseline for one in studies):
        notes.append("Imputed effects are measured from all earlier periods.")
    if any(np.isnan(one.pointwise.se[one.path.periods >= one.earliest]).any() for one in studies):
        notes.append("A bare point has no standard error.")
    return " ".join(notes)


def event_study_panels(request: PlotRequest) -> list[Panel]:
    fits = list(request.fits.values()) or [request.fit]
    if len(fits) > len(COLOURS):
        raise LeastwiseError(f"More than {len(COLOURS)} fits cannot be told apart in one plot. Draw some of them.")
    for fit in fits:
        require_in_model(fit.design, request.terms)
    studies = [event_study_of(fit, request.terms) for fit in fits]
    periods = np.unique(np.concatenate([one.shown(one.level)[0] for one in studies]))
    calendars = [one.path.dates for one in studies]
    dates = calendars[0] if all(own == calendars[0] for own in calendars) else None

    def draw(ax: "Axes") -> None:
        step, width = min(0.2, 0.7 / len(fits)), 2.2 if len(periods) * len(fits) <= 30 else 1.4
        handles = [_draw_study(ax, one, at, (at - (len(fits) - 1) / 2) * step, width) for at, one in enumerate(studies)]
        reference_line(ax)
        ax.axvline(-0.5, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=2.5)
        _limit_height(ax, studies)
        labels = [dates[period] if dates else str(period).replace("-", "−") for period in periods.tolist()]
        every = next(
            n for n in (1, 2, 5, 10, 20, 50, 100, 10**6) if np.ptp(periods) / n * max(map(len, labels)) < AXIS_WIDTH
        )
        named = np.flatnonzero((periods + bool(dates)) % every == 0)
        ax.set_xticks(periods[named], [labels[at] for at in named])
        ax.xaxis.grid(False)
        if len(fits) > 1:
            legend(ax, list(zip(handles, request.fits, strict=True)), loc="upper left", bbox_to_anchor=(1, 1))

    outcomes = dict.fromkeys(request.label(fit.design.names[-1]) for fit in fits)
    written = studies[0].written
    x = request.label(render(labelled(written.part.variable))) if dates and written else "Periods since adoption"
    y, beside = f"Effect on {' or '.join(outcomes)}", 1.2 * (len(fits) > 1)
    return [Panel(draw, "Event study", x, y, _note(studies), 5.2 + beside, 3.7, margin=0.8 + beside)]
