"""The fitted relation along one variable: over the rows, as a component, or as predicted curves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.columns import label_text
from leastwise.document.formatting import percent
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.row_view import RowView
from leastwise.hints import keyword
from leastwise.margins.jacobian import FocalVariable
from leastwise.model.fit import Fit
from leastwise.output.plots.cloud import Cloud, Points, clouds
from leastwise.output.plots.marks import density_note, draw_cloud, draw_level_means, draw_smoother
from leastwise.output.plots.panel import COLOURS, DASHES, INK, MARKERS, RED, Panel, legend, name_ticks
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.response import Response, axis_places, focal_positions, focal_values, level_edges
from leastwise.output.plots.row_values import require_residuals
from leastwise.vcov.distributions import t_critical
from leastwise.vcov.wald import ample_degrees

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CURVES = 8
MAX_NAMED_LEVELS = 24


@dataclass(frozen=True, eq=False)
class Curve:
    """On the outcome's scale. `low` and `high` bound the pointwise confidence band, and are NaN where there is none."""

    x: Array
    y: Array
    low: Array
    high: Array
    name: str = ""


def _curve(
    fit: Fit, response: Response, focal: FocalVariable, held: dict[FocalVariable, float], name: str = ""
) -> Curve:
    x, vcov = response.grid(focal), fit.variance
    at = {focal: x} | {other: np.full(len(x), value) for other, value in held.items()}
    y, margin = response.value(at), np.full(len(x), np.nan)
    defined = np.isfinite(y)
    if fit.estimator.has_standard_errors and fit.df_resid > 0 and defined.any():
        weights = response.weights(at)[defined][:, fit.solution.columns]
        with np.errstate(all="ignore"):
            moving = weights.any(axis=1)
            df = np.full(len(weights), float(fit.df_resid))
            df[moving] = ample_degrees(vcov, weights[moving])
        margin[defined] = (
            t_critical(fit.level, df) * vcov.standard_errors(weights @ vcov.bread_factor) / vcov.fixed_b_scale
        )
    y, mean = np.where(defined, y, np.nan), fit.estimator.mean
    return Curve(x, mean(y), mean(y - margin), mean(y + margin), name)


