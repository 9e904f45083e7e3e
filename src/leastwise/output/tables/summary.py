"""The rows below the coefficients: absorbed effects and measures of fit."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError, suggestion
from leastwise.model.fit import Fit
from leastwise.model.results import evident_event_study
from leastwise.output.naming import Namer
from leastwise.output.tables.content import Cell, Figure, Row, decimals_for, figure, one_line


def _first_stage(fit: Fit) -> float | None:
    return fit.statistics.instruments.weakest.statistic if fit.statistics.instruments else None


def _overidentification(fit: Fit) -> float | None:
    return (
        fit.statistics.instruments.sargan.p
        if fit.statistics.instruments and fit.statistics.instruments.sargan.df
        else None
    )


def _pretrend(fit: Fit) -> float | None:
    return study.pretrend.p if (study := evident_event_study(fit, ())) else None


def _clusters(fit: Fit) -> float | None:
    """Two-way counts are in the notes."""
    return next(iter(fit.variance.groups.values())) if len(fit.variance.groups) == 1 else None


# The label, the value, and the decimals; None for as many as the value's size asks.
STATISTICS: dict[str, tuple[str, Callable[[Fit], float | None], int | None]] = {
    "nobs": ("Observations", lambda fit: fit.nobs, 0),
    "clusters": ("Clusters", _clusters, 0),
    "r2": ("R²", lambda fit: fit.r2, 3),
    "adj_r2": ("Adjusted R²", lambda fit: fit.adj_r2, 3),
    "r2_within": ("Within R²", lambda fit: fit.r2_within, 3),
    "pseudo_r2": ("Pseudo-R²", lambda fit: fit.pseudo_r2, 3),
    "first_stage_f": ("First-stage F", _first_stage, 1),
    "overid_p": ("Over-identification p", _overidentification, 3),
    "pretrend_p": ("Pre-trend p", _pretrend, 3),
    "rho": ("ρ", lambda fit: fit.rho, 3),
    "penalty": ("Penalty", lambda fit: fit.penalty, None),
    "sigma": (
        "Residual std. error",
        lambda fit: fit.sigma if fit.estimator.linear and fit.estimator.quantile is None else None,
        None,
    ),
    "f": ("F", lambda fit: fit.f.statistic, 2),
    "aic": ("AIC", lambda fit: fit.aic, 1),
    "bic": ("BIC", lambda fit: fit.bic, 1),
}
DEFAULT_STATISTICS = tuple(STATISTICS)[: list(STATISTICS).index("sigma")]


_CRITERIA = ("aic", "bic")


def criteria_compare(fits: Sequence[Fit]) -> bool:
    """Likelihoods of different outcomes are on different scales."""
    return len({fit.design.formula.outcome for fit in fits}) == 1


def criteria_note(fits: Sequence[Fit], statistics: Sequence[str]) -> list[str]:
    names = [name.upper() for name in _CRITERIA if name in statistics and not criteria_compare(fits)]
    return [
        f"{' and '.join(names)} cannot compare different outcomes, and {'are' if names[1:] else 'is'} left out."
    ] * bool(names)


def _cell(value: float | None, decimals: int | None) -> Cell:
    if value is None or not math.isfinite(value):
        return ""
    if decimals is None or abs(value) >= 1e12:
        return figure(value, decimals_for(value, math.nan))
    return Figure(value, decimals)


def _own_cell(value: Any) -> Cell:
    if isinstance(value, bool | np.bool_):
        return "Yes" if value else "No"
    if isinstance(value, Real):
        return _cell(float(value), 0 if isinstance(value, Integral) else None)
    return "" if value is None else one_line(value)


def own_rows(rows: Any, count: int) -> Iterator[Row]:
    """The user's, each with a value for every one of `count` fits."""
    if not isinstance(rows, Mapping):
        raise LeastwiseError("rows maps a label to one value for each fit, as in {'Controls': ['No', 'Yes']}.")
    for label, given in rows.items():
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if len(values) != count:
            raise LeastwiseError(f"The row {label!r} needs one value for each of {count} fits, and has {len(values)}.")
        yield Row(str(label), list(map(_own_cell, values)), one_line(label))


def summary_rows(fits: Sequence[Fit], statistics: Sequence[str], namer: Namer) -> Iterator[Row]:
    effects: dict[frozenset[str], tuple[str, ...]] = {}
    for effect in (effect for fit in fits for effect in fit.design.formula.effects):
        effects.setdefault(frozenset(effect), effect)
    for key, effect in effects.items():
        cells = ["Yes" if key in map(frozenset, fit.design.formula.effects) else "No" for fit in fits]
        yield Row(f"{' × '.join(map(namer.column, effect))} fixed effects", cells, f"absorbed[{'^'.join(effect)}]")
    for slope in dict.fromkeys(slope for fit in fits for slope in fit.design.formula.slopes):
        cells = ["Yes" if slope in fit.design.formula.slopes else "No" for fit in fits]
        label = f"{' × '.join(map(namer.column, slope.groups))} slopes on {namer.column(slope.variable)}"
        yield Row(label, cells, f"absorbed[{'^'.join(slope.groups)}[{slope.variable}]]")
    if len(set(estimators := [fit.estimator.abbreviation for fit in fits])) > 1:
        yield Row("Estimator", estimators, "estimator")
    for name in dict.fromkeys(statistics):
        if name not in STATISTICS:
            raise LeastwiseError(f"There is no statistic {name!r}. {suggestion(name, STATISTICS)}")
        label, value_of, decimals = STATISTICS[name]
        if name in _CRITERIA and not criteria_compare(fits):
            continue
        if any(values := [_cell(value_of(fit), decimals) for fit in fits]):
            yield Row(label, values, name)
