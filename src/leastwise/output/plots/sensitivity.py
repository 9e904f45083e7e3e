"""Contours of an estimate as an unmeasured confounder grows stronger (Cinelli and Hazlett 2020)."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.document.formatting import number
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import columns_of
from leastwise.hints import keyword
from leastwise.margins.sensitivity import Sensitivity, sensitivity
from leastwise.model.fit import Fit
from leastwise.model.results import focus_terms
from leastwise.output.plots.panel import BLUE, DASHES, GREY, INK, MARKERS, RED, SMALL, Panel, legend
from leastwise.output.plots.request import PlotRequest

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _terms_of(fit: Fit, variable: str) -> list[str]:
    """The coefficients whose terms read a column, or have its name."""
    own = (
        t for t in fit.design.terms if t.name == variable or any(variable in columns_of(v.expression) for v in t.term)
    )
    return [name for term in own for name in term.names if name in fit.coef]


def treatment(request: PlotRequest) -> str:
    fit, names = request.fit, request.terms or ([request.exposure] if request.exposure else [])
    if len(names) > 1:
        raise LeastwiseError("A sensitivity plot is for one term. Name one in " + keyword("term") + ".")
    if names:
        own = _terms_of(fit, names[0])
        return own[0] if len(own) == 1 else names[0]
    if not (slopes := focus_terms(fit, fit.focus) or fit.terms[int(fit.design.formula.intercept) :]):
        raise LeastwiseError("The model has no regressor whose estimate a confounder could change.")
    return slopes[0]


def _draw_contours(ax: "Axes", found: Sensitivity, reach: float) -> None:
    """Bias grows as the root of the partial R² with the outcome, which gives each contour exactly."""
    from matplotlib.ticker import MaxNLocator

    x = np.sin(np.linspace(0.004, np.pi / 2, 120)) ** 2 * min(reach, 1 - 1e-9)
    worst = found.estimate - found.adjusted_estimate(x, 1.0)
    corner = min(0.85 * reach, 0.9)
    ends = sorted([found.estimate, found.adjusted_estimate(corner, corner)])
    levels = np.array(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]).tick_values(*ends))
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
    for level in levels[(ends[0] < levels) & (levels < ends[1]) & (np.abs(levels) > 1e-9 * np.ptp(levels))]:
        y = np.square((found.estimate - level) / worst)
        ax.plot(100 * x, 100 * y, color=GREY, linewidth=0.7)
        if (middle := 100 * np.interp(0, x - y, x)) > 4 * reach:
            text = f"{level:g}".replace("-", "−")
            ax.text(middle, middle, text, size=SMALL - 1, c=GREY, ha="center", va="center", bbox=box)
    zero = np.square(found.estimate / worst)
    ax.plot(100 * x, 100 * zero, color=RED, linewidth=1.8, linestyle=DASHES[1], gid="contour")
    ax.set(xlim=(0, 100 * reach), ylim=(0, 100 * reach))
    ax.grid(False)


def sensitivity_panels(request: PlotRequest) -> list[Panel]:
    found = sensitivity(request.fit, treatment(request), request.benchmark)
    strongest = max((max(bound.r2_treatment, bound.r2_outcome) for bound in found.bounds), default=0.0)
    reach = min(max(1.7 * found.robustness_value, 1.2 * strongest, 1e-6), 1.0)

    def draw(ax: "Axes") -> None:
        _draw_contours(ax, found, reach)
        entries: list[tuple[Any, str]] = []
        for at, name in enumerate(dict.fromkeys(bound.benchmark for bound in found.bounds)):
            own = [bound for bound in found.bounds if bound.benchmark == name]
            points = 100 * np.array([(bound.r2_treatment, bound.r2_outcome) for bound in own])
            style: Any = {"color": BLUE, "markersize": 5, "linewidth": 0.7, "clip_on": False, "zorder": 4}
            (line,) = ax.plot(*points.T, marker=MARKERS[at % len(MARKERS)], **style)
            ax.annotate(f"{own[-1].multiple}×", points[-1], (6, 2), textcoords="offset points", size=SMALL, c=INK)
            entries.append((line, request.label(name)))
        if entries:
            legend(ax, entries, "Multiples of", loc="upper right")

    note = (
        f"The estimate, {number(found.estimate, 3)}, after allowing for an unmeasured confounder of each strength. "
        "It is zero on the dashed line."
    )
    across, up = (f"Partial R² with {name}, %" for name in (request.label(found.term), request.outcome_label))
    return [Panel(draw, "Sensitivity to confounding", across, up, note, height=3.7)]