def mark_axis(ax: "Axes", response: Response, focal: FocalVariable) -> None:
    """Name the levels of a category, or show days as dates."""
    if focal.levels is not None:
        names = [focal.levels.names[at] for at in np.argsort(axis_places(focal, np.arange(len(focal.levels))))]
        ax.set_xlim(-0.6, len(names) - 0.4)
        if len(names) > MAX_NAMED_LEVELS:
            ax.set_xticks([])
        elif len(names) > 4 and max(map(len, names)) * len(names) > 44:
            name_ticks(ax.xaxis, names, 14, 1)
            ax.tick_params(axis="x", labelrotation=90)
        else:
            name_ticks(ax.xaxis, names, 48 // len(names))
    elif response.extent(focal).binary:
        ax.set_xticks([0, 1])
    elif response.extent(focal).dated:
        from matplotlib import dates

        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _draw_curve(
    ax: "Axes", curve: Curve, focal: FocalVariable, colour: str, series: int = 0, shift: float = 0, shade: float = 0.18
) -> Any:
    low, high = curve.low, curve.high
    if focal.category:
        x = axis_places(focal, curve.x) + shift
        ax.vlines(x, low, high, color=colour, linewidth=1.6, zorder=3, gid="band")
        return ax.plot(x, curve.y, MARKERS[series], color=colour, markersize=5, zorder=3, gid="fit")[0]
    if np.isfinite(low).any():
        ax.fill_between(curve.x, low, high, color=colour, alpha=shade, linewidth=0, zorder=2.6, gid="band")
    dash = DASHES[series % len(DASHES)]
    return ax.plot(curve.x, curve.y, color=colour, linewidth=1.8, linestyle=dash, zorder=3, gid="fit")[0]


def _band_note(fit: Fit, curve: Curve) -> str:
    if not np.isfinite(curve.low).any():
        return ""
    of = " for the change from the mean" if fit.design.formula.effects else ""
    weak = (
        " The instruments are weak, so it is unreliable."
        if fit.statistics.instruments and fit.statistics.instruments.weak
        else ""
    )
    return f"With {percent(fit.level)} confidence intervals{of}.{weak}"


def _own_part(response: Response, focal: FocalVariable, values: RowView) -> Array:
    x = focal_values(focal, values)
    return response.value({focal: response.grid(focal)})[x] if focal.category else response.value({focal: x})


def _placed(focal: FocalVariable, heights: Array, values: RowView) -> Points:
    sqrt_weights = values.unwhitened.sqrt_weights
    return Points(focal_positions(focal, values), heights, None if sqrt_weights is None else sqrt_weights**2)


def _adjusted_outcomes(estimator: Estimator, response: Response, focal: FocalVariable, values: RowView) -> Points:
    return _placed(focal, estimator.mean(_own_part(response, focal, values)) + values.residual, values)


def _partial_residuals(response: Response, focal: FocalVariable, values: RowView) -> Points:
    """On the scale of the linear predictor."""
    residual = values.unweighted(values.model.estimate.residual)
    return _placed(focal, _own_part(response, focal, values) - response.level + residual, values)


def _clouds(fit: Fit, focals: list[FocalVariable], place: Callable[[FocalVariable, RowView], Points]) -> list[Cloud]:
    return clouds(fit, [partial(place, focal) for focal in focals], [level_edges(focal) for focal in focals])


def fit_panels(request: PlotRequest) -> list[Panel]:
    """With one variable the points are the data. With more, what the others explain is taken out of them."""
    fit = request.fit
    response = Response.of(fit, logs=True)
    focals = response.chosen(request)[: request.most]
    adjusted = len(response.focals) > 1 or bool(fit.design.formula.effects) or "offset" in fit.specification.options

    def panel(focal: FocalVariable, cloud: Cloud) -> Panel:
        curve = _curve(fit, response, focal, {})

        def draw(ax: "Axes") -> None:
            draw_cloud(ax, cloud)
            _draw_curve(ax, curve, focal, RED)
            mark_axis(ax, response, focal)

        title = "Fit, with the rest held fixed" if adjusted else "Data and fit"
        note = f"{_band_note(fit, curve)} {density_note(cloud)}"
        return Panel(
            draw, title, request.label(focal.name), request.outcome_label + (", adjusted" if adjusted else ""), note
        )

    return list(map(panel, focals, _clouds(fit, focals, partial(_adjusted_outcomes, fit.estimator, response))))


def component_panels(request: PlotRequest) -> list[Panel]:
    fit = request.fit
    require_residuals(fit)
    response, quantile = Response.of(fit, logs=True), fit.estimator.quantile
    focals = response.chosen(request)[: request.most]

    def panel(focal: FocalVariable, cloud: Cloud) -> Panel:
        x = response.grid(focal)
        y = response.value({focal: x}) - response.level

        def draw(ax: "Axes") -> None:
            draw_cloud(ax, cloud)
            style: Any = {"marker": "o", "linestyle": ""} if focal.category else {"linestyle": DASHES[1]}
            ax.plot(axis_places(focal, x), y, color=INK, linewidth=1.4, markersize=4, zorder=3.5, gid="fit", **style)
            (draw_level_means if focal.category else draw_smoother)(ax, cloud, quantile)
            mark_axis(ax, response, focal)

        key = "Dots: the model. Bars: the data." if focal.category else "Dashed: the model. Solid: the data's trend."
        note = f"{key} {tilt_note(fit, focal)} {density_note(cloud)}"
        return Panel(draw, "Component plus residual", request.label(focal.name), "Partial residual", note)

    return list(map(panel, focals, _clouds(fit, focals, partial(_partial_residuals, response))))


def tilt_note(fit: Fit, focal: FocalVariable | None = None) -> str:
    """Some estimators leave residuals that are correlated with a regressor, on purpose."""
    endogenous = focal is not None and any(term.role == "endogenous" for term in focal.terms)
    return (
        "With this estimator a tilt is expected; look for bends." if endogenous or fit.estimator.tilts_residuals else ""
    )


def _settings(response: Response, other: FocalVariable) -> list[tuple[float, str]]:
    """A category's levels, the commonest if there are many; or a number's mean and one standard deviation each way."""
    if other.levels is not None:
        commonest = np.sort(np.argsort(-response.profile.shares[other.slot], kind="stable")[:MAX_CURVES])
        return [(code, other.levels.names[code]) for code in commonest.tolist()]
    extent = response.extent(other)
    values = np.array([extent.low, extent.high])
    if not extent.binary and extent.sd > 0:
        decimals = 0 if extent.dated else int(np.ceil(-np.log10(extent.sd / 4)))
        values = np.round(extent.mean + extent.sd * np.array([-1, 0, 1]), decimals).clip(extent.low, extent.high)
    shown = np.unique(values + 0.0).tolist()
    return [(value, label_text(value, True) if extent.dated else f"{value:,.8g}") for value in shown]


def curved(response: Response) -> list[FocalVariable]:
    """The variables whose effect no one coefficient tells: those in powers, logs, splines and interactions."""
    found: list[FocalVariable] = []
    for focal in (one for one in response.focals if one.slot not in response.profile.cutoffs):
        if focal.levels is None:
            # A yes/no variable is better seen as two curves along its partner.
            beside = response.extent(focal).binary and any(other in found for other in response.partners(focal))
            if not focal.plain and not beside:
                found.append(focal)
        elif focal.partners and len(focal.levels) <= MAX_NAMED_LEVELS:
            found += [focal] * all(other.category and other not in found for other in response.partners(focal))
    return found


def prediction_panels(request: PlotRequest) -> list[Panel]:
    fit = request.fit
    response = Response.of(fit, logs=False)
    by = None if request.by is None else response.find(request.by)
    focals = response.chosen(request) if request.terms else curved(response) or response.chosen(request)
    focals = [one for one in focals if one != by] or [one for one in response.chosen(request) if one != by]
    if not focals:
        raise LeastwiseError(
            f"{request.by!r} cannot be both on the axis and in " + keyword("by") + ". Name another variable."
        )
    return [prediction_panel(request, response, focal, by) for focal in focals[: request.most]]


def prediction_panel(
    request: PlotRequest, response: Response, focal: FocalVariable, by: FocalVariable | None = None
) -> Panel:
    fit = request.fit
    # An indicator that another variable determines cannot be held at one value along it.
    free = [] if focal.slot in (cutoffs := response.profile.cutoffs) else response.partners(focal)
    by = by or next(
        iter(sorted((one for one in free if one.slot not in cutoffs), key=lambda other: not other.category)), None
    )
    settings = [({by: value}, name) for value, name in _settings(response, by)] if by else [({}, "")]
    curves = [_curve(fit, response, focal, held, name) for held, name in settings]

    def draw(ax: "Axes") -> None:
        shifts = (np.arange(len(curves)) - (len(curves) - 1) / 2) * min(0.18, 0.7 / len(curves))
        shade = min(0.18, 0.4 / len(curves))
        lines = [_draw_curve(ax, c, focal, COLOURS[at], at, shifts[at], shade) for at, c in enumerate(curves)]
        if by:
            legend(ax, [(line, c.name) for line, c in zip(lines, curves, strict=True)], request.label(by.name))
        mark_axis(ax, response, focal)

    notes = [_band_note(fit, curves[0]), "The rest at their means." if len(response.focals) > 1 + bool(by) else ""]
    if by and by.levels is not None and len(by.levels) > MAX_CURVES:
        notes.append(f"The {MAX_CURVES} commonest of {len(by.levels):,} levels.")
    return Panel(draw, "Predictions", request.label(focal.name), request.outcome_label, " ".join(notes))
