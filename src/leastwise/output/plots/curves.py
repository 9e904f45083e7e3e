"""The fitted relation along one variable: over the rows, as a component, or as predicted curves."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.columns import label_text
from leastwise.document.formatting import percent
from leastwise.errors import LeastwiseError
from leastwise.margins.jacobian import Lever
from leastwise.model.fit import Fit
from leastwise.model.prediction import EXACT_DF_WORK
from leastwise.output.plots.cloud import Cloud, Points, clouds
from leastwise.output.plots.marks import density_note, draw_cloud, draw_level_means, draw_smoother
from leastwise.output.plots.panel import COLOURS, DASHES, INK, MARKERS, RED, Panel, legend, name_ticks
from leastwise.output.plots.request import Request
from leastwise.output.plots.response import Response, level_edges, lever_positions, lever_values
from leastwise.output.plots.row_values import RowValues, require_residuals
from leastwise.vcov.distributions import t_critical
from leastwise.vcov.wald import degrees_of_freedom

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CURVES = 8
MAX_NAMED_LEVELS = 24


@dataclass(frozen=True, eq=False)
class Curve:
    """`margin` is half the width of the pointwise confidence band, NaN where there is none."""

    x: Array
    y: Array
    margin: Array
    name: str = ""


def _curve(fit: Fit, response: Response, lever: Lever, held: dict[Lever, float], name: str = "") -> Curve:
    x, spread = response.grid(lever), fit.spread
    at = {lever: x} | {other: np.full(len(x), value) for other, value in held.items()}
    y, margin = response.value(at), np.full(len(x), np.nan)
    defined = np.isfinite(y)
    if fit.method != "ridge" and fit.df_resid > 0 and defined.any():
        weights = response.weights(at)[defined][:, fit.solution.columns]
        with np.errstate(all="ignore"):
            moving = weights.any(axis=1)
            df = np.full(len(weights), float(fit.df_resid))
            df[moving] = degrees_of_freedom(spread, weights[moving], exact=weights.size * fit.nobs <= EXACT_DF_WORK)
        margin[defined] = t_critical(fit.level, df) * spread.standard_errors(weights @ spread.to_terms) / spread.shrink
    return Curve(x, np.where(defined, y, np.nan), margin, name)


def mark_axis(ax: "Axes", response: Response, lever: Lever) -> None:
    """Name the levels of a category, or show days as dates."""
    if lever.levels is not None:
        names = lever.levels.names
        ax.set_xlim(-0.6, len(names) - 0.4)
        if len(names) > MAX_NAMED_LEVELS:
            ax.set_xticks([])
        elif len(names) > 4 and max(map(len, names)) * len(names) > 44:
            name_ticks(ax.xaxis, names, 14, 1)
            ax.tick_params(axis="x", labelrotation=90)
        else:
            name_ticks(ax.xaxis, names, 48 // len(names))
    elif response.extent(lever).binary:
        ax.set_xticks([0, 1])
    elif response.extent(lever).dated:
        from matplotlib import dates

        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _draw_curve(
    ax: "Axes", curve: Curve, lever: Lever, colour: str, series: int = 0, shift: float = 0, shade: float = 0.18
) -> Any:
    low, high = curve.y - curve.margin, curve.y + curve.margin
    if lever.category:
        ax.vlines(curve.x + shift, low, high, color=colour, linewidth=1.6, zorder=3, gid="band")
        return ax.plot(curve.x + shift, curve.y, MARKERS[series], color=colour, markersize=5, zorder=3, gid="fit")[0]
    if np.isfinite(curve.margin).any():
        ax.fill_between(curve.x, low, high, color=colour, alpha=shade, linewidth=0, zorder=2.6, gid="band")
    dash = DASHES[series % len(DASHES)]
    return ax.plot(curve.x, curve.y, color=colour, linewidth=1.8, linestyle=dash, zorder=3, gid="fit")[0]


def _band_note(fit: Fit, curve: Curve) -> str:
    if not np.isfinite(curve.margin).any():
        return ""
    of = " for the change from the mean" * bool(fit.design.formula.effects)
    weak = " The instruments are weak, so it is unreliable." * bool(
        fit.instrument_summary and fit.instrument_summary.weak
    )
    return f"With {percent(fit.level)} confidence intervals{of}.{weak}"


def _partial_residuals(response: Response, lever: Lever, less: float, values: RowValues) -> Points:
    x = lever_values(lever, values)
    own = response.value({lever: response.grid(lever)})[x] if lever.category else response.value({lever: x})
    root = values.unwhitened.root
    return Points(lever_positions(lever, values), own + values.plain_residual - less, None if root is None else root**2)


def _partial_clouds(fit: Fit, response: Response, levers: list[Lever], less: float) -> list[Cloud]:
    placings = [partial(_partial_residuals, response, lever, less) for lever in levers]
    return clouds(fit, placings, [level_edges(lever) for lever in levers])


def fit_panels(request: Request) -> list[Panel]:
    """With one variable the points are the data. With more, what the others explain is taken out of them."""
    fit = request.fit
    response = Response.of(fit, logs=True)
    levers = response.chosen(request)[: request.most]
    adjusted = len(response.levers) > 1 or bool(fit.design.formula.effects)

    def panel(lever: Lever, cloud: Cloud) -> Panel:
        curve = _curve(fit, response, lever, {})

        def draw(ax: "Axes") -> None:
            draw_cloud(ax, cloud)
            _draw_curve(ax, curve, lever, RED)
            mark_axis(ax, response, lever)

        title = "Fit, with the rest held fixed" if adjusted else "Data and fit"
        note = f"{_band_note(fit, curve)} {density_note(cloud)}"
        return Panel(draw, title, request.label(lever.name), request.outcome_label + ", adjusted" * adjusted, note)

    return list(map(panel, levers, _partial_clouds(fit, response, levers, 0.0)))


def component_panels(request: Request) -> list[Panel]:
    fit = request.fit
    require_residuals(fit)
    response, quantile = Response.of(fit, logs=True), fit.solution.details.get("quantile")
    levers = response.chosen(request)[: request.most]

    def panel(lever: Lever, cloud: Cloud) -> Panel:
        x = response.grid(lever)
        y = response.value({lever: x}) - response.level

        def draw(ax: "Axes") -> None:
            draw_cloud(ax, cloud)
            style: Any = {"marker": "o", "linestyle": ""} if lever.category else {"linestyle": DASHES[1]}
            ax.plot(x, y, color=INK, linewidth=1.4, markersize=4, zorder=3.5, gid="fit", **style)
            (draw_level_means if lever.category else draw_smoother)(ax, cloud, quantile)
            mark_axis(ax, response, lever)

        key = "Dots: the model. Bars: the data." if lever.category else "Dashed: the model. Solid: the data's trend."
        note = f"{key} {tilt_note(fit, lever)} {density_note(cloud)}"
        return Panel(draw, "Component plus residual", request.label(lever.name), "Partial residual", note)

    return list(map(panel, levers, _partial_clouds(fit, response, levers, response.level)))


def tilt_note(fit: Fit, lever: Lever | None = None) -> str:
    """Some estimators leave residuals that are correlated with a regressor, on purpose."""
    endogenous = lever is not None and any(term.role == "endogenous" for term in lever.terms)
    return "With this estimator a tilt is expected; look for bends." * (endogenous or fit.method in ("ridge", "eiv"))


def _settings(response: Response, other: Lever) -> list[tuple[float, str]]:
    """A category's levels, the commonest if there are many; or a number's mean and one standard deviation each way."""
    if other.levels is not None:
        commonest = np.sort(np.argsort(-response.survey.shares[other.slot], kind="stable")[:MAX_CURVES])
        return [(code, other.levels.names[code]) for code in commonest.tolist()]
    extent = response.extent(other)
    values = np.array([extent.low, extent.high])
    if not extent.binary and extent.sd > 0:
        decimals = 0 if extent.dated else int(np.ceil(-np.log10(extent.sd / 4)))
        values = np.round(extent.mean + extent.sd * np.array([-1, 0, 1]), decimals).clip(extent.low, extent.high)
    shown = np.unique(values + 0.0).tolist()
    return [(value, label_text(value, True) if extent.dated else f"{value:,.8g}") for value in shown]


def curved(response: Response) -> list[Lever]:
    """The variables whose effect no one coefficient tells: those in powers, logs, splines and interactions."""
    found: list[Lever] = []
    for lever in response.levers:
        if lever.levels is None:
            # A yes/no variable is better seen as two curves along its partner.
            beside = response.extent(lever).binary and any(other in found for other in response.partners(lever))
            found += [lever] * (not lever.plain and not beside)
        elif lever.partners and len(lever.levels) <= MAX_NAMED_LEVELS:
            found += [lever] * all(other.category and other not in found for other in response.partners(lever))
    return found


def prediction_panels(request: Request) -> list[Panel]:
    fit = request.fit
    response = Response.of(fit, logs=False)
    by = None if request.by is None else response.find(request.by)
    levers = response.chosen(request) if request.terms else curved(response) or response.chosen(request)
    levers = [one for one in levers if one != by] or [one for one in response.chosen(request) if one != by]
    if not levers:
        raise LeastwiseError(f"{request.by!r} cannot be both on the axis and in by=. Name another variable.")
    return [prediction_panel(request, response, lever, by) for lever in levers[: request.most]]


def prediction_panel(request: Request, response: Response, lever: Lever, by: Lever | None = None) -> Panel:
    fit = request.fit
    by = by or next(iter(sorted(response.partners(lever), key=lambda other: not other.category)), None)
    settings = [({by: value}, name) for value, name in _settings(response, by)] if by else [({}, "")]
    curves = [_curve(fit, response, lever, held, name) for held, name in settings]

    def draw(ax: "Axes") -> None:
        shifts = (np.arange(len(curves)) - (len(curves) - 1) / 2) * min(0.18, 0.7 / len(curves))
        shade = min(0.18, 0.4 / len(curves))
        lines = [_draw_curve(ax, c, lever, COLOURS[at], at, shifts[at], shade) for at, c in enumerate(curves)]
        if by:
            legend(ax, [(line, c.name) for line, c in zip(lines, curves, strict=True)], request.label(by.name))
        mark_axis(ax, response, lever)

    notes = [_band_note(fit, curves[0]), "The rest at their means." * (len(response.levers) > 1 + bool(by))]
    if by and by.levels is not None and len(by.levels) > MAX_CURVES:
        notes.append(f"The {MAX_CURVES} commonest of {len(by.levels):,} levels.")
    return Panel(draw, "Predictions", request.label(lever.name), request.outcome_label, " ".join(notes))
