"""Contours of an estimate as an unmeasured confounder grows stronger (Cinelli and Hazlett 2020)."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.effects.confounding import sensitivity
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import columns_of
from leastwise.model.fit import Fit
from leastwise.model.formatting import number
from leastwise.reporting.plots.panel import BLUE, DASHES, GREY, INK, MARKERS, RED, SMALL, Panel, legend
from leastwise.reporting.plots.request import Request

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _terms_of(fit: Fit, variable: str) -> list[str]:
    """The coefficients whose terms read a column, or have its name."""
    own = (
        t for t in fit.design.terms if t.name == variable or any(variable in columns_of(v.expression) for v in t.term)
    )
    return [name for term in own for name in term.names if name in fit.coef]


def treatment(request: Request) -> str:
    fit, names = request.fit, request.terms or ([request.exposure] if request.exposure else [])
    if len(names) > 1:
        raise LeastwiseError("A sensitivity plot is for one term. Name one in term=.")
    if names:
        own = _terms_of(fit, names[0])
        return own[0] if len(own) == 1 else names[0]
    if not (slopes := fit.terms[int(fit.design.formula.intercept) :]):
        raise LeastwiseError("The model has no regressor whose estimate a confounder could change.")
    return slopes[0]


def sensitivity_panels(request: Request) -> list[Panel]:
    found = sensitivity(request.fit, treatment(request), request.benchmark)
    tipping, strengths = found.robustness_value, [max(b.r2_treatment, b.r2_outcome) for b in found.bounds]
    reach = max(1.7 * tipping, 1.2 * max(strengths, default=0.0), 1e-6)
    # The contours bend sharply near the axes, so the grid is finest there.
    x, y = np.meshgrid(*(np.linspace(0, 1, 50) ** 2 * min(reach, most) for most in (max(0.95, tipping), 1.0)))
    adjusted = found.adjusted_estimate(np.minimum(x, 1 - 1e-12), y)

    def draw(ax: "Axes") -> None:
        from matplotlib.ticker import MaxNLocator

        ends = sorted([found.estimate, adjusted[44, 44]])
        levels = np.array(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]).tick_values(*ends))
        levels = levels[(ends[0] < levels) & (levels < ends[1]) & (np.abs(levels) > 1e-9 * np.ptp(levels))]
        ax.contour(100 * x, 100 * y, adjusted, levels, colors=GREY, linewidths=0.7, linestyles="solid")
        bias = np.abs(adjusted.diagonal() - found.estimate)
        for level in levels:
            place = [100 * np.interp(abs(level - found.estimate), bias, side.diagonal()) for side in (x, y)]
            box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
            ax.text(
                place[0],
                place[1],
                f"{level:g}".replace("-", "−"),
                size=SMALL - 1,
                c=GREY,
                ha="center",
                va="center",
                bbox=box,
            )
        ax.contour(100 * x, 100 * y, adjusted, [0], colors=RED, linewidths=1.8, linestyles=[DASHES[1]], gid="contour")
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
        ax.grid(False)

    note = (
        f"The estimate, {number(found.estimate, 3)}, after allowing for an unmeasured confounder of each strength. "
        "It is zero on the dashed line."
    )
    across, up = (f"Partial R² with {name}, %" for name in (request.label(found.term), request.outcome_label))
    return [Panel(draw, "Sensitivity to confounding", across, up, note, height=3.7)]
