"""The rows below the coefficients: absorbed effects and measures of fit."""

import math
from collections.abc import Callable, Iterator, Sequence

from leastwise.errors import LeastwiseError, suggestion
from leastwise.model.fit import Fit
from leastwise.reporting.tables.content import Cell, Figure, Row, decimals_for, figure
from leastwise.reporting.tables.naming import Namer

_ESTIMATORS = {"iv": "2SLS", "ar1": "GLS, AR(1)", "hetero": "Feasible GLS", "known": "GLS", "ridge": "Ridge"}
_ESTIMATORS |= {"ols": "OLS", "lad": "LAD", "eiv": "EIV"}


def _first_stage(fit: Fit) -> float | None:
    return fit.instrument_summary.weakest.statistic if fit.instrument_summary else None


# The label, the value, and the decimals; None for as many as the value's size asks.
STATISTICS: dict[str, tuple[str, Callable[[Fit], float | None], int | None]] = {
    "nobs": ("Observations", lambda fit: fit.nobs, 0),
    "r2": ("R²", lambda fit: fit.r2, 3),
    "adj_r2": ("Adjusted R²", lambda fit: fit.adj_r2, 3),
    "r2_within": ("Within R²", lambda fit: fit.r2_within, 3),
    "first_stage_f": ("First-stage F", _first_stage, 1),
    "rho": ("ρ", lambda fit: fit.rho, 3),
    "penalty": ("Penalty", lambda fit: fit.penalty, None),
    "sigma": ("Residual std. error", lambda fit: None if fit.method == "lad" else fit.sigma, None),
    "f": ("F", lambda fit: fit.f.statistic, 2),
    "aic": ("AIC", lambda fit: fit.aic, 1),
    "bic": ("BIC", lambda fit: fit.bic, 1),
}
DEFAULT_STATISTICS = ("nobs", "r2", "adj_r2", "r2_within", "first_stage_f", "rho", "penalty")


def _estimator(fit: Fit) -> str:
    if fit.method == "ols" and "weights" in fit.call.options:
        return "WLS"
    quantile = fit.solution.details.get("quantile", 0.5)
    return _ESTIMATORS[fit.method] if quantile == 0.5 else f"Quantile {quantile:g}"


def _cell(value: float | None, decimals: int | None) -> Cell:
    if value is None or not math.isfinite(value):
        return ""
    if decimals is None or abs(value) >= 1e12:
        return figure(value, decimals_for(value, math.nan))
    return Figure(value, decimals)


def summary_rows(fits: Sequence[Fit], statistics: Sequence[str], namer: Namer) -> Iterator[Row]:
    effects: dict[frozenset[str], tuple[str, ...]] = {}
    for effect in (effect for fit in fits for effect in fit.design.formula.effects):
        effects.setdefault(frozenset(effect), effect)
    for key, effect in effects.items():
        cells = ["Yes" if key in map(frozenset, fit.design.formula.effects) else "No" for fit in fits]
        yield Row(f"{' × '.join(map(namer.column, effect))} fixed effects", cells, f"absorbed[{'^'.join(effect)}]")
    if len(set(estimators := [_estimator(fit) for fit in fits])) > 1:
        yield Row("Estimator", estimators, "estimator")
    for name in dict.fromkeys(statistics):
        if name not in STATISTICS:
            raise LeastwiseError(f"There is no statistic {name!r}. {suggestion(name, STATISTICS)}")
        label, value_of, decimals = STATISTICS[name]
        if any(values := [_cell(value_of(fit), decimals) for fit in fits]):
            yield Row(label, values, name)
