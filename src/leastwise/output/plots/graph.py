"""The causal graph, with the part that each variable plays."""

from collections.abc import Hashable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.causal import Dag
from leastwise.document.formatting import display_width
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import columns_of
from leastwise.hints import keyword
from leastwise.output.plots.layering import lay_out
from leastwise.output.plots.panel import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, Panel, fitted_text
from leastwise.output.plots.request import PlotRequest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_VARIABLES, MAX_ARROWS = 100, 400
# In inches.
BOX_HEIGHT, ROW, GAP = 0.46, 0.72, 0.5
_COLOURS = {
    "exposure": BLUE,
    "outcome": BLUE,
    "confounder": RED,
    "mediator": GREEN,
    "collider": PURPLE,
    "post-treatment": PURPLE,
    "instrument": ORANGE,
    "outcome cause": SKY,
}


def _focus_in(request: PlotRequest, dag: Dag) -> str | None:
    focus = request.fit.focus if len(request.fits) == 1 else ()
    return focus[0] if len(focus) == 1 and focus[0] in dag.nodes else None


def _ends(request: PlotRequest, dag: Dag) -> tuple[str | None, str | None]:
    """The exposure and outcome: those named, else the fit's outcome, else those marked in the graph."""
    exposure, outcome = request.exposure or _focus_in(request, dag) or dag.exposure, request.outcome
    if outcome is None and request.fits:
        variable = request.fit.design.formula.outcome
        outcome = next((name for name in (variable.name, *columns_of(variable.expression)) if name in dag.nodes), None)
    outcome = outcome or dag.outcome
    if request.exposure and not outcome:
        raise LeastwiseError(
            "Roles depend on the outcome too, and the graph does not mark one. Pass " + keyword("outcome") + "."
        )
    return exposure, outcome


def _roles(request: PlotRequest, dag: Dag) -> dict[str, str]:
    exposure, outcome = _ends(request, dag)
    if exposure and outcome:
        return {**dag.roles(exposure, outcome), exposure: "exposure", outcome: "outcome"}
    if outcome and outcome not in dag.nodes:
        raise LeastwiseError(f"The graph has no variable {outcome!r}. Name one of its variables as the outcome.")
    return {name: role for name, role in ((exposure, "exposure"), (outcome, "outcome")) if name}


def _draw_arrow(ax: "Axes", stops: list[Array], **style: Any) -> None:
    """A smooth line that is level at every stop."""
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.path import Path

    points = [stops[0]]
    for start, end in pairwise(stops):
        lead = np.array([(end[0] - start[0]) * 0.45, 0.0])
        points += [start + lead, end - lead, end]
    points.append(stops[-1] + (0.07, 0))
    path = Path(points, [Path.MOVETO, *[Path.CURVE4] * (len(points) - 2), Path.LINETO])
    ax.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=9, gid="arrow", **style))


def _draw_box(ax: "Axes", centre: Array, width: float, name: str, role: str, latent: bool, scale: float) -> None:
    from matplotlib.colors import to_rgb
    from matplotlib.patches import FancyBboxPatch

    colour, solid = _COLOURS.get(role, GREY), role in ("exposure", "outcome")
    fill = colour if solid else "white" if latent else tuple(1 - 0.12 * (1 - np.array(to_rgb(colour))))
    corner = (centre[0] - width / 2, centre[1] - BOX_HEIGHT / 2)
    style: Any = {"facecolor": fill, "edgecolor": colour, "linestyle": "--" if latent else "-", "zorder": 3}
    ax.add_patch(FancyBboxPatch(corner, width, BOX_HEIGHT, boxstyle="round,pad=0,rounding_size=0.08", **style))
    text: Any = {"ha": "center", "va": "center", "color": "white" if solid else INK, "zorder": 4}
    ax.text(centre[0], centre[1] - 0.075 * bool(role), name, fontsize=9 * scale, fontweight="bold", **text)
    if role:
        ax.text(centre[0], centre[1] + 0.11, role, fontsize=7.5 * scale, **text)


def graph_panels(request: PlotRequest) -> list[Panel]:
    if (dag := request.dag) is None:
        raise LeastwiseError(
            "There is no causal graph to draw. Pass one, as in " + keyword("dag", "z -> x -> y; z -> y") + "."
        )
    if len(dag.nodes) > MAX_VARIABLES or len(dag.edges + dag.two_way) > MAX_ARROWS:
        raise LeastwiseError(
            f"A picture of more than {MAX_VARIABLES} variables or {MAX_ARROWS} arrows could not be read. Draw a part."
        )
    roles = _roles(request, dag)
    # The unnamed common cause of `a <-> b` is drawn as a variable of its own.
    edges: list[tuple[Hashable, Hashable]] = [*dag.edges, *((pair, name) for pair in dag.two_way for name in pair)]
    names: dict[Any, str] = {name: fitted_text(request.label(name), 24, 1) for name in dag.nodes}
    names |= dict.fromkeys(dag.two_way, "?")
    places, routes = lay_out(list(names), edges)
    widths = np.full(max(column for column, _ in places.values()) + 1, 0.4)
    for node, (column, _) in places.items():
        letters = max(0.09 * display_width(names[node]), 0.06 * len(roles.get(str(node), "")))
        widths[column] = max(widths[column], 0.2 + letters)
    lefts = np.cumsum(widths + GAP) - widths - GAP
    across = lefts[-1] + widths[-1] + 0.1
    down = 2 * ROW * max(abs(height) for route in (*routes, places.values()) for _, height in route) + BOX_HEIGHT + 0.1
    latent = {*dag.latent, *dag.two_way}

    def draw(ax: "Axes") -> None:
        ax.set(xlim=(-0.05, across - 0.05), ylim=(down / 2, -down / 2), aspect="equal")
        ax.set_axis_off()
        room = np.array(ax.get_position(original=True).transformed(ax.figure.transSubfigure).size) / ax.figure.dpi
        scale = min(1.1, 1.2 * room[0] / across, 1.2 * room[1] / down)
        for (cause, effect), route in zip(edges, routes, strict=True):
            arriving = sorted(other[-2][1] for other in routes if other[-1] == route[-1])
            port = (arriving.index(route[-2][1]) - (len(arriving) - 1) / 2) * min(0.13, 0.4 / len(arriving))
            stops = [np.array([lefts[at] + side * widths[at], ROW * height]) for at, height in route for side in (0, 1)]
            causal = roles.get(str(cause)) in ("exposure", "mediator") and roles.get(str(effect)) in (
                "mediator",
                "outcome",
            )
            style: Any = {"color": BLUE if causal else GREY, "linewidth": 1.7 if causal else 0.9}
            _draw_arrow(ax, [*stops[1:-2], stops[-2] + (-0.07, port)], **style)
        for node, (at, height) in places.items():
            centre = np.array([lefts[at] + widths[at] / 2, ROW * height])
            _draw_box(ax, centre, widths[at], names[node], roles.get(str(node), ""), node in latent, scale)

    note = "Thick arrows carry the effect. " if {"exposure", "outcome"} <= set(roles.values()) else ""
    note += "Dashed variables are not measured." if latent else ""
    return [Panel(draw, "Causal graph", note=note, width=max(across + 0.2, 4.0), height=down + 0.8)]
