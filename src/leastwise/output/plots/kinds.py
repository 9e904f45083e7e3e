"""The kinds of plot, and the function that draws one."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from leastwise.errors import LeastwiseError, suggestion
from leastwise.hints import keyword
from leastwise.io.atomic import atomic_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from leastwise.causal import Dag
    from leastwise.io.frames import Data
    from leastwise.model.fit import Fit
    from leastwise.output.plots.panel import Panel
    from leastwise.output.plots.request import PlotRequest


Kind = Literal[
    "fit",
    "residuals",
    "binned_residuals",
    "calibration",
    "regressors",
    "scale_location",
    "qq",
    "autocorrelation",
    "collinearity",
    "influence",
    "added_variable",
    "component_residual",
    "coefficients",
    "event_study",
    "predictions",
    "forecast",
    "surface",
    "ridge_path",
    "graph",
    "sensitivity",
]


class _Kind(NamedTuple):
    """`home` names the module and function that make the panels. `options` are those that it uses.

    One that shows `rows` needs a fit that has fitted values.
    """

    shows: str
    home: str
    options: tuple[str, ...] = ()
    rows: bool = True


_KINDS = {
    "fit": _Kind("The data with the fitted line and its band", "curves.fit_panels", ("term",)),
    "residuals": _Kind("Residuals against fitted values", "residuals.residual_panels", ("term",)),
    "binned_residuals": _Kind("Mean residuals in bins of the fitted value", "binned.binned_residual_panels"),
    "calibration": _Kind("Mean outcomes against mean fitted values", "binned.calibration_panels"),
    "regressors": _Kind("Residuals against each regressor", "residuals.regressor_panels", ("term",)),
    "scale_location": _Kind("The size of the residuals against fitted values", "standardised.scale_location_panels"),
    "qq": _Kind("Residuals against normal quantiles, with an envelope", "standardised.qq_panels"),
    "autocorrelation": _Kind("The residuals' autocorrelation by lag", "dependence.autocorrelation_panels"),
    "collinearity": _Kind("Variance inflation by term", "dependence.collinearity_panels"),
    "influence": _Kind("Leverage and residuals, with influential rows numbered", "influence.influence_panels"),
    "added_variable": _Kind("The outcome on a term, given the rest", "added_variable.added_variable_panels", ("term",)),
    "component_residual": _Kind("A variable's part of the fit, plus residuals", "curves.component_panels", ("term",)),
    "coefficients": _Kind(
        "Estimates and intervals of one or more fits", "coefficients.coefficient_panels", ("term",), rows=False
    ),
    "event_study": _Kind("Effects by the time since adoption", "event_study.event_study_panels", ("term",), rows=False),
    "predictions": _Kind("Predicted curves for squares and interactions", "curves.prediction_panels", ("term", "by")),
    "forecast": _Kind("Actual, fitted and forecast values over time", "forecast.forecast_panels", ("steps", "new")),
    "surface": _Kind("The fitted surface over two variables", "surface.surface_panels", ("term",)),
    "ridge_path": _Kind("Ridge coefficients against the penalty", "coefficients.ridge_path_panels", ("term",)),
    "graph": _Kind("The causal graph with roles", "graph.graph_panels", ("dag", "exposure", "outcome"), rows=False),
    "sensitivity": _Kind(
        "The estimate under an omitted confounder", "sensitivity.sensitivity_panels", ("term", "exposure", "benchmark")
    ),
}
KINDS: Mapping[str, str] = MappingProxyType({name: kind.shows for name, kind in _KINDS.items()})
FORMATS = ("png", "svg", "pdf")


def panels_for(kind: str, request: "PlotRequest", **options: Any) -> list["Panel"]:
    from leastwise.model.fit import require_rows

    if _KINDS[kind].rows:
        require_rows(request.fit, f"The {kind} plot")
    module, function = _KINDS[kind].home.split(".")
    make: Callable[..., list[Panel]] = getattr(import_module(f"{__package__}.{module}"), function)
    return make(request, **options)


def _checked_kind(kind: Any, options: Mapping[str, Any]) -> str:
    name = str(kind).lower().replace("-", "_").replace(" ", "_")
    if name not in _KINDS:
        raise LeastwiseError(f"There is no plot of kind {kind!r}. {suggestion(name, _KINDS, len(_KINDS))}")
    for option in (option for option, value in options.items() if value is not None):
        if option not in _KINDS[name].options:
            takers = ", ".join(other for other, own in _KINDS.items() if option in own.options)
            raise LeastwiseError(
                f"The {name} plot has no use for " + keyword(option) + f". Leave it out; it is for {takers}."
            )
    return name


def _checked_format(output: Any) -> str:
    suffix = Path(output).suffix.lower()[1:] if isinstance(output, str | os.PathLike) else ""
    if suffix not in FORMATS:
        raise LeastwiseError(f"A plot is saved to a path that ends in .png, .svg or .pdf, not to {str(output)!r}.")
    return suffix


def plot(
    fit: "Fit | Sequence[Fit] | Mapping[str, Fit] | Dag",
    kind: Kind | None = None,
    *,
    ax: "Axes | None" = None,
    term: str | Sequence[str] | None = None,
    focus: str | Sequence[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    by: str | None = None,
    dag: "Dag | str | None" = None,
    exposure: str | None = None,
    outcome: str | None = None,
    benchmark: str | Sequence[str] | None = None,
    steps: int | None = None,
    new: "Data | None" = None,
    labels: Mapping[str, str] | None = None,
) -> "Figure":
    """Draw one of `KINDS`, and return its Matplotlib figure.

    Args:
        fit: A fit; a list of fits, or a dict of them by name; or a causal graph.
        kind: By default "residuals" for a linear fit and "binned_residuals" for another, "coefficients" for several,
            "event_study" after `did`, and "graph" for a graph.
        ax: Axes to draw on. A kind with one panel per variable then draws the first.
        term: The variables or terms to show.
        focus: The variables or terms to lead with; each fit's own if not given.
        output: A PNG, SVG or PDF file to write.
        by: For "predictions", the variable that gets one curve per value.
        dag, exposure, outcome: For "graph". The outcome is the fit's unless it is named.
        benchmark: For "sensitivity", the regressors that a confounder is compared with.
        steps, new: For "forecast", as for `fit.forecast`.
        labels: Text to show in place of the names of variables and terms.

    Returns:
        The Matplotlib figure.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> len(lw.plot(fit, "qq").axes)
        1
    """
    from leastwise.output.plots.request import PlotRequest

    options: dict[str, Any] = {
        "term": term,
        "by": by,
        "dag": dag,
        "exposure": exposure,
        "outcome": outcome,
        "benchmark": benchmark,
    }
    options |= {"steps": steps, "new": new}
    request = PlotRequest.of(fit, labels=labels, focus=focus, **options)
    chosen = _checked_kind(_usual_kind(request) if kind is None else kind, options)
    suffix = None if output is None else _checked_format(output)

    from leastwise.output.plots import canvas

    with canvas.settings({}):
        figure = _figure(chosen, request) if ax is None else _drawn_on(ax, chosen, request)
    if output is not None and suffix:
        with atomic_file(output, [own.specification.origin for own in request.fits.values()]) as file:
            file.write(canvas.render(figure, suffix))
    return figure


def _usual_kind(request: "PlotRequest") -> str:
    if request.fits and not request.dag and not any(fit.estimator.fits_rows for fit in request.fits.values()):
        return "event_study"
    if len(request.fits) > 1 or request.dag:
        return "coefficients" if len(request.fits) > 1 else "graph"
    return "binned_residuals" if request.fit.estimator.likelihood else "residuals"


def _figure(kind: str, request: "PlotRequest") -> "Figure":
    from leastwise.output.plots.canvas import figure_of

    if len(request.terms) > request.most and kind not in ("coefficients", "ridge_path"):
        raise LeastwiseError(f"A figure holds at most {request.most} panels. Name fewer in " + keyword("term") + ".")
    # One more than fits shows whether any were left out.
    panels = panels_for(kind, replace(request, most=request.most + 1))
    remark = f": the first {request.most}; name terms to see others" if len(panels) > request.most else ""
    return figure_of(panels[: request.most], remark)


def _drawn_on(ax: Any, kind: str, request: "PlotRequest") -> "Figure":
    from matplotlib.axes import Axes

    from leastwise.output.plots.canvas import draw

    if not isinstance(ax, Axes):
        raise LeastwiseError(f"ax takes one Matplotlib Axes, not {type(ax).__name__}. Pick one, as in axes[0].")
    if ax.name != "rectilinear" and (kind, ax.name) != ("surface", "3d"):
        raise LeastwiseError(f"The {kind} plot needs ordinary flat axes, and these are {ax.name}.")
    options = {"solid": ax.name == "3d"} if kind == "surface" else {}
    panels = panels_for(kind, replace(request, most=2 if request.terms else 1), **options)
    if len(panels) > 1:
        raise LeastwiseError(
            "One Axes holds one panel. Name one variable in " + keyword("term") + ", or leave out ax=."
        )
    draw(panels[0], ax)
    figure: Figure = ax.figure.figure
    return figure
