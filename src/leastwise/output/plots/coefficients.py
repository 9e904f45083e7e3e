"""Plots of the estimates themselves: intervals for one or several fits, and the ridge path."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.document.formatting import number, percent
from leastwise.errors import LeastwiseError
from leastwise.estimators.penalised import PenaltyPath
from leastwise.hints import Message, function
from leastwise.model.fit import Fit
from leastwise.model.results import focus_terms
from leastwise.output.plots.panel import (
    COLOURS,
    DASHES,
    MARKERS,
    NAME_WIDTH,
    PALE,
    Panel,
    legend,
    name_rows_of_chart,
    reference_line,
)
from leastwise.output.plots.request import PlotRequest, named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TERMS = 30
NAMED_PATHS = 8


def chosen_terms(request: PlotRequest) -> list[str]:
    """Those asked for, where a category stands for all its levels; else every slope, the focus first."""
    known: dict[str, list[str]] = {}
    for fit in request.fits.values():
        for term in fit.design.terms:
            if own := [name for name in term.names if name in fit.coef]:
                known.setdefault(term.name, []).extend(own)
    terms = list(dict.fromkeys(term for fit in request.fits.values() for term in fit.terms))
    known |= {term: [term] for term in terms}
    if request.terms:
        return list(dict.fromkeys(term for name in request.terms for term in named(name, known, "term")))
    slopes = (term for fit in request.fits.values() for term in fit.terms[int(fit.design.formula.intercept) :])
    return list(
        dict.fromkeys([*(term for fit in request.fits.values() for term in focus_terms(fit, fit.focus)), *slopes])
    )


def _interval_note(fits: list[Fit]) -> str:
    levels = sorted({fit.level for fit in fits if fit.estimator.has_standard_errors})
    notes = [f"Lines are {' and '.join(map(percent, levels))} confidence intervals."] if levels else []
    if any(fit.estimator.shrinks for fit in fits):
        notes.append("Shrunken estimates have no intervals.")
    if any(np.isinf([*fit.ci_low.values(), *fit.ci_high.values()]).any() for fit in fits):
        notes.append("An arrow marks one that has no end.")
    if any(
        fit.statistics.instruments and fit.statistics.instruments.weak and not fit.variance.kind.inverted
        for fit in fits
    ):
        notes.append("Those from weak instruments are unreliable.")
    return " ".join(notes)


def coefficient_panels(request: PlotRequest) -> list[Panel]:
    fits = list(request.fits.values()) or [request.fit]
    if len(fits) > len(COLOURS):
        raise LeastwiseError(
            f"More than {len(COLOURS)} fits cannot be told apart in one plot. Use "
            + function("table", "compare")
            + " for them."
        )
    every = chosen_terms(request) or [term for term in ("Intercept",) if any(term in fit.coef for fit in fits)]
    if not every:
        raise LeastwiseError("The model has only absorbed effects, so there are no coefficients to plot.")
    terms = every[: 10 * MAX_TERMS if request.terms else MAX_TERMS]
    standardised = request.standardised and len(terms) > 1
    # A term has the same scale in every fit, so that a shift is one in its estimate.
    scales = {
        term: sd
        for fit in fits[::-1]
        if standardised
        for term, sd in zip(fit.terms, fit.solution.standard_deviations[fit.solution.columns], strict=True)
    }

    def draw(ax: "Axes") -> None:
        handles, endless = [], []
        for at, fit in enumerate(fits):
            rows = np.arange(len(terms)) + (at - (len(fits) - 1) / 2) * min(0.24, 0.72 / len(fits))
            middle, low, high = (
                [own.get(term, np.nan) * (scales.get(term) or 1.0) for term in terms]
                for own in (fit.coef, fit.ci_low, fit.ci_high)
            )
            left, right = (np.where(np.isinf(ends), middle, ends) for ends in (low, high))
            ax.hlines(rows, left, right, color=COLOURS[at], linewidth=1.6, zorder=3, gid="band")
            endless += [
                (rows[place], middle[place], side, COLOURS[at])
                for side, ends in enumerate((low, high))
                for place in np.flatnonzero(np.isinf(ends))
            ]
            handles += ax.plot(middle, rows, MARKERS[at], color=COLOURS[at], markersize=4.5, zorder=3, gid="fit")
        reference_line(ax, upright=True)
        edges = ax.get_xlim()
        for row, start, side, colour in endless:
            arrow = {"arrowstyle": "->", "color": colour, "linewidth": 1.6, "shrinkA": 0, "shrinkB": 0}
            ax.annotate("", (edges[side], row), (start, row), arrowprops=arrow, annotation_clip=False, gid="endless")
        name_rows_of_chart(ax, [request.label(term) for term in terms])
        ax.locator_params(axis="x", nbins=4)
        ax.hlines(
            np.arange(len(terms) - 1) + 0.5, 0, 1, color="#edf0f2", linewidth=0.7, transform=ax.get_yaxis_transform()
        )
        if len(fits) > 1:
            legend(ax, list(zip(handles, request.fits, strict=True)), loc="upper left", bbox_to_anchor=(1, 1))

    note = _interval_note(fits) + (
        f" The first {len(terms)} of {len(every):,} terms." if len(terms) < len(every) else ""
    )
    note += " Each is multiplied by its term's standard deviation in the fit." if standardised else ""
    outcomes = dict.fromkeys(
        request.label(fit.design.names[-1]) + (f" in {own.scale}" if (own := fit.estimator.likelihood) else "")
        for fit in fits
    )
    wraps = any(len(request.label(term)) > NAME_WIDTH for term in terms)
    height = 1.4 + max(len(terms), 2) * ((0.2 if wraps or len(terms) < 15 else 0.1) + 0.1 * len(fits))
    label = f"Estimate{' per standard deviation' if standardised else ''}, for {' or '.join(outcomes)}"
    return [Panel(draw, "Coefficients", label, "", note, 4.8 + 0.7 * (len(fits) > 1), height, margin=1.8)]


def ridge_path_panels(request: PlotRequest) -> list[Panel]:
    """Each coefficient times its term's standard deviation, which is the scale on which the penalty acts."""
    fit = request.fit
    if not isinstance(path := fit.solution.extras, PenaltyPath):
        raise LeastwiseError(
            "Only a ridge or lasso fit has a path of penalties. Fit the model with "
            + Message("lw.ridge", "--estimator ridge")
            + "."
        )
    penalties, penalty = path.penalties, path.penalty
    terms = chosen_terms(request)
    places = {term: at for at, term in enumerate(fit.terms)}
    paths = (path.coefficients * fit.solution.standard_deviations[fit.solution.columns])[
        :, [places[term] for term in terms]
    ]
    # Far to either side nothing moves any more.
    size = np.abs(paths).max(initial=0.0)
    moving = (np.abs(paths - paths[0]).max(1, initial=0) > 2e-3 * size) & (
        np.abs(paths).max(1, initial=0) > 2e-3 * size
    )
    ends = np.flatnonzero((moving | (penalties == penalty) | (moving.sum() < 3)) & (penalties > 0))
    shown = slice(max(ends[0] - 4, int(penalties[0] == 0)), ends[-1] + 2)
    leading = np.argsort(-np.abs(paths).max(axis=0), kind="stable")

    def draw(ax: "Axes") -> None:
        entries = []
        if len(rest := leading[NAMED_PATHS:200]):
            ax.plot(penalties[shown], paths[shown][:, rest], color=PALE, linewidth=0.6, rasterized=len(rest) > 50)
        for at, column in enumerate(leading[:NAMED_PATHS]):
            style: Any = {"color": COLOURS[at], "linestyle": DASHES[at % len(DASHES)], "linewidth": 1.6, "gid": "fit"}
            entries.append((ax.plot(penalties[shown], paths[shown, column], **style)[0], request.label(terms[column])))
        ax.set_xscale("log")
        ax.locator_params(axis="x", numticks=6)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
        reference_line(ax)
        if penalty > 0:
            reference_line(ax, penalty, upright=True)
        legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))

    note = f"The upright line is the penalty used, {number(penalty, 3)}." if penalty else "The penalty used is 0."
    note += f" The 200 largest of {len(terms):,} terms." if len(terms) > 200 else ""
    return [
        Panel(
            draw,
            f"{fit.estimator.abbreviation} path",
            "Penalty",
            "Coefficient per standard deviation",
            note,
            5.8,
            margin=2,
        )
    ]
